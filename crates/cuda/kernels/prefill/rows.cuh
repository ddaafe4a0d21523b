// Eight neighbouring values of a row, which is what a thread moves in one 16-byte access.
#pragma once
#include "common.cuh"

struct Eight {
  float values[8];

  INLINE float& operator[](int i) { return values[i]; }
  INLINE float operator[](int i) const { return values[i]; }

  static INLINE Eight of(uint4 halves) {
    return {{first_of(halves.x), second_of(halves.x), first_of(halves.y), second_of(halves.y), first_of(halves.z),
             second_of(halves.z), first_of(halves.w), second_of(halves.w)}};
  }

  static INLINE Eight at(const f16* from) { return of(*(const uint4*)from); }

  static INLINE Eight at(const float* from) {
    const float4 low = ((const float4*)from)[0], high = ((const float4*)from)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  INLINE uint4 halves() const {
    return make_uint4(to_f16x2(values[0], values[1]), to_f16x2(values[2], values[3]), to_f16x2(values[4], values[5]),
                      to_f16x2(values[6], values[7]));
  }

  INLINE void store(f16* to) const { *(uint4*)to = halves(); }

  INLINE void store(float* to) const {
    ((float4*)to)[0] = make_float4(values[0], values[1], values[2], values[3]);
    ((float4*)to)[1] = make_float4(values[4], values[5], values[6], values[7]);
  }

  INLINE float squares() const {
    float sum = 0.0f;
    UNROLL for (int i = 0; i < 8; i++) sum += values[i] * values[i];
    return sum;
  }

  INLINE void scale(float factor) {
    UNROLL for (int i = 0; i < 8; i++) values[i] *= factor;
  }

  INLINE void scale(const Eight& factors) {
    UNROLL for (int i = 0; i < 8; i++) values[i] *= factors[i];
  }

  INLINE void add(float weight, const Eight& other) {
    UNROLL for (int i = 0; i < 8; i++) values[i] += weight * other[i];
  }
};

// Every prefill kernel starts with this: it may be launched while the one before is still running.
INLINE void follow_previous_kernel() {
  await_previous_kernel();
  release_next_kernel();
}
