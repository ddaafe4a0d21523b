// Packed weights, as `pack.rs` writes them. One copy serves decode and prefill.
//
// A matrix is [tile of 16 rows][group of 64 columns] units, with zero rows to fill the last tile. A unit is four
// A fragments of `mma`, one for each step of 16 columns, in planes of 32 lanes x 16 bytes:
//
//    4 bits  1 plane;  word s of a lane is step s, and a[i] is in nibbles i and i + 4
//    8 bits  2 planes; words 2s and 2s + 1 are step s, and a[i] is in bytes i % 2 and i % 2 + 2 of word i / 2
//   16 bits  4 planes; plane s is a[0..4] of step s
//
// Quantised units end with 64 bytes: for g in 0..8, the halves (scale, bias) of row g and then of row g + 8.
// In a fused gate and up matrix, rows 0..8 of tile n are gate rows 8n..8n + 8 and rows 8..16 are their up rows.
#pragma once
#include "common.cuh"

constexpr int TILE_ROWS = 16;
constexpr int GROUP_COLUMNS = 64;

// One lane's share of a unit.
template <int BITS>
struct Unit {
  static constexpr int PLANES = BITS / 4;
  static constexpr int BYTES = PLANES * 512 + (BITS < 16 ? 64 : 0);

  u32 words[PLANES * 4];
  f16x2 affine[2];  // (scale, bias) of rows g and g + 8

  INLINE void load(const u8* unit) {
    UNROLL for (int plane = 0; plane < PLANES; plane++) {
      const uint4 loaded = ((const uint4*)unit)[plane * 32 + lane_index()];
      words[4 * plane] = loaded.x, words[4 * plane + 1] = loaded.y;
      words[4 * plane + 2] = loaded.z, words[4 * plane + 3] = loaded.w;
    }
    load_affine(unit);
  }

  INLINE void load_affine(const u8* unit) {
    if constexpr (BITS < 16) {
      const uint2 loaded = ((const uint2*)(unit + PLANES * 512))[lane_index() / 4];
      affine[0] = loaded.x, affine[1] = loaded.y;
    }
  }

  // The weights of a step, each rounded once to f16.
  INLINE void weights(int step, f16x2 (&a)[4]) const {
    UNROLL for (int i = 0; i < 4; i++) {
      if constexpr (BITS == 16) {
        a[i] = words[4 * step + i];
      } else {
        // Setting an exponent makes a code 1024 + code, or 64 + code for a nibble that stays four bits up.
        const f16x2 offset = BITS == 4 && i % 2 ? 0x54005400 : 0x64006400;
        const f16x2 code = sub_f16x2(and_or(word(step, i), mask(i), offset), offset);
        const f16x2 pair = affine[i % 2];
        a[i] = fma_f16x2(code, first_twice(pair), second_twice(pair));
      }
    }
  }

  // The codes of a step as subnormal halves, which costs only a mask: rows g + 8 * half hold code * code_unit(half).
  INLINE void codes(int step, f16x2 (&a)[4]) const {
    UNROLL for (int i = 0; i < 4; i++) a[i] = BITS == 16 ? words[(4 * step + i) % (PLANES * 4)] : word(step, i) & mask(i);
  }

  static INLINE constexpr float code_unit(int half) { return BITS == 16 ? 1.0f : BITS == 4 && half ? 0x1p-20f : 0x1p-24f; }

 private:
  INLINE u32 word(int step, int i) const {
    return BITS == 4 ? words[step] >> (i / 2 * 8) : words[(2 * step + i / 2) % (PLANES * 4)] >> (i % 2 * 8);
  }

  static INLINE constexpr u32 mask(int i) { return BITS == 8 ? 0x00ff00ff : i % 2 ? 0x00f000f0 : 0x000f000f; }
};

// One weight of a matrix of `groups` units across, unrounded.
template <int BITS>
INLINE float packed_value(const u8* matrix, int groups, int row, int column) {
  const u8* unit = matrix + ((u64)(row / TILE_ROWS) * groups + column / GROUP_COLUMNS) * Unit<BITS>::BYTES;
  const int g = row % 8, half = row / 8 % 2, step = column / 16 % 4, i = column / 8 % 2 * 2 + half;
  const int word = BITS == 4 ? step : BITS == 8 ? 2 * step + i / 2 : 4 * step + i;
  const int shift = column % 2 * 16 + (BITS == 4 ? 4 * i : BITS == 8 ? 8 * half : 0);
  const u32 code = ((const u32*)unit)[word / 4 * 128 + (g * 4 + column / 2 % 4) * 4 + word % 4] >> shift;
  if (BITS == 16) return to_float((f16)code);
  const f16x2 affine = ((const f16x2*)(unit + BITS / 4 * 512))[2 * g + half];
  return first_of(affine) * (code & ((1 << BITS) - 1)) + second_of(affine);
}
