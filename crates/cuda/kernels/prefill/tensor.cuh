// Matrix products on the tensor cores: `wgmma` if HOPPER, else `mma`.
//
// Both keep A and the sums in registers with one layout, 16 rows a warp, and read B from panels in shared memory, so
// a kernel is written once. It brackets products with `begin_products` and `end_products`, and reads their sums
// after `await_products`. Without HOPPER those three do nothing.
#pragma once
#include "common.cuh"
#if HOPPER
#include "hopper.cuh"
#endif

// The compiler can see that this is the same in a whole warp, and so keeps what follows from it in uniform registers.
INLINE int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }

// A panel is rows of 64 halves, with the eight pieces of a row shuffled so that a column of pieces covers all banks.
// A wider matrix has 64 rows, and is several panels one after another.
constexpr int PANEL_ROW_BYTES = 128;
constexpr int PANEL_BYTES = 64 * PANEL_ROW_BYTES;

// Where columns 8 * piece..8 * piece + 8 of a row are.
INLINE int panel_offset(int row, int piece) {
  return piece / 8 * PANEL_BYTES + row * PANEL_ROW_BYTES + ((piece ^ row) & 7) * 16;
}

// Piece `2 * step + half` of a row, in the form that leaves a lane only four addresses to keep for all steps.
INLINE const u8* step_piece(const u8* panels, int row, int half, int step) {
  return panels + (panel_offset(row, half) ^ step % 4 * 32) + step / 4 * PANEL_BYTES;
}

// Columns 16 * step..16 * step + 16 of some sums, as the A operand of the next product.
template <int TILES>
INLINE void to_operand(f16x2 (&a)[4], const float (&sums)[TILES][4], int step) {
  UNROLL for (int i = 0; i < 4; i++) {
    a[i] = to_f16x2(sums[2 * step + i / 2][i % 2 * 2], sums[2 * step + i / 2][i % 2 * 2 + 1]);
  }
}

// The A operand for a step of the 16 rows from `row` on.
INLINE void load_operand(f16x2 (&a)[4], const u8* panels, int row, int step) {
  load_matrices(a, step_piece(panels, row + lane_index() % 16, lane_index() / 16, step));
}

// `product` by one warp, on any card.
template <bool TRANSPOSED, int M, int TILES>
INLINE void warp_product(float (&sums)[M][TILES][4], const f16x2 (&a)[M][4], const u8* panels, int step, bool add) {
  const int lane = lane_index();
  UNROLL for (int n = 0; n < TILES; n += 2) {
    f16x2 b[4];
    if constexpr (TRANSPOSED) {
      load_matrices_transposed(b, step_piece(panels, lane % 16, lane / 16, n / 2) + 16 * step * PANEL_ROW_BYTES);
    } else {
      load_matrices(b, step_piece(panels, lane % 8 + lane / 16 * 8, lane / 8 % 2, step) + 8 * n * PANEL_ROW_BYTES);
    }
    UNROLL for (int m = 0; m < M; m++) {
      if (!add) {
        UNROLL for (int i = 0; i < 4; i++) sums[m][n][i] = sums[m][n + 1][i] = 0.0f;
      }
      mma(sums[m][n], a[m], b[0], b[1]);
      mma(sums[m][n + 1], a[m], b[2], b[3]);
    }
  }
}

// sums[m] = a[m] B + (add ? sums[m] : 0), over terms 16 * step..16 * step + 16. The panels have a row for each column
// of the sums or, if TRANSPOSED, for each term. All four warps of a warpgroup must call it alike.
template <bool TRANSPOSED, int M, int TILES>
INLINE void product(float (&sums)[M][TILES][4], const f16x2 (&a)[M][4], const u8* panels, int step, bool add) {
#if HOPPER
  const u32 b = shared_address(panels) + (TRANSPOSED ? panel_offset(16 * step, 0) : panel_offset(0, 2 * step));
  UNROLL for (int m = 0; m < M; m++) wgmma<8 * TILES, TRANSPOSED>(sums[m], a[m], b, add);
#else
  warp_product<TRANSPOSED>(sums, a, panels, step, add);
#endif
}

// The same with A in panels of the warpgroup's 64 rows; `a_step` is the step within those.
INLINE void product(float (&sums)[1][8][4], const u8* a_panels, int a_step, const u8* panels, int step, bool add) {
#if HOPPER
  wgmma_from_shared(sums[0], shared_address(a_panels) + panel_offset(0, 2 * a_step),
                    shared_address(panels) + panel_offset(0, 2 * step), add);
#else
  f16x2 a[1][4];
  load_operand(a[0], a_panels, warp_index() % 4 * 16, a_step);
  warp_product<false>(sums, a, panels, step, add);
#endif
}

#if HOPPER
template <class Element, int COUNT>
INLINE void pin(Element (&registers)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) pin(registers[i]);
}
#endif

// `written` are the operands and sums that ordinary instructions have just written.
template <class... Registers>
INLINE void begin_products(Registers&... written) {
#if HOPPER
  (pin(written), ...);
  wgmma_fence();
#endif
}

INLINE void end_products() {
#if HOPPER
  wgmma_commit();
#endif
}

// Waits for all but the last PENDING brackets. `ready` are the sums that will be read.
template <int PENDING, class... Registers>
INLINE void await_products(Registers&... ready) {
#if HOPPER
  wgmma_wait<PENDING>();
  (pin(ready), ...);
#endif
}

// Lets a warpgroup's products read panels that it wrote with ordinary stores. Uses barriers 1 and 2.
INLINE void publish_panels() {
#if HOPPER
  fence_async_shared();
#endif
  sync_threads(1 + threadIdx.x / 128, 128);
}
