// The names that NVRTC knows without any header: qualifiers, vector types, and what threads do together.
#pragma once
#include "runtime.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __host__
#define __device__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define alignas(bytes) __align__(bytes)  // which g++ would refuse after `__shared__`
#define __builtin_assume(condition) ((condition) ? (void)0 : emulator::fail("%s was assumed, but is false", #condition))
// Blocks run one at a time, so they can take turns with one copy. The module's thread-local segment then holds its
// static shared memory and nothing else.
#define __shared__ thread_local
// Marks for nvrtc.cpp, which g++ ignores.
#define __global__ __attribute__((emulated_kernel))
#define __launch_bounds__(...) __attribute__((emulated_bounds(__VA_ARGS__)))

#define threadIdx (static_cast<const uint3&>(emulator::running->index))
#define blockIdx (static_cast<const uint3&>(emulator::block_index))
#define blockDim (static_cast<const uint3&>(emulator::block_size))
#define gridDim (static_cast<const uint3&>(emulator::grid_size))
constexpr int warpSize = 32;

typedef unsigned long size_t;
typedef long ptrdiff_t;

#define EMULATED_VECTORS(name, T)                                               \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATED_VECTORS(char, signed char)
EMULATED_VECTORS(uchar, unsigned char)
EMULATED_VECTORS(short, short)
EMULATED_VECTORS(ushort, unsigned short)
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(uint, unsigned)
EMULATED_VECTORS(longlong, long long)
EMULATED_VECTORS(ulonglong, unsigned long long)
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(double, double)

#include "arithmetic.h"

#define EMULATED_INLINE [[gnu::always_inline]] inline

namespace emulator {

template <class T>
struct Exactly {
  typedef T Type;
};
// A parameter that converts to T and has no say in what T is.
template <class T>
using Like = typename Exactly<T>::Type;

inline int lane() { return running->rank % 32; }

template <class T>
EMULATED_INLINE u64 exchange(const Collective& collective, u32 mask, T value, u32 source = 0) {
  static_assert(sizeof(T) <= 8 && !__is_class(T), "lanes exchange only numbers");
  Exchange operands = {bits_as<u64>(value), source, 0};
  meet(collective, mask, &operands);
  return operands.result;
}

// `source` counts from the start of this lane's run of `width` lanes. A lane that points past it reads itself.
template <class T>
EMULATED_INLINE T shuffle(u32 mask, T value, int source, int width) {
  return bits_as<T>(exchange(SHUFFLE, mask, value, source < width ? (lane() & -width) + source : lane()));
}

template <class T, T (*COMBINE)(T, T)>
EMULATED_INLINE T reduce(u32 mask, T value) {
  Reduction operands = {(u32)value, [](u32 a, u32 b) { return (u32)COMBINE(a, b); }};
  meet(REDUCE, mask, &operands);
  return operands.value;
}

EMULATED_INLINE int barrier(Arrival arrival, int line) {
  meet(BARRIER, WHOLE_WARP, &arrival, line);
  return arrival.votes;
}

template <class T>
T replace(T* at, T value) {
  const T old = *at;
  *at = value;
  return old;
}

}  // namespace emulator

#define EMULATED_LINE int line = __builtin_LINE()

EMULATED_INLINE int __syncthreads_count(int vote, EMULATED_LINE) {
  return emulator::barrier({0, 0, true, vote != 0}, line);
}
EMULATED_INLINE int __syncthreads_or(int vote, EMULATED_LINE) { return __syncthreads_count(vote, line) != 0; }
EMULATED_INLINE int __syncthreads_and(int vote, EMULATED_LINE) { return __syncthreads_count(!vote, line) == 0; }
EMULATED_INLINE void __syncthreads(EMULATED_LINE) { __syncthreads_count(0, line); }
EMULATED_INLINE void __syncwarp(unsigned mask = emulator::WHOLE_WARP) { meet(emulator::SYNC_WARP, mask, nullptr); }

