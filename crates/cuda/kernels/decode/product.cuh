// Packed weights times up to 32 tokens.
//
// A block owns some tiles of rows and its warps split the columns, so each warp keeps its inputs in registers and
// there is one sum across warps at the end. Weights pass through shared memory, which lets a block fetch all of
// them, or a ring of them, before its input exists.
#pragma once
#include "decode/input.cuh"
#include "decode/ring.cuh"
#include "decode/step.cuh"
#include "weights.cuh"

constexpr int WARPS = THREADS / 32;

// How a matrix is cut. `tiling.rs` chooses the numbers.
template <class Packing_, int TILES_, int GROUPS_, int BLOCK_TILES_, int PASS_TILES_, int WARP_GROUPS_, int HELD_,
          int STAGES_>
struct Tiling {
  using Packing = Packing_;
  static constexpr int BITS = Packing::BITS, TILES = TILES_, GROUPS = GROUPS_;
  static constexpr int BLOCK_TILES = BLOCK_TILES_;  // a block's share
  static constexpr int PASS_TILES = PASS_TILES_;    // summed at once
  static constexpr int WARP_GROUPS = WARP_GROUPS_;  // a warp's share
  static constexpr int HELD = HELD_;                // groups of input in registers; a slice is that much of one tile
  static constexpr int STAGES = STAGES_;            // slices in a warp's ring

  static constexpr int BLOCKS = ceil_div(TILES, BLOCK_TILES), PASSES = ceil_div(BLOCK_TILES, PASS_TILES);
  static constexpr int PARTS = ceil_div(GROUPS, WARP_GROUPS), ROUNDS = ceil_div(WARP_GROUPS, HELD);
  static constexpr int UNIT_BYTES = Packing::UNIT_BYTES, SLICE_BYTES = HELD * UNIT_BYTES;
  static constexpr u64 BYTES = (u64)TILES * GROUPS * UNIT_BYTES;
  using WarpRing = Ring<STAGES, SLICE_BYTES>;
  static_assert(WARP_GROUPS % Packing::SPAN == 0 && HELD % Packing::SPAN == 0, "a slice is whole spans");
  // Floats between two rows' partial sums; the padding spreads them over the banks.
  static constexpr int SUM_STRIDE = PASS_TILES * TILE_ROWS + 4;

  static INLINE int groups_of(int part) {
    return GROUPS % WARP_GROUPS ? min(WARP_GROUPS, GROUPS - part * WARP_GROUPS) : WARP_GROUPS;
  }

  // Where a unit at the start of a span is.
  template <class Index>
  static INLINE Index offset(Index tile, int group) { return (tile * GROUPS + group) * UNIT_BYTES; }

  // The size of a round's slice of a part with so many groups.
  static INLINE int slice_bytes(int groups, int round) { return max(min(HELD, groups - round * HELD), 0) * UNIT_BYTES; }
};

// The units of a tile that one round multiplies, and their size.
template <class T>
struct Slice {
  const u8* units;
  int bytes;

  INLINE Slice(const u8* matrices, int expert, int tile, int part, int round)
      : units(matrices + expert * T::BYTES + T::offset(tile, part * T::WARP_GROUPS + round * T::HELD)),
        bytes(T::slice_bytes(T::groups_of(part), round)) {}
};

#define TILING(name)                                                                                             \
  Tiling<name##_PACKING, name##_TILES, name##_GROUPS, name##_BLOCK_TILES, name##_PASS_TILES, name##_WARP_GROUPS, \
         name##_HELD, name##_STAGES>

// Multiplies one slice by `input` and `weight`, and stores or adds that in a tile of `sums[row][T::SUM_STRIDE]`.
// `release` is called once the slice has been read.
template <class T, int ROWS, class Release>
INLINE void multiply_slice(const WarpInput<T, ROWS>& input, const u8* units, int groups, float weight, bool add,
                           float* sums, Release release) {
  using Input = WarpInput<T, ROWS>;
  float y[Input::OUTPUTS];
  input.apply(units, groups, y);
  release();
  if (!Input::has_outputs()) return;
  UNROLL for (int i = 0; i < Input::OUTPUTS; i++) {
    float& sum = sums[Input::row_of(i) * T::SUM_STRIDE + i % 2 * 8 + lane_index() / 4];
    sum = fmaf(y[i], weight * (1.0f / Input::unit(i % 2)), add ? sum : 0.0f);
  }
}

// One warp's columns of one block's tiles. Its slices come pass by pass, then round by round, then tile by tile.
template <class T, int ROWS>
class WarpProduct {
  static constexpr int SLICES = T::PASSES * T::ROUNDS * T::PASS_TILES;
  static constexpr int AHEAD = PACED ? least(PACED, T::STAGES) : T::STAGES;
  static_assert(BULK || !PACED, "only a barrier can wait for one slice of a ring that is not full");

  const u8* weights;
  typename T::WarpRing ring;
  int tiles, groups;

 public:
  INLINE WarpProduct(const u8* matrix, int block, int part, u8* memory) : ring(memory), groups(T::groups_of(part)) {
    weights = matrix + T::offset((u64)block * T::BLOCK_TILES, part * T::WARP_GROUPS);
    tiles = T::TILES % T::BLOCK_TILES ? min(T::BLOCK_TILES, T::TILES - block * T::BLOCK_TILES) : T::BLOCK_TILES;
  }

  INLINE int block_tiles() const { return tiles; }

  // Before the first fetch.
  INLINE void open() const {
    ring.open();
  }

  INLINE void skip_matrices(int count) { weights += count * T::BYTES; }

