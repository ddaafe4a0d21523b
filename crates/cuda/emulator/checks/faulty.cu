// Kernels with one mistake each, and after "reports:" the words that the emulator's report must have.
// `memory` is 4096 bytes.
#include "panel.cuh"

// reports: block (0, 0, 0), thread (24, 0, 0): an access out of bounds, at byte 4096 of an allocation of 4096 bytes
KERNEL writes_past_an_allocation(u32* memory) { memory[1000 + threadIdx.x] = 0; }

// reports: at faulty.cu:9
KERNEL is_traced_to_its_line(u32* memory) { memory[0] = memory[-1]; }

// reports: misaligned access
KERNEL loads_a_misaligned_vector(u32* memory) { *(uint4*)memory = *(uint4*)(memory + 2 + 4 * threadIdx.x); }

// reports: out of bounds
KERNEL reads_past_dynamic_shared(u32* memory) { *memory = dynamic_shared()[32 << 10]; }

// reports: array index 100 is out of bounds
KERNEL writes_past_a_shared_array(u32* memory) {
  __shared__ u32 values[100];
  values[threadIdx.x] = 0;
  *memory = values[0];
}

// reports: trapped
KERNEL trusts_fresh_memory(u32* memory) { expect(!isnan(*(float*)memory) || !isnan(*(float*)dynamic_shared())); }

// reports: trapped
KERNEL lacks_a_barrier(u32*) {
  u32* values = (u32*)dynamic_shared();
  values[threadIdx.x] = 1;
  expect(values[threadIdx.x ^ 32] == 1);
}

// reports: trapped
KERNEL reads_a_copy_too_soon(u32* memory) {
  *memory = 0;
  copy_async(dynamic_shared() + 16 * threadIdx.x, memory);
  commit_copies();
  wait_copies<1>();
  __syncthreads();
  expect(*dynamic_shared() == 0);
}

// reports: divergent barrier
KERNEL splits_a_warp_at_a_barrier(u32*) {
  if (threadIdx.x % 2) __syncthreads();
  else __syncthreads();
}

// reports: deadlock: lanes 0xffff0000 never reach this shuffle
KERNEL shuffles_in_a_branch(u32* memory) {
  if (lane_index() < 16) *memory = __shfl_sync(ALL_LANES, 1, 0);
  __syncthreads();
}

// reports: deadlock: only 128 threads reach barrier 2
KERNEL waits_for_too_many_threads(u32*) { sync_threads(2, 256); }

// reports: deadlock: waiting for an mbarrier
KERNEL waits_for_too_many_arrivals(u32*) {
  u64* barrier = (u64*)dynamic_shared();
  if (threadIdx.x == 0) init_barrier(barrier, 129);
  __syncthreads();
  arrive(barrier);
  wait_barrier(barrier, 0);
}

INLINE void start_product(float (&d)[8][4]) {
  const u32 panels = fill_panels();
  wgmma_fence();
  wgmma_from_shared(d, panels, panels, false);
  wgmma_commit();
}

// reports: trapped
KERNEL reads_sums_too_soon(u32*) {
  float d[8][4] = {};
  start_product(d);
  expect(!isnan(d[0][0]));
  wgmma_wait<0>();
}

// reports: changed while this warp's wgmma was reading it
KERNEL overwrites_an_operand_too_soon(u32*) {
  float d[8][4] = {};
  start_product(d);
  *dynamic_shared() = 1;
  wgmma_wait<0>();
}

// reports: is launched with 128 threads
KERNEL __launch_bounds__(64) allows_fewer_threads(u32*) {}

// reports: it reads what reads_results_while_overlapping, which may still be running, writes
KERNEL reads_results_while_overlapping(u32* memory) {
  const u32 result = memory[0];
  await_previous_kernel();
  memory[0] = result + 1;
}

// reports: thread (64, 0, 0): before its wait it writes what writes_while_overlapping
KERNEL writes_while_overlapping(u32* memory) {
  if (threadIdx.x == 0) await_previous_kernel();
  if (threadIdx.x == 64) *memory = 0;
}
