// The twin of kernels/ptx.cuh: each function does what the PTX ISA says of its instruction.
#pragma once

typedef unsigned char u8;
typedef unsigned short f16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 f16x2;

#define INLINE __device__ __forceinline__

namespace emulator {

typedef float Floats __attribute__((vector_size(16)));
typedef short Halves __attribute__((vector_size(16)));

inline Floats widen_pair(f16x2 pair) { return __builtin_ia32_vcvtph2ps(bits_as<Halves>(pair)); }
inline f16x2 round_pair(Floats pair) { return bits_as<f16x2>(__builtin_ia32_vcvtps2ph(pair, 0)); }

// a * b + c rounded to odd, so that rounding it again to a half is the same as rounding once. The product of two
// halves is exact, and the error of the sum is found as in Knuth's two-sum.
inline Floats fma_to_odd(Floats a, Floats b, Floats c) {
  const Floats product = a * b, sum = product + c, part = sum - product;
  const Floats error = (product - (sum - part)) + (c - part);
  const auto inexact = error < 0 || error > 0, too_large = inexact && (error < 0) != (sum < 0);
  return (Floats)(((decltype(inexact))sum + too_large) | (inexact & 1));
}

template <int COUNT>
EMULATED_INLINE void load_matrices(f16x2 (&out)[COUNT], const void* row, bool transposed, int line) {
  Matrices operands = {row, COUNT, transposed, {}};
  meet(LOAD_MATRICES, WHOLE_WARP, &operands, line);
  __builtin_memcpy(out, operands.pairs, sizeof out);
}

}  // namespace emulator

INLINE u8* dynamic_shared() { return emulator::dynamic_shared(); }
INLINE u32 shared_address(const void* pointer) { return emulator::shared_address(pointer); }

INLINE f16x2 to_f16x2(float first, float second) {
  const auto finite = [](float x) { return x > 65504.0f ? 65504.0f : x < -65504.0f ? -65504.0f : x; };
  return emulator::round_pair(emulator::Floats{finite(first), finite(second)});
}

INLINE float to_float(f16 half) { return emulator::widen_pair(half)[0]; }

// A float has more than twice a half's digits, so rounding twice does no harm.
INLINE f16x2 sub_f16x2(f16x2 a, f16x2 b) {
  return emulator::round_pair(emulator::widen_pair(a) - emulator::widen_pair(b));
}

INLINE f16x2 first_twice(f16x2 pair) { return (pair & 0xffff) * 0x10001; }
INLINE f16x2 second_twice(f16x2 pair) { return (pair >> 16) * 0x10001; }

INLINE f16x2 fma_f16x2(f16x2 a, f16x2 b, f16x2 c) {
  using namespace emulator;
  return round_pair(fma_to_odd(widen_pair(a), widen_pair(b), widen_pair(c)));
}

INLINE u32 and_or(u32 value, u32 mask, u32 bits) { return (value & mask) | bits; }

INLINE float fast_exp2(float x) { return x < -126.0f ? 0.0f : exp2f(x); }

EMULATED_INLINE void mma(float (&c)[4], const f16x2 (&a)[4], f16x2 b0, f16x2 b1, EMULATED_LINE) {
  emulator::Fragments operands = {{c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, {b0, b1}};
  meet(emulator::MMA, emulator::WHOLE_WARP, &operands, line);
  __builtin_memcpy(c, operands.c, sizeof c);
}

EMULATED_INLINE void load_matrices(f16x2 (&out)[4], const void* row, EMULATED_LINE) {
  emulator::load_matrices(out, row, false, line);
}

EMULATED_INLINE void load_matrices_transposed(f16x2 (&out)[4], const void* row, EMULATED_LINE) {
  emulator::load_matrices(out, row, true, line);
}

EMULATED_INLINE f16x2 transpose_matrix(f16x2 pair, EMULATED_LINE) {
  meet(emulator::MOVE_MATRIX, emulator::WHOLE_WARP, &pair, line);
  return pair;
}

INLINE void copy_async(void* to, const void* from, bool present = true) {
  emulator::start_copy(to, from, 16, present ? 16 : 0);
}

INLINE void commit_copies() { emulator::commit_copies(); }

template <int PENDING>
INLINE void wait_copies() {
  emulator::wait_copies(PENDING);
}

EMULATED_INLINE void sync_threads(int id, int threads, EMULATED_LINE) { emulator::barrier({id, threads, true}, line); }

INLINE void release_next_kernel() {
  if (__CUDA_ARCH__ >= 900) emulator::release_next_kernel();
}

INLINE void await_previous_kernel() {
  if (__CUDA_ARCH__ >= 900) emulator::await_previous_kernel();
}

INLINE u64 nanoseconds() { return emulator::nanoseconds(); }

template <class T>
INLINE T* pinned(T* pointer) {
  return pointer;
}

INLINE void prefetch_line(const void*) {}
