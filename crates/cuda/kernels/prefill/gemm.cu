// Packed weights times the rows of many tokens: one matrix, or each expert's matrix with its own tokens.
//
//   weights  [ROWS, COLUMNS] at WEIGHT_BITS; if ROUTED, one every `expert_bytes`
//   input    [token, COLUMNS] f16; if ROUTED and not GATHERED, [sorted row, COLUMNS]
//   output   [token or sorted row, ROWS]: f32 if FLOATS, else f16; if SWIGLU, half as wide
//   lists    [expert, tokens] if GATHERED: the token of each rank
//   launch   a block for each SM
//
// It computes the transpose, W X^T, because only A can come from registers, where the weights are rebuilt. A tile is
// 256 rows, 32 for each warp, by up to TILE_TOKENS tokens. The loop is compiled for each multiple of WIDTH_STEP
// tokens, so that little of an expert's tile is padding. The pipeline runs on from one tile to the next.
#include "weights.cuh"
#include "prefill/pipeline.cuh"
#include "prefill/routing.cuh"
#include "prefill/rows.cuh"

using Weights = Unit<WEIGHT_BITS>;
constexpr int GROUPS = COLUMNS / GROUP_COLUMNS;
constexpr int UNITS = 16;  // in a tile, for one group of columns
constexpr int ROW_TILES = ceil_div(ROWS, UNITS * TILE_ROWS);
constexpr int TOKEN_BYTES = TILE_TOKENS * PANEL_ROW_BYTES;
constexpr int BATCH = 4;  // of 512 bytes, which a warp transposes at once
constexpr int STAGING_BYTES = FLOATS ? 0 : CONSUMERS / 32 * BATCH * 512;
static_assert(CONSUMERS == 256 && ROWS % TILE_ROWS == 0 && TILE_TOKENS % WIDTH_STEP == 0, "a tile has whole parts");

struct Tile {
  Segment tokens;  // none when the block has no more tiles
  int first_row;
};

// Deals tiles to blocks back and forth, which evens out the work since the widest come first.
struct Schedule {
  const Plan* plan;
  int tokens, width, tile_count;

  INLINE Schedule(const Plan* plan, int tokens, int width) : plan(plan), tokens(tokens), width(width) {
    tile_count = ROW_TILES * (ROUTED ? plan->segment_count : ceil_div(tokens, width));
  }

  INLINE Tile tile(int round) const {
    const int index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= tile_count) return Tile{};
    const int segment = index / ROW_TILES, first = segment * width;
    return Tile{ROUTED ? plan->segments[segment] : Segment{0, 0, min(width, tokens - first), first},
                index % ROW_TILES * UNITS * TILE_ROWS};
  }
};

// An item is one group of columns of a tile: a panel of tokens, then the units.
struct Loader {
  static constexpr int BYTES = TOKEN_BYTES + UNITS * Weights::BYTES, REGISTERS = 40;
  static constexpr int ROWS_AT_ONCE = LOADERS / 8, PASSES = ceil_div(TILE_TOKENS, ROWS_AT_ONCE);
  static constexpr int UNIT_THREADS = LOADERS / UNITS;

  Schedule schedule;
  const u8* weights;
  u64 expert_bytes;
  const f16* input;
  const int* lists;

  int round, group, count;
  const u8* unit_piece;  // null past the matrix's last row
  const f16* token_piece;
  u32 gathered[PASSES];

  INLINE void start() { open(round = 0); }
  INLINE bool done() const { return count == 0; }

  INLINE void load(Stage stage) {
    const int thread = loader_index();
    u8* to = stage.bytes + panel_offset(thread / 8, thread % 8);
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      const f16* from = token_piece + (GATHERED ? gathered[pass] : pass * ROWS_AT_ONCE * COLUMNS);
      if (pass * ROWS_AT_ONCE + thread / 8 < count) copy_async(to + pass * ROWS_AT_ONCE * PANEL_ROW_BYTES, from);
    }
    token_piece += GROUP_COLUMNS;

