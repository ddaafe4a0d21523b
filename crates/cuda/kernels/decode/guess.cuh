// Brings the experts that a layer is likely to choose into L2, while its mixer leaves the memory idle.
//
// The guess is this layer's router applied to the last layer's input, which differs little from its own. A wrong one
// changes no result.
#pragma once
#include "decode/routing.cuh"
#include "decode/step.cuh"
#if BULK
#include "hopper.cuh"
#endif

struct Guess {
  const float* logits;  // [row][LOGIT_STRIDE], or null
  const u8* matrices;
  u32 matrix_bytes;
  u32 piece_bytes;  // what a block asks for in each PERIOD of cycles

  // `await_input`, and meanwhile the second warp fetches.
  template <class Product>
  INLINE void await(const Product& product, int rows, u64* times) const {
#if BULK
    __shared__ volatile int has_input;
    if (threadIdx.x == 0) has_input = 0;
    __syncthreads();
    if (uniform_warp() == 1 && logits) fetch(product, rows, has_input);
    await_input(times);
    if (threadIdx.x == 0) has_input = 1;
#else
    await_input(times);
#endif
  }

#if BULK
 private:
  // From when the product's own weights are in, until `stop`. The blocks share out the rows, and a row's experts come
  // likeliest first. Requests keep to the memory's speed, since a queue of them would hold up the running kernels' loads.
  template <class Product>
  INLINE void fetch(const Product& product, int rows, const volatile int& stop) const {
    const int row = blockIdx.x % rows, row_blocks = ceil_div(gridDim.x - row, rows);
    const int experts = RowLogits(Routing{logits}, row).choose(TOP, -1);
    const u32 pieces = ceil_div(matrix_bytes, piece_bytes);
    product.await_first();
    u32 due = clock64();
    _Pragma("unroll 1") for (u32 piece = blockIdx.x / rows; piece < TOP * pieces; piece += row_blocks, due += PERIOD) {
      const u64 expert = __shfl_sync(ALL_LANES, experts, piece / pieces);
      const u32 offset = piece % pieces * piece_bytes;
      do {
        if (__any_sync(ALL_LANES, stop)) return;
      } while (__any_sync(ALL_LANES, (int)((u32)clock64() - due) < 0));
      if (lane_index() == 0) prefetch_bulk(matrices + expert * matrix_bytes + offset, min(piece_bytes, matrix_bytes - offset));
    }
  }
#endif
};
