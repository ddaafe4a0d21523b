// The twin of kernels/hopper.cuh: each function does what the PTX ISA says of its instruction.
#pragma once
#include "ptx.cuh"

#ifndef __CUDA_ARCH_FEAT_SM90_ALL
#error "hopper.cuh needs sm_90a"
#endif

INLINE void init_barrier(u64* barrier, int arrivals) { emulator::mbarrier_init(barrier, arrivals); }

INLINE void arrive(u64* barrier) { emulator::mbarrier_arrive(barrier); }

INLINE void arrive_after_copies(u64* barrier) { emulator::mbarrier_arrive_after_copies(barrier); }

INLINE void wait_barrier(u64* barrier, u32 parity) {
  while (!emulator::mbarrier_try_wait(barrier, parity)) emulator::yield("an mbarrier");
}

INLINE void copy_bulk(void* to, const void* from, u32 bytes, u64* barrier) {
  emulator::start_bulk_copy(to, from, bytes, barrier);
}

INLINE void fence_async_shared() {}

EMULATED_INLINE void arrive_threads(int id, int threads, EMULATED_LINE) {
  emulator::barrier({id, threads, false}, line);
}

template <int REGISTERS>
EMULATED_INLINE void grow_registers(EMULATED_LINE) {
  static_assert(REGISTERS % 8 == 0 && REGISTERS >= 24 && REGISTERS <= 256);
  int count = REGISTERS;
  meet(emulator::SET_REGISTERS, emulator::WHOLE_WARP, &count, line);
}

template <int REGISTERS>
EMULATED_INLINE void shrink_registers(EMULATED_LINE) {
  grow_registers<REGISTERS>(line);
}

EMULATED_INLINE void store_matrices_transposed(void* row, const f16x2 (&in)[4], EMULATED_LINE) {
  emulator::Matrices operands = {row, 4, true, {in[0], in[1], in[2], in[3]}};
  meet(emulator::STORE_MATRICES, emulator::WHOLE_WARP, &operands, line);
}

EMULATED_INLINE void wgmma_fence(EMULATED_LINE) { meet(emulator::WGMMA_FENCE, emulator::WHOLE_WARP, nullptr, line); }
EMULATED_INLINE void wgmma_commit(EMULATED_LINE) { meet(emulator::WGMMA_COMMIT, emulator::WHOLE_WARP, nullptr, line); }

template <int PENDING>
EMULATED_INLINE void wgmma_wait(EMULATED_LINE) {
  int pending = PENDING;
  meet(emulator::WGMMA_WAIT, emulator::WHOLE_WARP, &pending, line);
}

INLINE void pin(float&) {}
INLINE void pin(u32&) {}

// The same as the original's, which the self-checks compare with it.
INLINE u64 panel_descriptor(u32 address) {
  return 1ull << 62 | (u64)(1024 / 16) << 32 | (address / 16 + (8192 / 16 << 16));
}

template <int N, bool TRANSPOSED>
EMULATED_INLINE void wgmma(float (&d)[N / 8][4], const f16x2 (&a)[4], u32 b, bool add, EMULATED_LINE) {
  emulator::Product operands = {d, a, {N, 0, panel_descriptor(b), TRANSPOSED, add}};
  meet(emulator::WGMMA, emulator::WHOLE_WARP, &operands, line);
}

EMULATED_INLINE void wgmma_from_shared(float (&d)[8][4], u32 a, u32 b, bool add, EMULATED_LINE) {
  emulator::Product operands = {d, nullptr, {64, panel_descriptor(a), panel_descriptor(b), false, add}};
  meet(emulator::WGMMA, emulator::WHOLE_WARP, &operands, line);
}

INLINE void copy_bulk_streaming(void* to, const void* from, u32 bytes, u64* barrier) {
  copy_bulk(to, from, bytes, barrier);
}

INLINE void prefetch_bulk(const void*, u32) {}
