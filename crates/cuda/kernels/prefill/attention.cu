// Causal flash attention over the paged cache (Dao et al., 2022; Shah et al., 2024).
//
//   heads   [token, HEADS, HEAD_SIZE]: the queries from `rotate`, replaced by the outputs
//   launch  grid (KV_HEADS, splits, tiles of 128 rows); with more than one split, the outputs go to `merge`
//
// A row is a token and one of the query heads that share a KV head, so a tile spans few tokens and little of it is
// masked. A warp has 16 rows. Each round starts the scores of one page and the values of the page before, and takes
// the softmax while the second product runs. At 256 dims the outputs fill half of the registers, so only half
// of each query is held there and the rest stays in shared memory. An H100 does 690 TFLOP/s at 8K.
#include "prefill/heads.cuh"
#include "prefill/pipeline.cuh"

constexpr int GROUP = HEADS / KV_HEADS, STEPS = HEAD_SIZE / 16;
// Steps of the queries that stay in registers. With 8, the assembler for sm_100 spills.
constexpr int HELD = least(__CUDA_ARCH__ / 100 == 10 ? 4 : 8, STEPS);
constexpr int QUERY_BYTES = (STEPS - HELD) / 4 * PANEL_BYTES;  // for one warpgroup
// A row's reference score moves only when another beats it by this much, which spares most rescaling.
constexpr float SLACK = 8.0f;
static_assert(CONSUMERS == 256 && HELD % 4 == 0, "two warpgroups, and whole panels");

// Starting the scores first pays only if products are asynchronous, and the other order needs fewer registers.
constexpr bool SCORES_FIRST = HOPPER;

// The items are K of the first page; then K of each other page and V of the page before, in that order if
// SCORES_FIRST; then V of the last.
struct Loader {
  static constexpr int BYTES = HEAD_SIZE / 64 * PANEL_BYTES, REGISTERS = 24;

  const f16 *keys, *values;
  const u32* pages;
  int first, items, end;  // rows from position `end` on may hold NaN, and are loaded as zeros
  int item;
  u32 page;

  INLINE bool is_value() const { return item == items - 1 || (item > 0 && item % 2 != SCORES_FIRST); }
  INLINE int page_index() const { return first + (is_value() ? (item - 1) / 2 : (item + 1) / 2); }
  INLINE bool done() const { return item == items; }

  INLINE void start() {
    item = 0;
    if (!done()) page = pages[first];
  }

  INLINE void load(Stage stage) {
    const int row = loader_index() / 8, piece = loader_index() % 8, rows = end - page_index() * PAGE_KEYS - row;
    const f16* from = (is_value() ? values : keys) + page_offset(page, blockIdx.x) + row * HEAD_SIZE + piece * 8;
    u8* to = stage.bytes + panel_offset(row, piece);
    item++;
    if (!done()) page = pages[page_index()];
    UNROLL for (int below = 0; below < PAGE_KEYS; below += LOADERS / 8) {
      UNROLL for (int panel = 0; panel < HEAD_SIZE / 64; panel++) {
        copy_async(to + panel * PANEL_BYTES + below * PANEL_ROW_BYTES, from + below * HEAD_SIZE + panel * 64,
                   below < rows);
      }
    }
  }
};

// Four lanes that each have a pair from four pieces of a row exchange them, so that each has one piece; or back.
INLINE void exchange_pairs(f16x2 (&pairs)[4]) {
  UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = lane_index() & bit;
    UNROLL for (int low = 0; low < 4; low++) {
      if (low & bit) continue;
      const f16x2 received = __shfl_xor_sync(ALL_LANES, upper ? pairs[low] : pairs[low + bit], bit);
      pairs[low] = upper ? received : pairs[low];
      pairs[low + bit] = upper ? pairs[low + bit] : received;
    }
  }
}

// A thread's share of its warp's 16 rows: rows `half` = 0 and 1 are eight apart.
struct Rows {
  f16x2 queries[HELD][1][4], weights[4][1][4];
  float scores[1][8][4], outputs[1][HEAD_SIZE / 8][4] = {};
  float reference[2] = {LOWEST, LOWEST}, mass[2] = {};

