#pragma once
#include "common.cuh"

INLINE void expect(bool holds) {
  if (!holds) __trap();
}

// Small whole numbers with no symmetry, whose sums of products are exact.
INLINE float sample(int row, int column) { return (row * 7 + column * 3 + row * column % 5) % 11 - 5; }
