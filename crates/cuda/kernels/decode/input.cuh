// A warp's columns of a product's input, a round of T::HELD groups at a time, and the arithmetic on them.
//
// A weight is never formed. For each group the tensor cores give dot(code, x), and y += scale * dot + bias * sum(x).
// The input is f16 `[rows][columns]` in `fragment_order`, and y is in the places and the units of the dots.
#pragma once
#include "weights.cuh"

// The B fragments of a group's four steps.
struct Fragments {
  uint4 halves[2];

  INLINE void load(const uint4* group) { halves[0] = __ldcg(group), halves[1] = __ldcg(group + 4); }

  template <int BITS>
  INLINE void dots(const Unit<BITS>& unit, float (&out)[4]) const {
    times(out, [&](int step, f16x2(&a)[4]) { unit.codes(step, a); });
  }

  // A code of 1 everywhere gives the sums of the inputs as they were rounded.
  template <int BITS>
  INLINE void sums(float (&out)[4]) const {
    constexpr f16x2 UPPER_ONE = 0x00010001, LOWER_ONE = BITS == 4 ? 0x00100010 : UPPER_ONE;
    times(out, [](int, f16x2(&a)[4]) { a[0] = a[2] = UPPER_ONE, a[1] = a[3] = LOWER_ONE; });
  }

 private:
  template <class Codes>
  INLINE void times(float (&out)[4], Codes codes) const {
    out[0] = out[1] = out[2] = out[3] = 0.0f;
    UNROLL for (int step = 0; step < 4; step++) {
      const uint4 b = halves[step / 2];
      f16x2 a[4];
      codes(step, a);
      mma(out, a, step % 2 ? b.z : b.x, step % 2 ? b.w : b.y);
    }
  }
};

template <int BITS>
INLINE float add_group(float y, f16x2 affine, float dot, float input_sum) {
  return BITS == 16 ? y + dot : fmaf(first_of(affine), dot, fmaf(second_of(affine), input_sum, y));
}

// A lane's place in the input. Making one loads nothing, so a kernel does it before its input is ready.
template <class T>
class InputPlace {
  const uint4* first;
  int groups;

 public:
  INLINE InputPlace(const f16* x, int part, int row) : groups(T::groups_of(part)) {
    first = (const uint4*)(x + (row * T::GROUPS + part * T::WARP_GROUPS) * GROUP_COLUMNS) + lane_index() % 4;
  }

  INLINE const uint4* group(int index) const { return first + min(index, groups - 1) * (GROUP_COLUMNS / 8); }
};

// Several tokens: each column of the mma is one of them.
template <class T, int ROWS>
class WarpInput {
  InputPlace<T> place;
  Fragments held[T::HELD];
  float sums[T::HELD][4];

 public:
  INLINE WarpInput(const f16* x, int part, int rows) : place(x, part, min(lane_index() / 4, rows - 1)) {}

  INLINE void load(int round) {
    UNROLL for (int i = 0; i < T::HELD; i++) held[i].load(place.group(round * T::HELD + i));
  }

  INLINE void add_up() {
    UNROLL for (int i = 0; i < T::HELD; i++) held[i].template sums<T::BITS>(sums[i]);
  }

  // y = the first `count` of a slice's units times their inputs.
  INLINE void apply(const u8* units, int count, float (&y)[4]) const {
    y[0] = y[1] = y[2] = y[3] = 0.0f;
    UNROLL for (int i = 0; i < T::HELD; i++) {
      if (i >= count) break;
      Unit<T::BITS> unit;
      unit.load(units + i * T::UNIT_BYTES);
      float dots[4];
      held[i].dots(unit, dots);
      UNROLL for (int j = 0; j < 4; j++) y[j] = add_group<T::BITS>(y[j], unit.affine[j / 2], dots[j], sums[i][j]);
    }
  }
};

// One token: each column of the mma is one of its groups. That takes an eighth of the registers, and a lane applies
// the scales of only its own two groups. Unit i's dots are right in column i, and the other columns are dropped.
template <class T>
class WarpInput<T, 1> {
  static_assert(T::HELD <= 8, "a group for each column");
  const InputPlace<T> place;
  const uint4* first_round;
  Fragments held;
  float sums[4];

 public:
  INLINE WarpInput(const f16* x, int part, int) : place(x, part, 0), first_round(pinned(place.group(lane_index() / 4))) {}

  INLINE void load(int round) { held.load(round == 0 ? first_round : place.group(round * T::HELD + lane_index() / 4)); }

  INLINE void add_up() { held.sums<T::BITS>(sums); }

  INLINE void apply(const u8* units, int count, float (&y)[4]) const {
    const int t = lane_index() % 4;
    Unit<T::BITS> own[2];
    UNROLL for (int j = 0; j < 2; j++) own[j].load_affine(units + min(2 * t + j, T::HELD - 1) * T::UNIT_BYTES);
    float kept[4] = {};
    UNROLL for (int i = 0; i < T::HELD; i++) {
      Unit<T::BITS> unit;
      unit.load(units + i * T::UNIT_BYTES);
      float dots[4];
      held.dots(unit, dots);
      if (i < 2 || t == i / 2) kept[i % 2] = dots[i % 2], kept[2 + i % 2] = dots[2 + i % 2];
    }
    UNROLL for (int half = 0; half < 2; half++) {
      float sum = 0.0f;
      UNROLL for (int j = 0; j < 2; j++) {
        const int at = 2 * half + j;
        if (2 * t + j < min(count, T::HELD)) sum = add_group<T::BITS>(sum, own[j].affine[half], kept[at], sums[at]);
      }
      y[2 * half] = warp_sum<(T::HELD > 4 ? 4 : ceil_div(T::HELD, 2))>(sum), y[2 * half + 1] = 0.0f;
    }
  }
};
