// CUDA's built-in arithmetic. Its approximate functions are exact here.
#pragma once
#include "runtime.h"

extern "C" {
float expf(float), exp2f(float), expm1f(float), logf(float), log2f(float), log1pf(float), powf(float, float);
float sinf(float), cosf(float), tanhf(float), erff(float), sqrtf(float), fabsf(float), copysignf(float, float);
float floorf(float), ceilf(float), truncf(float), rintf(float), roundf(float), ldexpf(float, int), frexpf(float, int*);
float fmaf(float, float, float);
void sincosf(float, float*, float*);
double exp(double), log(double), pow(double, double), sqrt(double), fabs(double), floor(double), rint(double);
int abs(int);
void *memcpy(void*, const void*, unsigned long), *memset(void*, int, unsigned long);
}

// Where one operand is NaN, these return the other.
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
  return (decltype(a + b))a < (decltype(a + b))b || b != b ? a : b;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
  return (decltype(a + b))a > (decltype(a + b))b || b != b ? a : b;
}

inline bool isnan(float x) { return __builtin_isnan(x); }
inline bool isinf(float x) { return __builtin_isinf(x); }
inline bool isfinite(float x) { return __builtin_isfinite(x); }

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
// Never fused with a neighbouring operation.
inline float __fmul_rn(float a, float b) { return fmaf(a, b, -0.0f); }
inline float __fadd_rn(float a, float b) { return fmaf(a, 1.0f, b); }
// The reciprocal of a divisor above 2^126 is flushed to zero.
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * copysignf(0.0f, b) : a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __powf(float x, float y) { return exp2f(y * log2f(x)); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }

inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
inline int __float_as_int(float x) { return emulator::bits_as<int>(x); }
inline float __uint_as_float(unsigned bits) { return emulator::bits_as<float>(bits); }
inline float __int_as_float(int bits) { return emulator::bits_as<float>(bits); }
inline int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : (int)fmaxf(x, -0x1p31f); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (emulator::u64)a * b >> 32; }
inline emulator::u64 __umul64hi(emulator::u64 a, emulator::u64 b) { return (unsigned __int128)a * b >> 64; }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((emulator::u64)high << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((emulator::u64)high << 32 | low) >> (shift & 31);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const auto pick = [=](int i) {
    return (unsigned)(((emulator::u64)high << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}