  INLINE u8* query_panels() const { return dynamic_shared() + uniform(threadIdx.x / 128) * QUERY_BYTES; }

  INLINE void load_query(int half, const f16* query) {
    const int row = warp_index() % 4 * 16 + 8 * half + lane_index() / 4, piece = lane_index() % 4;
    uint4 loaded[STEPS / 2];
    UNROLL for (int i = 0; i < STEPS / 2; i++) loaded[i] = ((const uint4*)query)[4 * i + piece];
    UNROLL for (int i = 0; i < HELD / 2; i++) {
      f16x2 pairs[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
      exchange_pairs(pairs);
      UNROLL for (int j = 0; j < 4; j++) queries[2 * i + j / 2][0][j % 2 * 2 + half] = pairs[j];
    }
    UNROLL for (int i = HELD / 2; i < STEPS / 2; i++) {
      *(uint4*)(query_panels() + panel_offset(row, 4 * i - 2 * HELD + piece)) = loaded[i];
    }
  }

  INLINE void start_scores(const u8* panels, const u8* keys) {
    begin_products();
    UNROLL for (int step = 0; step < HELD; step++) product<false>(scores, queries[step], keys, step, step > 0);
    UNROLL for (int step = HELD; step < STEPS; step++) product(scores, panels, step - HELD, keys, step, step > 0);
    end_products();
  }

  INLINE void start_outputs(const u8* values) {
    begin_products(weights, outputs);
    UNROLL for (int step = 0; step < 4; step++) product<true>(outputs, weights[step], values, step, true);
    end_products();
  }

  // Row `half` sees this page's keys up to `last[half]`.
  INLINE void mask(const int (&last)[2]) {
    UNROLL for (int n = 0; n < 8; n++) {
      UNROLL for (int i = 0; i < 4; i++) {
        if (8 * n + i % 2 + lane_index() % 4 * 2 > last[i / 2]) scores[0][n][i] = __uint_as_float(0xff800000);
      }
    }
  }

  // Turns the scores into their exponentials. If the references moved, gives the factors that the outputs need.
  INLINE bool soften(float (&factors)[2]) {
    float largest[2] = {LOWEST, LOWEST};
    UNROLL for (int n = 0; n < 8; n++) {
      UNROLL for (int half = 0; half < 2; half++) {
        largest[half] = fmaxf(largest[half], fmaxf(scores[0][n][2 * half], scores[0][n][2 * half + 1]));
      }
    }
    const bool moved = __any_sync(ALL_LANES, largest[0] > reference[0] + SLACK || largest[1] > reference[1] + SLACK);
    if (moved) {
      UNROLL for (int half = 0; half < 2; half++) {
        const float next = fmaxf(reference[half], warp_max<4>(largest[half]));
        factors[half] = fast_exp2(reference[half] - next);
        reference[half] = next, mass[half] *= factors[half];
      }
    }
    UNROLL for (int n = 0; n < 8; n++) {
      UNROLL for (int i = 0; i < 4; i++) mass[i / 2] += scores[0][n][i] = fast_exp2(scores[0][n][i] - reference[i / 2]);
    }
    return moved;
  }

  INLINE void rescale(const float (&factors)[2]) {
    UNROLL for (int n = 0; n < HEAD_SIZE / 8; n++) {
      UNROLL for (int i = 0; i < 4; i++) outputs[0][n][i] *= factors[i / 2];
    }
  }

  INLINE void round_weights() {
    UNROLL for (int step = 0; step < 4; step++) to_operand(weights[step][0], scores[0], step);
  }

  // Dims 32 i + 8 (lane % 4) and the seven after it.
  INLINE uint4 output_piece(int half, int i, float scale) const {
    f16x2 pairs[4];
    UNROLL for (int j = 0; j < 4; j++) {
      pairs[j] = to_f16x2(outputs[0][4 * i + j][2 * half] * scale, outputs[0][4 * i + j][2 * half + 1] * scale);
    }
    exchange_pairs(pairs);
    return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
  }
};

// Which query one of a thread's two rows is. Rows past the last repeat it.
struct Place {
  int token, head;
  bool inside;

