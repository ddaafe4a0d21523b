#pragma once
#include "expect.cuh"
#include "hopper.cuh"

// Stores `sample` for 64 rows and 128 columns as two panels, and gives their shared address.
INLINE u32 fill_panels() {
  for (int i = threadIdx.x; i < 64 * 128; i += blockDim.x) {
    const int row = i / 128, column = i % 128;
    ((f16*)dynamic_shared())[column / 64 * 4096 + row * 64 + (column % 64 ^ row % 8 * 8)] = to_f16(sample(row, column));
  }
  fence_async_shared();
  __syncthreads();
  return shared_address(dynamic_shared());
}