  // The memory serves requests in order, so a large prefetch would hold up the kernel that is still running. With
  // PACED, only that many slices are fetched ahead, one at a time.
  INLINE void prefetch() const {
    UNROLL for (int slice = 0; slice < AHEAD; slice++) {
      if (PACED && slice > 0) ring.await(slice - 1);
      fetch(slice);
    }
  }

  INLINE void await_first() const {
    if (BULK) ring.await(0);
  }

  // Writes this warp's part of a pass, times `weight`, to `sums[row][T::SUM_STRIDE]`.
  INLINE void multiply(WarpInput<T, ROWS>& input, int pass, float* sums, float weight = 1.0f) const {
    UNROLL for (int slice = AHEAD; slice < T::STAGES; slice++) {
      if (pass == 0) fetch(slice);
    }
    _Pragma("unroll 1") for (int round = 0; round < T::ROUNDS; round++) {
      if (T::ROUNDS > 1 && pass + round > 0) input.load(round);
      if (T::ROUNDS > 1 || pass == 0) input.add_up();
      UNROLL for (int tile = 0; tile < T::PASS_TILES; tile++) {
        const int slice = (pass * T::ROUNDS + round) * T::PASS_TILES + tile;
        multiply_slice(input, ring.await(slice), groups - round * T::HELD, weight, round > 0, sums + tile * TILE_ROWS, [&] {
          if (SLICES > T::STAGES) __syncwarp();
          if (SLICES > T::STAGES && slice + T::STAGES < SLICES) fetch(slice + T::STAGES);
          else ring.skip();
        });
      }
    }
  }

 private:
  // Tiles past the block's last have no bytes. They are computed from stale memory, and never read.
  INLINE void fetch(int slice) const {
    const int tile = slice / (T::ROUNDS * T::PASS_TILES) * T::PASS_TILES + slice % T::PASS_TILES;
    const int round = slice / T::PASS_TILES % T::ROUNDS;
    ring.fetch(slice, weights + T::offset(tile, round * T::HELD), tile < tiles ? T::slice_bytes(groups, round) : 0);
  }
};

// The outputs of a pass that fall to this thread. Sixteen neighbouring lanes hold one tile of one row.
template <class T, int ROWS, class Epilogue>
class Outputs {
  static constexpr int COLUMNS = T::PASS_TILES * TILE_ROWS, EACH = ceil_div(ROWS * COLUMNS, THREADS);

  const Epilogue& epilogue;
  int first_column, columns, rows;
  typename Epilogue::Early early[EACH];

  INLINE bool present(int index) const { return index / COLUMNS < rows && index % COLUMNS < columns; }

 public:
  INLINE Outputs(const Epilogue& epilogue, int first_tile, int tiles, int rows)
      : epilogue(epilogue), first_column(first_tile * TILE_ROWS), columns(tiles * TILE_ROWS), rows(rows), early() {}

  // Starts the epilogue's own loads, if it has any, so that they arrive during the product.
  INLINE void start() {
    UNROLL for (int i = 0; i < EACH; i++) {
      const int index = i * THREADS + threadIdx.x;
      if (present(index)) early[i] = epilogue.early(index / COLUMNS, first_column + index % COLUMNS);
    }
  }

  // Adds up `sums[warp][row][T::SUM_STRIDE]` in a fixed order.
  INLINE void finish(const float* sums) const {
    __syncthreads();
    UNROLL for (int i = 0; i < EACH; i++) {
      const int index = i * THREADS + threadIdx.x, row = index / COLUMNS, column = index % COLUMNS;
      if (index - lane_index() >= rows * COLUMNS) break;
      float sum[4] = {};
      if (present(index)) {
        UNROLL for (int warp = 0; warp < WARPS; warp++) sum[warp % 4] += sums[(warp * ROWS + row) * T::SUM_STRIDE + column];
      }
      epilogue(present(index), row, first_column + column, (sum[0] + sum[1]) + (sum[2] + sum[3]), early[i]);
    }
  }
};

// One block's tiles of one matrix.
template <class T, int ROWS>
class BlockProduct : public WarpProduct<T, ROWS> {
  static constexpr int SUM_FLOATS = WARPS * ROWS * T::SUM_STRIDE;
  static_assert(T::PARTS == WARPS, "each warp has a part of the columns");
  static_assert(WARPS * T::WarpRing::BYTES + least(T::PASSES, 2) * SUM_FLOATS * 4 <= SHARED_BYTES, "see tiling.rs");

  int block;

 public:
  INLINE BlockProduct(const u8* matrix, int block)
      : WarpProduct<T, ROWS>(matrix, block, uniform_warp(), dynamic_shared() + uniform_warp() * T::WarpRing::BYTES), block(block) {
    this->open();
  }

  template <class Epilogue>
  INLINE void run(WarpInput<T, ROWS>& input, int rows, const Epilogue& epilogue) const {
    _Pragma("unroll 1") for (int pass = 0; pass < T::PASSES; pass++) {
      // Two buffers in turn need only one barrier a pass.
      float* sums = (float*)(dynamic_shared() + WARPS * T::WarpRing::BYTES) + pass % 2 * SUM_FLOATS;
      const int done = pass * T::PASS_TILES;
      Outputs<T, ROWS, Epilogue> outputs(epilogue, block * T::BLOCK_TILES + done, this->block_tiles() - done, rows);
      outputs.start();
      this->multiply(input, pass, sums + warp_index() * ROWS * T::SUM_STRIDE);
      outputs.finish(sums);
    }
  }
};