  // The shuffle makes the compiler work this out at each use, since no register is free to keep it.
  INLINE Place(int first_row, int last_row, int half) {
    const int row = first_row + uniform(warp_index()) * 16 + 8 * half + lane_index() / 4;
    token = min(row, last_row) / GROUP, head = blockIdx.x * GROUP + min(row, last_row) % GROUP;
    inside = row <= last_row;
  }
};

KERNEL __launch_bounds__(THREADS, RESIDENT) attend(f16* heads, const f16* projected, const f16* keys, const f16* values,
                                            const u32* pages, f16* partials, float* masses, int position,
                                            int tokens) {
  follow_previous_kernel();
  // The last rows have the most keys, so they start first.
  const int first_row = (gridDim.z - 1 - blockIdx.z) * 128, last_row = tokens * GROUP - 1;
  const int all_pages = (position + min(first_row + 127, last_row) / GROUP) / PAGE_KEYS + 1;
  const int first = all_pages * blockIdx.y / gridDim.y, end = all_pages * (blockIdx.y + 1) / gridDim.y;
  const int first_masked = (position + first_row / GROUP + 1) / PAGE_KEYS;

  Pipeline<Loader, 2 * QUERY_BYTES> stream(Loader{keys, values, pages, first, 2 * (end - first), position + tokens});
  stream.run([&] {
    Rows rows;
    UNROLL for (int half = 0; half < 2; half++) {
      const Place place(first_row, last_row, half);
      rows.load_query(half, heads + ((u64)place.token * HEADS + place.head) * HEAD_SIZE);
    }
    publish_panels();

    if (first < end) {
      const u8* panels = rows.query_panels();
      float factors[2];
      const auto soften = [&](int page) {
        stream.release();
        if (page >= first_masked) {
          const int lead = position - page * PAGE_KEYS;
          rows.mask({lead + Place(first_row, last_row, 0).token, lead + Place(first_row, last_row, 1).token});
        }
        return rows.soften(factors);
      };
      rows.start_scores(panels, stream.take());
      await_products<0>(rows.scores);
      soften(first);
      rows.round_weights();
      for (int page = first + 1; page < end; page++) {
        if constexpr (SCORES_FIRST) {
          rows.start_scores(panels, stream.take());
          rows.start_outputs(stream.take());
        } else {
          rows.start_outputs(stream.take());
          rows.start_scores(panels, stream.take());
        }
        await_products<SCORES_FIRST>(rows.scores);
        const bool moved = soften(page);
        await_products<0>(rows.outputs);
        stream.release();
        if (moved) rows.rescale(factors);
        rows.round_weights();
      }
      rows.start_outputs(stream.take());
      await_products<0>(rows.outputs);
      stream.release();
    }

    UNROLL for (int half = 0; half < 2; half++) {
      const auto [token, head, inside] = Place(first_row, last_row, half);
      const int dim = lane_index() % 4 * 8, partial = (blockIdx.y * tokens + token) * HEADS + head;
      const bool whole = gridDim.y == 1;
      uint4 gates[HEAD_SIZE / 32];
      UNROLL for (int i = 0; i < HEAD_SIZE / 32; i++) {
        gates[i] = load_gates(projected, token, head, 32 * i + dim);
      }
      // A split may have no key that a row can see.
      const float mass = warp_sum<4>(rows.mass[half]), scale = mass > 0.0f ? 1.0f / mass : 0.0f;
      if (inside && !whole && dim == 0) masses[partial] = mass > 0.0f ? rows.reference[half] + log2f(mass) : LOWEST;
      UNROLL for (int i = 0; i < HEAD_SIZE / 32; i++) {
        const uint4 piece = rows.output_piece(half, i, scale);
        if (inside && whole) store_output(Eight::of(piece), gates[i], heads, token, head, 32 * i + dim);
        if (inside && !whole) *(uint4*)(partials + (u64)partial * HEAD_SIZE + 32 * i + dim) = piece;
      }
    }
  });
}
