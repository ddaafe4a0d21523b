// The dense matrix products of a decode step, for ROW_LIMIT tokens at most.
//
//   launch  grid (blocks of the tiling), block (32 * its parts)
#include "decode/normed.cuh"

using Matrix = TILING(MATRIX);

#if defined(PROJECT)
// The blocks take the parts of a stack in turn.
template <class T, class... Later>
INLINE void project_parts(const u8* matrix, int block, const Residual& residual, int rows, float* out, u64* times) {
  if constexpr (sizeof...(Later) > 0) {
    if (block >= T::BLOCKS)
      return project_parts<Later...>(matrix + T::BYTES, block - T::BLOCKS, residual, rows, out + T::TILES * TILE_ROWS, times);
  }
  project_normed<T, StoreNormed>(Idling{}, matrix, block, residual, rows, out, STRIDE, times);
}

// out[row][STRIDE] = matrix norm(h). TILINGS has that of each part.
KERNEL project(const u8* matrix, Residual residual, int rows, float* out, u64* times) {
  project_parts<TILINGS>(matrix, blockIdx.x, residual, rows, out, times);
}

#elif defined(GATE_UP)
// out[row][width] = activation(gate norm(h)) * up norm(h)
KERNEL gate_up(const u8* matrix, Residual residual, int rows, f16* out, u64* times) {
  project_normed<Matrix, StoreSwiGlu>(Idling{}, matrix, blockIdx.x, residual, rows, out, Matrix::TILES * 8, times);
}

#elif defined(GATE_INPUT)
// out[row][width] = gelu(matrix h) * inputs[row][stride]
KERNEL gate_input(const u8* matrix, Residual residual, int rows, f16* out, const float* inputs, int stride, u64* times) {
  project_normed<Matrix, StoreGatedInput>(Idling{}, matrix, blockIdx.x, residual, rows, out, Matrix::TILES * TILE_ROWS, times, inputs, stride);
}

#else
// A part of what each block of the next layer's first product will fetch. Memory is idle while kernels multiply.
struct Upcoming {
  const u8* at;
  u32 blocks, stride;
  u32 early_bytes, late_bytes;  // before this kernel has its input, and after it has asked for that

  INLINE void warm(u32 offset, u32 bytes) const {
#if BULK
    if (bytes > 0 && threadIdx.x == THREADS - 1 && blockIdx.x < blocks)
      prefetch_bulk(at + (u64)blockIdx.x * stride + offset, bytes);
#endif
  }
};

// Multiplies a block's output. `prepare` comes before the wait for it.
template <class Epilogue, class Prepare>
INLINE void project_back(const u8* matrix, const f16* x, int rows, const Epilogue& epilogue, Prepare prepare, Upcoming upcoming, u64* times) {
  if (ROW_LIMIT == 1) rows = 1;
  reach<STARTED>(times);
  BlockProduct<Matrix, ROW_LIMIT> product(matrix, blockIdx.x);
  product.prefetch();
  prepare();
  auto input = input_rows<Matrix, ROW_LIMIT>(x, warp_index(), rows);
  if (upcoming.early_bytes > 0 && uniform_warp() == WARPS - 1) product.await_first(), upcoming.warm(0, upcoming.early_bytes);
  await_input(times);
  input.load(0);
  upcoming.warm(upcoming.early_bytes, upcoming.late_bytes);
  product.run(input, rows, epilogue);
  reach<DONE>(times);
}

#if defined(ADD_BACK)
// h += matrix x
KERNEL add_back(const u8* matrix, const f16* x, int rows, Residual residual, Upcoming upcoming, u64* times) {
  const auto prepare = [&] { fetch_norm_weight(residual, blockIdx.x * Matrix::BLOCK_TILES); };
  project_back(matrix, x, rows, AddToResidual{residual}, prepare, upcoming, times);
}
#else
// results = matrix x
KERNEL store_back(const u8* matrix, const f16* x, int rows, float* results, Upcoming upcoming, u64* times) {
  project_back(matrix, x, rows, StoreResult{results}, [] {}, upcoming, times);
}
#endif
#endif
