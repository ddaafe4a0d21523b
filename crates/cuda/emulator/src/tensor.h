// The tensor core's product, C[16, 8] += A[16, 16] B[16, 8], with A and C as a warp's lanes hold them.
#pragma once
#include "kernel.h"

namespace emulator {

typedef float EightFloats __attribute__((vector_size(32)));
typedef short EightHalves __attribute__((vector_size(16)));
typedef short SixteenHalves __attribute__((vector_size(32)));

struct TileA {
  alignas(32) u32 pairs[16][8];  // [row][k / 2]

  void take(int lane, const u32* fragment) {
    const int row = lane / 4, pair = lane % 4;
    pairs[row][pair] = fragment[0], pairs[row + 8][pair] = fragment[1];
    pairs[row][pair + 4] = fragment[2], pairs[row + 8][pair + 4] = fragment[3];
  }
};

struct TileB {
  alignas(32) u32 pairs[8][8];  // [k / 2][column]
};

struct TileC {
  EightFloats rows[16];

  // Lane l holds floats 2l and 2l + 1 of the upper eight rows, and then of the lower.
  void take(int lane, const float* fragment) {
    __builtin_memcpy(reinterpret_cast<float*>(rows) + 2 * lane, fragment, 8);
    __builtin_memcpy(reinterpret_cast<float*>(rows + 8) + 2 * lane, fragment + 2, 8);
  }

  void give(int lane, float* fragment) const {
    __builtin_memcpy(fragment, reinterpret_cast<const float*>(rows) + 2 * lane, 8);
    __builtin_memcpy(fragment + 2, reinterpret_cast<const float*>(rows + 8) + 2 * lane, 8);
  }
};

// Products are exact, subnormal halves included. Sums round to nearest, where a card's are cut short.
inline void multiply_add(const TileA& a, const TileB& b, TileC& c) {
  EightFloats a_rows[16][2], b_rows[16];
  for (int i = 0; i < 32; i++)
    a_rows[i / 2][i % 2] = __builtin_ia32_vcvtph2ps256(reinterpret_cast<const EightHalves*>(a.pairs)[i]);
  for (int pair = 0; pair < 8; pair++) {
    const SixteenHalves both = *reinterpret_cast<const SixteenHalves*>(b.pairs[pair]);
    b_rows[2 * pair] = __builtin_ia32_vcvtph2ps256(__builtin_shufflevector(both, both, 0, 2, 4, 6, 8, 10, 12, 14));
    b_rows[2 * pair + 1] = __builtin_ia32_vcvtph2ps256(__builtin_shufflevector(both, both, 1, 3, 5, 7, 9, 11, 13, 15));
  }
  for (int row = 0; row < 16; row++) {
    EightFloats sum = {};
#pragma GCC unroll 16
    for (int k = 0; k < 16; k++) sum += reinterpret_cast<const float*>(a_rows[row])[k] * b_rows[k];
    c.rows[row] += sum;
  }
}

inline void require_whole_warp(const char* instruction, u32 lanes) {
  if (lanes != WHOLE_WARP) fail("%s needs a whole warp, but lanes %#010x have exited", instruction, ~lanes);
}

}  // namespace emulator
