// Right kernels for Hopper's instructions, like those of portable.cu.
#include "panel.cuh"

template <int N, class A, class B>
INLINE void expect_product(const float (&d)[N][4], A a, B b) {
  for (int i = 0; i < 4 * N; i++) {
    const int row = warp_index() * 16 + lane_index() / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
    float sum = 0;
    for (int k = 0; k < 16; k++) sum += a(row, k) * b(k, column);
    expect(d[i / 4][i % 4] == sum);
  }
}

KERNEL wgmma_reads_swizzled_panels(u32*) {
  const u32 panels = fill_panels();
  f16x2 a[4];
  for (int i = 0; i < 4; i++) {
    const int row = warp_index() * 16 + lane_index() / 4 + i % 2 * 8, k = lane_index() % 4 * 2 + i / 2 * 8;
    a[i] = to_f16x2(sample(k, row), sample(k + 1, row));
  }
  float plain[4][4] = {}, transposed[16][4] = {}, shared[8][4] = {};
  wgmma_fence();
  wgmma<32, false>(plain, a, panels + 8 * 128 + 32, false);
  wgmma<32, false>(plain, a, panels + 8 * 128 + 32, true);
  wgmma<128, true>(transposed, a, panels + 16 * 128, false);
  wgmma_from_shared(shared, panels + 96, panels + 8192, false);
  wgmma_commit();
  wgmma_wait<0>();
  for (int i = 0; i < 64; i++) pin(plain[i / 4 % 4][i % 4]), pin(transposed[i / 4][i % 4]), pin(shared[i / 4 % 8][i % 4]);
  const auto registers = [](int row, int k) { return sample(k, row); };
  expect_product(plain, registers, [](int k, int column) { return 2 * sample(8 + column, 16 + k); });
  expect_product(transposed, registers, [](int k, int column) { return sample(16 + k, column); });
  expect_product(shared, [](int row, int k) { return sample(row, 48 + k); }, [](int k, int column) { return sample(column, 64 + k); });
}

KERNEL mbarriers_pass_copies_along(u32* memory) {
  u64 *full = (u64*)dynamic_shared(), *empty = full + 1;
  u32* stage = (u32*)(full + 2);
  memory[threadIdx.x] = threadIdx.x;
  if (threadIdx.x == 0) init_barrier(full, 1), init_barrier(empty, 96);
  __threadfence();
  fence_async_shared();
  __syncthreads();
  for (int round = 0; round < 5; round++) {
    if (threadIdx.x == 0) {
      wait_barrier(empty, round % 2 ^ 1);
      copy_bulk(stage, memory + 4 * round, 16, full);
      copy_async(stage + 4, memory + 8 * round);
      arrive_after_copies(full);
    } else if (warp_index() > 0) {
      wait_barrier(full, round % 2);
      expect(stage[1] == 4 * round + 1 && stage[6] == 8 * round + 2);
      arrive(empty);
    }
  }
}

KERNEL stmatrix_undoes_ldmatrix(u32*) {
  u8* row = dynamic_shared() + 16 * threadIdx.x;
  const f16x2 pairs[4] = {threadIdx.x, threadIdx.x << 16, threadIdx.x * 77777, 5};
  store_matrices_transposed(row, pairs);
  __syncwarp();
  f16x2 loaded[4];
  load_matrices_transposed(loaded, row);
  for (int i = 0; i < 4; i++) expect(loaded[i] == pairs[i]);
}