// The unary plus promotes a short to an int, as CUDA's overloads do.
template <class T>
EMULATED_INLINE auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, +value, source & (width - 1), width);
}
template <class T>
EMULATED_INLINE auto __shfl_up_sync(unsigned mask, T value, unsigned step, int width = 32) {
  const int source = (emulator::lane() & (width - 1)) - (step & 31);
  return emulator::shuffle(mask, +value, source < 0 ? width : source, width);
}
template <class T>
EMULATED_INLINE auto __shfl_down_sync(unsigned mask, T value, unsigned step, int width = 32) {
  return emulator::shuffle(mask, +value, (emulator::lane() & (width - 1)) + (step & 31), width);
}
template <class T>
EMULATED_INLINE auto __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
  return emulator::shuffle(mask, +value, (emulator::lane() ^ (flipped & 31)) - (emulator::lane() & -width), width);
}

EMULATED_INLINE unsigned __ballot_sync(unsigned mask, int vote) { return exchange(emulator::BALLOT, mask, vote); }
EMULATED_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
EMULATED_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <class T>
EMULATED_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  return exchange(emulator::MATCH, mask, value);
}

#define EMULATED_REDUCTION(name, T, combined)                        \
  namespace emulator {                                               \
  inline T name##_of(T a, T b) { return combined; }                  \
  }                                                                  \
  EMULATED_INLINE T __reduce_##name##_sync(unsigned mask, T value) { \
    return emulator::reduce<T, emulator::name##_of>(mask, value);    \
  }
EMULATED_REDUCTION(add, int, a + b)
EMULATED_REDUCTION(add, unsigned, a + b)
EMULATED_REDUCTION(min, int, min(a, b))
EMULATED_REDUCTION(min, unsigned, min(a, b))
EMULATED_REDUCTION(max, int, max(a, b))
EMULATED_REDUCTION(max, unsigned, max(a, b))
EMULATED_REDUCTION(and, unsigned, a& b)
EMULATED_REDUCTION(or, unsigned, a | b)
EMULATED_REDUCTION(xor, unsigned, a ^ b)

// One thread runs at a time, so plain code is atomic and memory is always in order.
#define EMULATED_ATOMIC(name, updated)             \
  template <class T>                               \
  T atomic##name(T* at, emulator::Like<T> value) { \
    return emulator::replace<T>(at, updated);      \
  }
EMULATED_ATOMIC(Add, *at + value)
EMULATED_ATOMIC(Sub, *at - value)
EMULATED_ATOMIC(Min, min(*at, value))
EMULATED_ATOMIC(Max, max(*at, value))
EMULATED_ATOMIC(And, *at& value)
EMULATED_ATOMIC(Or, *at | value)
EMULATED_ATOMIC(Xor, *at ^ value)
EMULATED_ATOMIC(Exch, value)
EMULATED_ATOMIC(Inc, *at >= value ? 0 : *at + 1)
EMULATED_ATOMIC(Dec, *at == 0 || *at > value ? value : *at - 1)
template <class T>
T atomicCAS(T* at, emulator::Like<T> expected, emulator::Like<T> value) {
  return emulator::replace<T>(at, *at == expected ? value : *at);
}

inline void __threadfence_block() { asm volatile("" ::: "memory"); }
inline void __threadfence() { __threadfence_block(); }
inline void __threadfence_system() { __threadfence_block(); }

#define EMULATED_LOAD(name)              \
  template <class T>                     \
  T name(const T* from) {                \
    return __threadfence_block(), *from; \
  }
EMULATED_LOAD(__ldg)
EMULATED_LOAD(__ldca)
EMULATED_LOAD(__ldcg)
EMULATED_LOAD(__ldcs)
EMULATED_LOAD(__ldlu)
EMULATED_LOAD(__ldcv)

#define EMULATED_STORE(name)                  \
  template <class T>                          \
  void name(T* to, emulator::Like<T> value) { \
    *to = value;                              \
  }
EMULATED_STORE(__stwb)
EMULATED_STORE(__stcg)
EMULATED_STORE(__stcs)
EMULATED_STORE(__stwt)

inline size_t __cvta_generic_to_shared(const void* pointer) { return emulator::shared_address(pointer); }
EMULATED_INLINE void __nanosleep(unsigned) { emulator::yield(); }
inline long long clock64() { return emulator::nanoseconds(); }
[[noreturn]] inline void __trap() { emulator::fail("the kernel trapped"); }
extern "C" int printf(const char* format, ...);
