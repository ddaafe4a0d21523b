// Packed weights times up to eight tokens.
//
// A block owns some tiles of rows and its warps split the columns, so each warp keeps its inputs in registers and
// there is one sum across warps at the end. A weight is never formed: for each group, the tensor cores give
// dot(code, x), and y += scale * dot + bias * sum(x). Weights pass through shared memory, which lets a block fetch
// all of them, or a ring of them, before its input exists.
#pragma once
#include "decode/step.cuh"
#include "weights.cuh"

constexpr int WARPS = THREADS / 32;

// How a matrix is cut. `tiling.rs` chooses the numbers.
template <int BITS_, int TILES_, int GROUPS_, int BLOCK_TILES_, int PASS_TILES_, int WARP_GROUPS_, int STAGES_>
struct Tiling {
  static constexpr int BITS = BITS_, TILES = TILES_, GROUPS = GROUPS_;
  static constexpr int BLOCK_TILES = BLOCK_TILES_;  // a block's share
  static constexpr int PASS_TILES = PASS_TILES_;    // summed at once
  static constexpr int WARP_GROUPS = WARP_GROUPS_;  // a warp's share
  static constexpr int STAGES = STAGES_;            // in a warp's ring, each one group of a pass's tiles

  static constexpr int BLOCKS = ceil_div(TILES, BLOCK_TILES), PASSES = ceil_div(BLOCK_TILES, PASS_TILES);
  static constexpr int PARTS = ceil_div(GROUPS, WARP_GROUPS);
  static constexpr int UNIT_BYTES = Unit<BITS>::BYTES, RING_BYTES = STAGES * PASS_TILES * UNIT_BYTES;
  static constexpr u64 BYTES = (u64)TILES * GROUPS * UNIT_BYTES;
  // Floats between two rows' partial sums; the padding spreads them over the banks.
  static constexpr int SUM_STRIDE = PASS_TILES * TILE_ROWS + 4;

  static INLINE int groups_of(int part) {
    return GROUPS % WARP_GROUPS ? min(WARP_GROUPS, GROUPS - part * WARP_GROUPS) : WARP_GROUPS;
  }
};

#define TILING(name) \
  Tiling<name##_BITS, name##_TILES, name##_GROUPS, name##_BLOCK_TILES, name##_PASS_TILES, name##_WARP_GROUPS, name##_STAGES>

// One warp's columns of the input, a few groups of them in registers.
template <class T, int ROWS>
struct WarpInput {
  static constexpr int HELD = least(T::WARP_GROUPS, 4);

  const uint4* from;
  int groups;
  uint4 held[HELD][2];

  // Starts loading `x`, which is f16 `[rows][columns]` in `fragment_order`.
  INLINE WarpInput(const f16* x, int part, int rows) : groups(T::groups_of(part)) {
    const int row = ROWS == 1 ? 0 : min(lane_index() / 4, rows - 1);
    from = (const uint4*)(x + (row * T::GROUPS + part * T::WARP_GROUPS) * GROUP_COLUMNS) + lane_index() % 4;
    hold(0);
  }

  INLINE void hold(int first) {
    UNROLL for (int i = 0; i < HELD; i++) {
      const uint4* group = from + min(first + i, groups - 1) * (GROUP_COLUMNS / 8);
      held[i][0] = __ldcg(group), held[i][1] = __ldcg(group + 4);
    }
  }
};

// One warp's columns of one block's tiles.
template <class T, int ROWS>
class WarpProduct {
  static constexpr int HELD = WarpInput<T, ROWS>::HELD;
  static constexpr int SLICES = T::PASSES * T::WARP_GROUPS;

  const u8* weights;
  u8* ring;
  int tiles, groups;

 public:
  INLINE WarpProduct(const u8* matrix, int block, int part, u8* ring) : ring(ring), groups(T::groups_of(part)) {
    weights = matrix + ((u64)block * T::BLOCK_TILES * T::GROUPS + part * T::WARP_GROUPS) * T::UNIT_BYTES;
    tiles = T::TILES % T::BLOCK_TILES ? min(T::BLOCK_TILES, T::TILES - block * T::BLOCK_TILES) : T::BLOCK_TILES;
  }

  INLINE int block_tiles() const { return tiles; }

  // Fills the ring. With a PACE, only twice that many units are in flight, so that the loads of the kernel that
  // is running do not queue behind them.
  INLINE void prefetch() const {
    UNROLL for (int slice = 0; slice < T::STAGES; slice++) fetch<PACE>(slice);
  }

  // Writes this warp's part of a pass, times `weight`, to `sums[row][T::SUM_STRIDE]`.
  INLINE void multiply(WarpInput<T, ROWS>& input, int pass, float* sums, float weight = 1.0f) const {
    float y[T::PASS_TILES][4] = {};
    if (PACE && pass == 0) wait_copies<0>();
    for (int first = 0; first < T::WARP_GROUPS; first += HELD) {
      if (T::WARP_GROUPS > HELD && pass + first > 0) input.hold(first);
      UNROLL for (int i = 0; i < HELD; i++) {
        if (first + i >= T::WARP_GROUPS) break;
        const int slice = pass * T::WARP_GROUPS + first + i;
        wait_copies<T::STAGES - 1>();
        __syncwarp();
        if (first + i < groups) accumulate(y, stage(slice), input.held[i]);
        if (SLICES > T::STAGES) __syncwarp();
        fetch<0>(slice + T::STAGES);
      }
    }
    const int g = lane_index() / 4, t = lane_index() % 4;
    UNROLL for (int tile = 0; tile < T::PASS_TILES; tile++) {
      UNROLL for (int i = 0; i < 4; i++) {
        const int row = 2 * t + i % 2;
        const float sum = y[tile][i] * (weight * (1.0f / Unit<T::BITS>::code_unit(i / 2)));
        if (ROWS > 1 || (i % 2 == 0 && t == 0)) sums[row * T::SUM_STRIDE + tile * TILE_ROWS + i / 2 * 8 + g] = sum;
      }
    }
  }