    if (unit_piece) {
      to = stage.bytes + TOKEN_BYTES + thread / UNIT_THREADS * Weights::BYTES + thread % UNIT_THREADS * 16;
      UNROLL for (int at = 0; at < Weights::BYTES; at += UNIT_THREADS * 16) {
        if (at + thread % UNIT_THREADS * 16 < Weights::BYTES) copy_async(to + at, unit_piece + at);
      }
      unit_piece += Weights::BYTES;
    }
    if (++group == GROUPS) open(++round);
  }

  INLINE void open(int index) {
    const int thread = loader_index();
    const Tile tile = schedule.tile(index);
    group = 0, count = tile.tokens.count;

    const int unit = tile.first_row / TILE_ROWS + thread / UNIT_THREADS;
    unit_piece = weights + tile.tokens.expert * expert_bytes + (u64)unit * GROUPS * Weights::BYTES +
                 thread % UNIT_THREADS * 16;
    if (unit >= ROWS / TILE_ROWS) unit_piece = nullptr;

    token_piece = input + thread % 8 * 8 + (GATHERED ? 0 : (u64)(tile.tokens.row + thread / 8) * COLUMNS);
    if constexpr (GATHERED) {
      const int* list = lists + tile.tokens.expert * schedule.tokens + tile.tokens.rank;
      UNROLL for (int pass = 0; pass < PASSES; pass++) {
        const int index = pass * ROWS_AT_ONCE + thread / 8;
        gathered[pass] = index < count ? list[index] * COLUMNS : 0;
      }
    }
  }
};

using Stream = Pipeline<Loader, STAGING_BYTES>;

template <int TILES>
INLINE void store_floats(const float (&sums)[2][TILES][4], float* output, int row, int count, int lane) {
  const int token = lane % 4 * 2;
  output += token * ROWS + row + lane / 4;
  UNROLL for (int n = 0; n < TILES; n++) {
    UNROLL for (int m = 0; m < 2; m++) {
      UNROLL for (int i = 0; i < 4; i++) {
        const bool inside = 8 * n + i % 2 + token < count && (ROWS % 256 == 0 || row + m * TILE_ROWS < ROWS);
        if (inside) output[(8 * n + i % 2) * ROWS + m * TILE_ROWS + i / 2 * 8] = sums[m][n][i];
      }
    }
  }
}

// A warp has PIECES x 8 outputs of each token. It turns them through shared memory, so that a lane stores 16 bytes.
template <int TILES>
INLINE void store_halves(const float (&sums)[2][TILES][4], f16* output, int row, int count, int lane) {
  constexpr int PIECES = SWIGLU ? 2 : 4, OUTPUTS = SWIGLU ? ROWS / 2 : ROWS;
  constexpr int BLOCKS = TILES * PIECES / 4, BLOCK_TOKENS = 32 / PIECES;
  const auto pair = [&](int n, int piece) {
    const float(&c)[4] = sums[piece * 2 / PIECES][n];
    return SWIGLU ? to_f16x2(silu(c[0]) * c[2], silu(c[1]) * c[3]) : to_f16x2(c[piece % 2 * 2], c[piece % 2 * 2 + 1]);
  };
  // A block is four 8 x 8 matrices, whose rows are shuffled so that neither writing nor reading has bank conflicts.
  u8* staging = dynamic_shared() + row / (2 * TILE_ROWS) % (UNITS / 2) * BATCH * 512;
  const auto place = [&](int matrix, int token) {
    return staging + matrix * 128 + (token ^ matrix % PIECES * (8 / PIECES)) * 16;
  };

  const int token = lane / PIECES, column = (SWIGLU ? row / 2 : row) + lane % PIECES * 8;
  output += token * OUTPUTS + column;
  if (ROWS % 256 != 0 && column >= OUTPUTS) count = 0;
  UNROLL for (int first = 0; first < BLOCKS; first += BATCH) {
    __syncwarp();
    UNROLL for (int block = first; block < least(first + BATCH, BLOCKS); block++) {
      f16x2 pairs[4];
      UNROLL for (int i = 0; i < 4; i++) pairs[i] = pair((4 * block + i) / PIECES, i % PIECES);
#if HOPPER
      store_matrices_transposed(place(lane / 8, lane % 8) + (block - first) * 512, pairs);
#else
      UNROLL for (int i = 0; i < 4; i++) {
        ((f16x2*)(place(i, lane / 4) + (block - first) * 512))[lane % 4] = transpose_matrix(pairs[i]);
      }
#endif
    }
    __syncwarp();
    uint4 pieces[BATCH];
    UNROLL for (int block = first; block < least(first + BATCH, BLOCKS); block++) {
      pieces[block - first] = *(uint4*)(place(token / 8 * PIECES + lane % PIECES, token % 8) + (block - first) * 512);
    }
    UNROLL for (int block = first; block < least(first + BATCH, BLOCKS); block++) {
      if (block * BLOCK_TOKENS + token < count) *(uint4*)(output + block * BLOCK_TOKENS * OUTPUTS) = pieces[block - first];
    }
  }
}

