// Kernels that are right, and trap if the emulator gives them a wrong value. Each has 128 threads and 32 KB.
#include "expect.cuh"

KERNEL lanes_exchange_values(u32*) {
  const int lane = lane_index();
  expect(warp_sum(lane) == 496 && warp_max<8>(lane) == (lane | 7));
  expect(__shfl_sync(ALL_LANES, lane, 11, 8) == lane / 8 * 8 + 3);
  expect(__shfl_up_sync(ALL_LANES, lane, 3, 16) == (lane % 16 < 3 ? lane : lane - 3));
  expect(__shfl_down_sync(ALL_LANES, (u64)lane << 40, 5) >> 40 == (lane > 26 ? lane : lane + 5));
  expect(__ballot_sync(ALL_LANES, lane % 4 == 1) == 0x22222222);
  expect(__match_any_sync(ALL_LANES, lane / 16) == 0xffffu << (lane & 16));
  expect(__reduce_min_sync(ALL_LANES, lane - 9) == -9);
  expect(__reduce_add_sync(0x55555555u << lane % 2, lane) == 240 + lane % 2 * 16);
}

KERNEL __launch_bounds__(128) barriers_count_threads(u32*) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  expect(__syncthreads_count(threadIdx.x % 3 == 0) == 43);
  if (warp_index() == 3) return;
  atomicAdd(&total, 1);
  sync_threads(5, 96);
  expect(total == 96);
}

KERNEL halves_round_once(u32*) {
  expect(to_f16x2(1e9f, -0x1p-24f) == 0x80017bff && to_float(0x0003) == 0x3p-24f);
  // 1.5 x 683/512 lies halfway between two halves, and the smallest subnormal decides which is nearer.
  expect(fma_f16x2(0x3e003e00, 0x3d563d56, 0x80010001) == 0x40004001);
  expect(__byte_perm(0x33221100, 0x77665544, 0x0527) == 0x00552277);
}

KERNEL mma_multiplies_loaded_matrices(u32*) {
  __shared__ __align__(16) f16 a[16][16], b[16][16];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) {
    a[i / 16][i % 16] = 1 + i % 13;  // subnormal
    b[i / 16][i % 16] = to_f16(sample(i / 16, i % 16));
  }
  __syncthreads();
  const int lane = lane_index();
  f16x2 left[4], right[4], plain[4];
  load_matrices(left, &a[lane % 16][lane / 16 * 8]);
  load_matrices_transposed(right, &b[lane % 16][lane / 16 * 8]);
  load_matrices(plain, &b[lane % 16][lane / 16 * 8]);
  float c[4] = {};
  mma(c, left, right[2], right[3]);
  for (int i = 0; i < 4; i++) {
    float sum = 0;
    for (int k = 0; k < 16; k++) sum += a[lane / 4 + i / 2 * 8][k] * sample(k, 8 + lane % 4 * 2 + i % 2);
    expect(c[i] == sum * 0x1p-24f);
    expect(transpose_matrix(plain[i]) == right[i]);
  }
}

KERNEL copies_land_by_group(u32* memory) {
  u32 *from = memory + 4 * threadIdx.x, *to = (u32*)dynamic_shared() + 8 * threadIdx.x;
  *(uint4*)from = make_uint4(1, 2, 3, 4);
  copy_async(to, from);
  commit_copies();
  copy_async(to + 4, nullptr, false);
  commit_copies();
  wait_copies<1>();
  expect(to[3] == 4);
  wait_copies<0>();
  expect(to[7] == 0);
}

KERNEL reads_constants_while_overlapping(u32* memory) {
  const u32 constant = memory[0];
  if (threadIdx.x == 0) await_previous_kernel();
  __syncthreads();
  memory[1] += constant;
}