 private:
  INLINE u8* stage(int slice) const { return ring + slice % T::STAGES * T::PASS_TILES * T::UNIT_BYTES; }

  template <int UNITS_A_COMMIT>
  INLINE void fetch(int slice) const {
    const int first_tile = slice / T::WARP_GROUPS * T::PASS_TILES, group = slice % T::WARP_GROUPS;
    const u8* from = weights + (first_tile * T::GROUPS + group) * T::UNIT_BYTES + lane_index() * 16;
    u8* to = stage(slice) + lane_index() * 16;
    UNROLL for (int tile = 0; tile < T::PASS_TILES; tile++) {
      if (slice < SLICES && first_tile + tile < tiles && group < groups) {
        UNROLL for (int at = 0; at < T::UNIT_BYTES; at += 512) {
          if (at + 512 <= T::UNIT_BYTES || at + lane_index() * 16 < T::UNIT_BYTES)
            copy_async(to + tile * T::UNIT_BYTES + at, from + tile * T::GROUPS * T::UNIT_BYTES + at);
        }
      }
      if constexpr (UNITS_A_COMMIT > 0) {
        if ((slice * T::PASS_TILES + tile + 1) % UNITS_A_COMMIT == 0) commit_copies(), wait_copies<1>();
      }
    }
    if (UNITS_A_COMMIT == 0 || slice == T::STAGES - 1) commit_copies();
  }

  // Tiles past the block's last are computed from stale memory, and never read.
  static INLINE void accumulate(float (&y)[T::PASS_TILES][4], const u8* units, const uint4 (&x)[2]) {
    const f16x2 b[8] = {x[0].x, x[0].y, x[0].z, x[0].w, x[1].x, x[1].y, x[1].z, x[1].w};
    // A code of 1 everywhere gives the sum of the rounded inputs, in the units and the places of the dots.
    constexpr f16x2 UPPER_ONE = 0x00010001, LOWER_ONE = T::BITS == 4 ? 0x00100010 : UPPER_ONE;
    float input_sum[4] = {};
    if constexpr (T::BITS < 16) {
      const f16x2 ones[4] = {UPPER_ONE, LOWER_ONE, UPPER_ONE, LOWER_ONE};
      UNROLL for (int step = 0; step < 4; step++) mma(input_sum, ones, b[2 * step], b[2 * step + 1]);
    }
    UNROLL for (int tile = 0; tile < T::PASS_TILES; tile++) {
      Unit<T::BITS> unit;
      unit.load(units + tile * T::UNIT_BYTES);
      float dot[4] = {};
      UNROLL for (int step = 0; step < 4; step++) {
        f16x2 a[4];
        unit.codes(step, a);
        mma(dot, a, b[2 * step], b[2 * step + 1]);
      }
      UNROLL for (int i = 0; i < 4; i++) {
        if constexpr (T::BITS == 16) {
          y[tile][i] += dot[i];
        } else {
          const f16x2 affine = unit.affine[i / 2];
          y[tile][i] = fmaf(first_of(affine), dot[i], fmaf(second_of(affine), input_sum[i], y[tile][i]));
        }
      }
    }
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
  // Starts the epilogue's own loads, so that they arrive during the product.
  INLINE Outputs(const Epilogue& epilogue, int first_tile, int tiles, int rows)
      : epilogue(epilogue), first_column(first_tile * TILE_ROWS), columns(tiles * TILE_ROWS), rows(rows), early() {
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
  static_assert(WARPS * T::RING_BYTES + least(T::PASSES, 2) * SUM_FLOATS * 4 <= SHARED_BYTES, "see tiling.rs");

  int block;

 public:
  INLINE BlockProduct(const u8* matrix, int block)
      : WarpProduct<T, ROWS>(matrix, block, warp_index(), dynamic_shared() + warp_index() * T::RING_BYTES), block(block) {
    this->prefetch();
  }

  template <class Epilogue>
  INLINE void run(WarpInput<T, ROWS>& input, int rows, const Epilogue& epilogue) const {
    _Pragma("unroll 1") for (int pass = 0; pass < T::PASSES; pass++) {
      // Two buffers in turn need only one barrier a pass.
      float* sums = (float*)(dynamic_shared() + WARPS * T::RING_BYTES) + pass % 2 * SUM_FLOATS;
      const int done = pass * T::PASS_TILES;
      const Outputs<T, ROWS, Epilogue> outputs(epilogue, block * T::BLOCK_TILES + done, this->block_tiles() - done, rows);
      this->multiply(input, pass, sums + warp_index() * ROWS * T::SUM_STRIDE);
      outputs.finish(sums);
    }
  }
};