// The second warpgroup starts this many groups after the first, so that one multiplies while the other stores.
constexpr int LAG = HOPPER ? least(LAG_GROUPS, least(GROUPS, Stream::STAGES) - 1) : 0;

template <int WIDTH>
INLINE void multiply_tile(Stream& stream, const Tile& tile, bool leads, void* output) {
  if constexpr (WIDTH > WIDTH_STEP) {
    if (tile.tokens.count <= WIDTH - WIDTH_STEP) return multiply_tile<WIDTH - WIDTH_STEP>(stream, tile, leads, output);
  }
  float sums[2][WIDTH / 8][4] = {};
  Weights units[2];
  f16x2 a[4][2][4];
  const u8* item = stream.take();
  const auto rebuild = [&](int step) {
    UNROLL for (int m = 0; m < 2; m++) {
      if (step == 0) units[m].load(item + TOKEN_BYTES + (2 * warp_index() + m) * Weights::BYTES);
      units[m].weights(step, a[step][m]);
    }
  };
  rebuild(0);
  begin_products(sums);
  _Pragma("unroll 1") for (int group = 0; group < GROUPS; group++) {
#if HOPPER
    if (LAG > 0 && leads && group == LAG) arrive_threads(1, CONSUMERS);
#endif
    UNROLL for (int step = 0; step < 4; step++) {
      if (step > 0) rebuild(step);
      begin_products(a[step]);
      product<false>(sums, a[step], item, step, true);
      end_products();
      if (step > 0) await_products<IN_FLIGHT>();
    }
    // No product may outlast a round: the assembler would set its operands' registers aside in every width's loop.
    if (!LOOK_AHEAD) await_products<0>(sums), stream.release();
    if (group + 1 < GROUPS) item = stream.take();
    rebuild(0);
    if (LOOK_AHEAD) await_products<0>(sums), stream.release();
  }

  // The thread's index, in a form that keeps the compiler from working out every width's addresses before the loop
  // over tiles, and holding them in registers that the sums need.
  const u32 thread = tile.first_row + threadIdx.x;
  const int row = thread & ~31, lane = thread % 32, count = tile.tokens.count;
  if constexpr (FLOATS) {
    store_floats(sums, (float*)output + (u64)tile.tokens.row * ROWS, row, count, lane);
  } else {
    store_halves(sums, (f16*)output + (u64)tile.tokens.row * (SWIGLU ? ROWS / 2 : ROWS), row, count, lane);
  }
}

// Unless ROUTED, the host cuts the tokens into tiles of `width`.
KERNEL __launch_bounds__(THREADS, 1) gemm(const u8* weights, u64 expert_bytes, const f16* input, void* output,
                                          const Plan* plan, const int* lists, int tokens, int width) {
  follow_previous_kernel();
  const Schedule schedule(plan, tokens, width);
  if (blockIdx.x >= schedule.tile_count) return;
  Stream stream(Loader{schedule, weights, expert_bytes, input, lists});
  stream.run([&] {
    const bool first_warpgroup = uniform(threadIdx.x / 128) == 0;
    Tile next = schedule.tile(0);
    if (LAG > 0 && !first_warpgroup) sync_threads(1, CONSUMERS);
    for (int round = 0;; round++) {
      Tile tile = next;
      tile.tokens.count = uniform(tile.tokens.count);
      if (tile.tokens.count == 0) break;
      next = schedule.tile(round + 1);
      multiply_tile<TILE_TOKENS>(stream, tile, first_warpgroup && round == 0, output);
    }
  });
}
