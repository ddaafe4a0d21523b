// A product whose input is the normed residual, for ROW_LIMIT tokens at most.
#pragma once
#include "decode/product.cuh"
#include "decode/residual.cuh"

// How a product waits for its input, unless it has something to do meanwhile.
struct Idling {
  template <class Product>
  INLINE void await(const Product&, int, u64* times) const { await_input(times); }
};

// Multiplies it by block `block` of a matrix.
template <class T, class Epilogue, class Waiting, class Out, class... More>
INLINE void project_normed(const Waiting& waiting, const u8* matrix, int block, const Residual& residual, int rows, Out* out,
                           int stride, u64* times, More... more) {
  __shared__ float factors[ROW_LIMIT];
  if (ROW_LIMIT == 1) rows = 1;
  reach<STARTED>(times);
  BlockProduct<T, ROW_LIMIT> product(matrix, block);
  product.prefetch();
  auto input = input_rows<T, ROW_LIMIT>(residual.weighted, warp_index(), rows);
  waiting.await(product, rows, times);
  input.load(0);
  store_norm_factors<ROW_LIMIT>(residual, rows, blockIdx.x == 0, factors);
  product.run(input, rows, Epilogue{out, stride, factors, more...});
  reach<DONE>(times);
}
