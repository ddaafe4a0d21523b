// The part of the delta rule that walks the chunks in order: see delta.cuh.
#include "prefill/delta.cuh"
#include "prefill/pipeline.cuh"

static_assert(CONSUMERS == 128, "one warpgroup");

struct Item {
  KeyChunk keys;
  Mixing mixing;
};

struct Loader {
  static constexpr int BYTES = sizeof(Item), REGISTERS = 40;

  const Chunk *chunk, *end;

  INLINE void start() {}
  INLINE bool done() const { return chunk == end; }

  INLINE void load(Stage stage) {
    stage.copy<sizeof(KeyChunk)>(0, &chunk->keys[blockIdx.y / SHARING]);
    stage.copy<sizeof(Mixing)>(sizeof(KeyChunk), &chunk->mixing[blockIdx.y]);
#if HOPPER
    if (loader_index() == 0 && blockIdx.x == 0) prefetch_bulk(&chunk->values[blockIdx.y], sizeof(ValueChunk));
#endif
    chunk++;
  }
};

// Multiplies each token's column by its factor.
INLINE void scale_columns(float (&sums)[8][4], const float* factors) {
  UNROLL for (int n = 0; n < 8; n++) {
    const float2 pair = ((const float2*)factors)[4 * n + lane_index() % 4];
    sums[n][0] *= pair.x, sums[n][1] *= pair.y, sums[n][2] *= pair.x, sums[n][3] *= pair.y;
  }
}

// Takes the convolution's last inputs before token `end` of the run into the ring `to`. The whole grid shares it.
INLINE void save_inputs(const f16* projected, const float* from, float* to, int position, int end) {
  static_assert((TAPS - 1) * CHANNELS / 8 <= 2 * VALUE_HEADS * CONSUMERS, "a thread saves at most one piece");
  const int thread = (blockIdx.y * gridDim.x + blockIdx.x) * CONSUMERS + threadIdx.x;
  const int token = end - 1 - thread / (CHANNELS / 8), channel = thread % (CHANNELS / 8) * 8;
  if (token < end - (TAPS - 1) || position + token < 0) return;
  const Eight inputs = token < 0 ? earlier_inputs(from, position + token, channel)
                                 : Eight::at(projected + (u64)token * PROJECTED + channel);
  inputs.store(to + (position + token) % RING * CHANNELS + channel);
}

// Goes from `state`, which is null at position 0, through the chunks that end at token `end`, to `next_state`.
//
//   state, next_state  [VALUE_HEADS, DIM value, DIM key]; they may be the same
//   launch             grid (2, VALUE_HEADS): a block has 64 value rows
//
// Everything is transposed, so that value rows are the rows of every product: S stays in a warp's sums throughout, each
// result is the next product's A operand where it lies, and warps exchange nothing.
KERNEL __launch_bounds__(THREADS, RESIDENT) scan(Chunk* chunks, int chunk_count, const float* state, float* next_state,
                                          const f16* projected, const float* ring, float* next_ring, int position,
                                          int end) {
  follow_previous_kernel();
  Pipeline<Loader, 0> stream(Loader{chunks, chunks + chunk_count});
  stream.run([&] {
    const int row = blockIdx.x * 64 + warp_index() * 16 + lane_index() / 4, pair = lane_index() % 4;
    const auto in_state = [&](int n, int half) {
      return (blockIdx.y * DIM + dim_of_row(row + 8 * half)) * DIM + 8 * n + 2 * pair;
    };
    const auto in_chunk = [&](int chunk, int n, int half) {
      return (f16x2*)&chunks[chunk].values[blockIdx.y].pieces[n][row + 8 * half] + pair;
    };
    f16x2 values[8][2];
    const auto load_values = [&](int chunk) {
      UNROLL for (int i = 0; i < 16; i++) values[i / 2][i % 2] = *in_chunk(chunk, i / 2, i % 2);
    };

    float s[1][DIM / 8][4];
    UNROLL for (int i = 0; i < DIM / 4; i++) {
      const float2 loaded = state ? *(const float2*)(state + in_state(i / 2, i % 2)) : make_float2(0.0f, 0.0f);
      s[0][i / 2][i % 2 * 2] = loaded.x, s[0][i / 2][i % 2 * 2 + 1] = loaded.y;
    }
    if (chunk_count > 0) load_values(0);
    save_inputs(projected, ring, next_ring, position, end);

    for (int chunk = 0; chunk < chunk_count; chunk++) {
      f16x2 rounded_s[8][1][4], missing[4][1][4], rounded_e[4][1][4], decayed_e[4][1][4];
      float recalled[1][8][4], e[1][8][4], o[1][8][4];
      UNROLL for (int step = 0; step < 8; step++) to_operand(rounded_s[step][0], s[0], step);
      const Item& item = *(const Item*)stream.take();
      const Mixing& mixing = item.mixing;

      begin_products(rounded_s);
      UNROLL for (int step = 0; step < 8; step++) product<false>(recalled, rounded_s[step], item.keys.keys, step, step);
      end_products();
      UNROLL for (int step = 0; step < 8; step++) product<false>(o, rounded_s[step], item.keys.queries, step, step);
      end_products();
      const float decay = mixing.since_start[CHUNK - 1];
      UNROLL for (int i = 0; i < DIM / 2; i++) s[0][i / 4][i % 4] *= decay;

      await_products<1>(recalled);
      UNROLL for (int i = 0; i < 16; i++) {
        const int n = i / 2, half = i % 2;
        const float2 factors = ((const float2*)mixing.since_start)[4 * n + pair];
        missing[n / 2][0][i % 4] = to_f16x2(first_of(values[n][half]) - factors.x * recalled[0][n][2 * half],
                                            second_of(values[n][half]) - factors.y * recalled[0][n][2 * half + 1]);
      }
      begin_products(missing);
      UNROLL for (int step = 0; step < 4; step++) product<true>(e, missing[step], mixing.transposed_t, step, step);
      end_products();
      if (chunk + 1 < chunk_count) load_values(chunk + 1);

      await_products<0>(e, o);
      scale_columns(o[0], mixing.since_start);
      UNROLL for (int step = 0; step < 4; step++) to_operand(rounded_e[step][0], e[0], step);
      begin_products(o, rounded_e);
      UNROLL for (int step = 0; step < 4; step++) product<false>(o, rounded_e[step], mixing.p, step, true);
      end_products();
      scale_columns(e[0], mixing.until_end);
      UNROLL for (int step = 0; step < 4; step++) to_operand(decayed_e[step][0], e[0], step);
      begin_products(s, decayed_e);
      UNROLL for (int step = 0; step < 4; step++) product<true>(s, decayed_e[step], item.keys.keys, step, true);
      end_products();

      await_products<1>(o);
      UNROLL for (int i = 0; i < 16; i++) {
        *in_chunk(chunk, i / 2, i % 2) = to_f16x2(o[0][i / 2][i % 2 * 2], o[0][i / 2][i % 2 * 2 + 1]);
      }
      await_products<0>(s);
      stream.release();
    }

    UNROLL for (int i = 0; i < DIM / 4; i++) {
      *(float2*)(next_state + in_state(i / 2, i % 2)) = make_float2(s[0][i / 2][i % 2 * 2], s[0][i / 2][i % 2 * 2 + 1]);
    }
  });
}
