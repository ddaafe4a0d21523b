// A warp's columns of a product's input, a round of T::HELD groups at a time, and the arithmetic on them.
//
// For up to eight tokens a weight is never formed: the tensor cores give dot(code, x) for each group, and
// y += scale * dot + bias * sum(x). The input is f16 `[rows][columns]` in `fragment_order`.
#pragma once
#include "weights.cuh"

// The B fragments of a group's four steps.
struct Fragments {
  uint4 halves[2];

  INLINE void load(const uint4* group) { halves[0] = __ldcg(group), halves[1] = __ldcg(group + 4); }

  INLINE void add_step(float (&out)[4], const f16x2 (&a)[4], int step) const {
    const uint4 b = halves[step / 2];
    mma(out, a, step % 2 ? b.z : b.x, step % 2 ? b.w : b.y);
  }

  INLINE void scale(f16x2 factor) {
    UNROLL for (int half = 0; half < 2; half++) {
      uint4& own = halves[half];
      own = make_uint4(fma_f16x2(own.x, factor, 0), fma_f16x2(own.y, factor, 0), fma_f16x2(own.z, factor, 0), fma_f16x2(own.w, factor, 0));
    }
  }

  // Zeroes the steps of all but one of a unit's groups.
  template <class P>
  INLINE void keep_only(int group) {
    UNROLL for (int half = 0; half < 2; half++) {
      if (2 * half / P::GROUP_STEPS != group) halves[half].x = halves[half].y = 0;
      if ((2 * half + 1) / P::GROUP_STEPS != group) halves[half].z = halves[half].w = 0;
    }
  }

  template <class P>
  INLINE void dots(const Unit<P>& unit, float (&out)[4]) const {
    times(out, [&](int step, f16x2(&a)[4]) { unit.codes(step, a); });
  }

  // A code of 1 everywhere gives the sums of the inputs as they were rounded.
  template <class P>
  INLINE void sums(float (&out)[4]) const {
    constexpr f16x2 UPPER_ONE = 0x00010001 << Unit<P>::raised(0), LOWER_ONE = 0x00010001 << Unit<P>::raised(1);
    times(out, [](int, f16x2(&a)[4]) { a[0] = a[2] = UPPER_ONE, a[1] = a[3] = LOWER_ONE; });
  }

 private:
  template <class Codes>
  INLINE void times(float (&out)[4], Codes codes) const {
    out[0] = out[1] = out[2] = out[3] = 0.0f;
    UNROLL for (int step = 0; step < 4; step++) {
      f16x2 a[4];
      codes(step, a);
      add_step(out, a, step);
    }
  }
};

// With HALF_NORMS_AT, each unit of 64 columns is half a head that was normed alone, and the head's norm is finished
// here. That many elements after a unit lie two floats: its mean square and the other half's. Each of the four lanes
// that share COUNT units works on one of them.
template <int COUNT>
class HalfNorms {
#ifdef HALF_NORMS_AT
  static_assert(COUNT <= 4, "a lane for each unit");
  static_assert(ROW_LIMIT <= 8, "the widest input leaves norms unfinished");
  float2 squares;

 public:
  template <class GroupAt>
  INLINE void load(GroupAt group_at) {
    const int t = lane_index() % 4;
    squares = __ldcg((const float2*)((const f16*)(group_at(min(t, COUNT - 1)) - t) + HALF_NORMS_AT));
  }

  INLINE void finish(Fragments (&units)[COUNT]) const {
    const float own = squares.x * rsqrtf(squares.x) * rsqrtf((squares.x + squares.y) * 0.5f);
    const f16x2 factor = to_f16x2(own, own);
    UNROLL for (int i = 0; i < COUNT; i++) units[i].scale(COUNT == 1 ? factor : __shfl_sync(ALL_LANES, factor, (lane_index() & ~3) + i));
  }
#else
 public:
  template <class GroupAt>
  INLINE void load(GroupAt) {}
  INLINE void finish(Fragments (&)[COUNT]) const {}
#endif
};

template <int BITS>
INLINE float add_group(float y, f16x2 affine, float dot, float input_sum, float sum_unit = 1.0f) {
  return BITS == 16 ? y + dot : fmaf(first_of(affine), dot, fmaf(second_of(affine) * sum_unit, input_sum, y));
}

// A lane's place in the input. Making one loads nothing, so a kernel does it before its input is ready.
template <class T>
class InputPlace {
  const uint4* first;
  int groups;

 public:
  InputPlace() = default;

  INLINE InputPlace(const f16* x, int part, int row) : groups(T::groups_of(part)) {
    first = (const uint4*)(x + (row * T::GROUPS + part * T::WARP_GROUPS) * GROUP_COLUMNS) + lane_index() % 4;
  }

  INLINE const uint4* group(int index) const { return first + min(index, groups - 1) * (GROUP_COLUMNS / 8); }
};

// Four or eight tokens: each column of the mma is one of them. Four have two columns each, for an even group and an
// odd one, which halves the registers and the work of applying scales. With several scales in a row of a unit, it is
// less work to form the weights.
template <class T, int ROWS>
class WarpInput {
  using P = typename T::Packing;
  static constexpr bool FORMED = P::UNIT_GROUPS > 1;
  static constexpr int SIDE_BY_SIDE = 8 / ROWS, HELD = ceil_div(T::HELD, SIDE_BY_SIDE);

  InputPlace<T> own_place;
  Fragments held[HELD];
  HalfNorms<HELD> norms;
  float sums[HELD][4];

 public:
  // y[i] is for tile row g + 8 * (i % 2) of token `row_of(i)`, in units of `unit(i % 2)`.
  static constexpr int OUTPUTS = ROWS / 2;
  static INLINE bool has_outputs() { return true; }
  static INLINE int row_of(int i) { return lane_index() % 4 * (ROWS / 4) + i / 2; }
  static INLINE constexpr float unit(int half) { return FORMED ? 1.0f : Unit<P>::code_unit(half); }

  // Token n is row `row_at(n)` of `x`.
  template <class RowAt>
  INLINE void place(const f16* x, int part, RowAt row_at) {
    own_place = InputPlace<T>(x, part, row_at(lane_index() / 4 / SIDE_BY_SIDE));
  }

  INLINE void load(int round) {
    const auto group = [&](int i) { return own_place.group(round * T::HELD + i * SIDE_BY_SIDE + lane_index() / 4 % SIDE_BY_SIDE); };
    norms.load(group);
    UNROLL for (int i = 0; i < HELD; i++) held[i].load(group(i));
  }

  INLINE void add_up() {
    norms.finish(held);
    if constexpr (!FORMED && T::BITS < 16) {
      UNROLL for (int i = 0; i < HELD; i++) held[i].template sums<P>(sums[i]);
    }
  }

  // y = the first `count` of a slice's units times their inputs.
  INLINE void apply(const u8* units, int count, float (&y)[OUTPUTS]) const {
    UNROLL for (int j = 0; j < OUTPUTS; j++) y[j] = 0.0f;
    if constexpr (FORMED) add_formed(units, count, y);
    else add_scaled(units, count, y);
  }

 private:
  INLINE void add_formed(const u8* units, int count, float (&y)[OUTPUTS]) const {
    float products[2][4] = {};  // of even and odd units
    UNROLL for (int i = 0; i < T::HELD; i++) {
      if (i >= count) break;
      Unit<P> weights;
      weights.load(units, i);
      UNROLL for (int step = 0; step < 4; step++) {
        f16x2 a[4];
        weights.weights(step, a);
        held[i / SIDE_BY_SIDE].add_step(products[i % 2], a, step);
      }
    }
    UNROLL for (int j = 0; j < OUTPUTS; j++) {
      UNROLL for (int i = 0; i < 2; i++) y[j] += products[i][j % 2 * 2 + i % SIDE_BY_SIDE + j / 2];
    }
  }

  INLINE void add_scaled(const u8* units, int count, float (&y)[OUTPUTS]) const {
    UNROLL for (int i = 0; i < T::HELD; i++) {
      if (i >= count) break;
      Unit<P> weights;
      weights.load(units, i);
      float dots[4];
      held[i / SIDE_BY_SIDE].dots(weights, dots);
      UNROLL for (int j = 0; j < OUTPUTS; j++) {
        const int half = j % 2, column = i % SIDE_BY_SIDE + j / 2;
        y[j] = add_group<T::BITS>(y[j], weights.affines.pair(half, 0), dots[2 * half + column],
                                  sums[i / SIDE_BY_SIDE][column], unit(half) / unit(0));
      }
    }
  }
};

// Four sets of eight tokens. They share the work of forming each weight, which is then less than that of scaling dots.
template <class T>
class WarpInput<T, 32> {
  static constexpr int SETS = 4;
  InputPlace<T> places[SETS];
  Fragments held[SETS][T::HELD];

 public:
  static constexpr int OUTPUTS = 4 * SETS;
  static INLINE bool has_outputs() { return true; }
  static INLINE int row_of(int i) { return i / 4 * 8 + lane_index() % 4 * 2 + i / 2 % 2; }
  static INLINE constexpr float unit(int) { return 1.0f; }

  template <class RowAt>
  INLINE void place(const f16* x, int part, RowAt row_at) {
    UNROLL for (int set = 0; set < SETS; set++) places[set] = InputPlace<T>(x, part, row_at(8 * set + lane_index() / 4));
  }

  INLINE void load(int round) {
    UNROLL for (int i = 0; i < SETS * T::HELD; i++) held[i % SETS][i / SETS].load(places[i % SETS].group(round * T::HELD + i / SETS));
  }

  INLINE void add_up() {}

  INLINE void apply(const u8* units, int count, float (&y)[OUTPUTS]) const {
    float products[SETS][4] = {};
    UNROLL for (int i = 0; i < T::HELD; i++) {
      if (i >= count) break;
      Unit<typename T::Packing> weights;
      weights.load(units, i);
      UNROLL for (int step = 0; step < 4; step++) {
        f16x2 a[4];
        weights.weights(step, a);
        UNROLL for (int set = 0; set < SETS; set++) held[set][i].add_step(products[set], a, step);
      }
    }
    UNROLL for (int j = 0; j < OUTPUTS; j++) y[j] = products[j / 4][j % 2 * 2 + j / 2 % 2];
  }
};

// One token: each column of the mma is one of its groups, with zeros for the rest of that group's unit. That takes an
// eighth of the registers, and a lane applies the scales of only its own two groups. A unit's dots are right in its
// groups' columns, and the other columns are dropped. A slice of more than eight groups takes several sets of columns.
template <class T>
class WarpInput<T, 1> {
  using P = typename T::Packing;
  static constexpr int GROUPS = P::UNIT_GROUPS, SET_UNITS = 8 / GROUPS, SETS = ceil_div(T::HELD, SET_UNITS);

  InputPlace<T> own_place;
  const uint4* first_round;
  Fragments held[SETS];
  HalfNorms<SETS> norms;
  float sums[SETS][4];

 public:
  static constexpr int OUTPUTS = 2;
  static INLINE bool has_outputs() { return lane_index() % 4 == 0; }
  static INLINE int row_of(int) { return 0; }
  static INLINE constexpr float unit(int half) { return Unit<P>::code_unit(half); }

  template <class RowAt>
  INLINE void place(const f16* x, int part, RowAt row_at) {
    own_place = InputPlace<T>(x, part, row_at(0)), first_round = pinned(own_place.group(lane_index() / 4 / GROUPS));
  }

  INLINE void load(int round) {
    const auto group = [&](int set) {
      return round == 0 && set == 0 ? first_round : own_place.group(round * T::HELD + set * SET_UNITS + lane_index() / 4 / GROUPS);
    };
    norms.load(group);
    UNROLL for (int set = 0; set < SETS; set++) held[set].load(group(set));
  }

  INLINE void add_up() {
    norms.finish(held);
    UNROLL for (int set = 0; set < SETS && T::BITS < 16; set++) {
      held[set].template keep_only<P>(lane_index() / 4 % GROUPS);
      held[set].template sums<P>(sums[set]);
    }
  }

  INLINE void apply(const u8* units, int count, float (&y)[OUTPUTS]) const {
    y[0] = y[1] = 0.0f;
    UNROLL for (int set = 0; set < SETS; set++) add_set(set, units, min(count, T::HELD), y);
    constexpr int COLUMNS = T::HELD * GROUPS;
    UNROLL for (int half = 0; half < 2; half++) y[half] = warp_sum<(COLUMNS > 4 ? 4 : ceil_div(COLUMNS, 2))>(y[half]);
  }

 private:
  INLINE void add_set(int set, const u8* units, int count, float (&y)[OUTPUTS]) const {
    const int t = lane_index() % 4, first = set * SET_UNITS;
    Affines<P> own[2];
    UNROLL for (int j = 0; j < 2; j++) own[j].load(units, min(first + (2 * t + j) / GROUPS, T::HELD - 1), lane_index() / 4);
    float kept[4] = {};
    UNROLL for (int i = 0; i < least(SET_UNITS, T::HELD - first); i++) {
      Unit<P> weights;
      weights.load(units, first + i);
      float dots[4];
      held[set].dots(weights, dots);
      UNROLL for (int j = 0; j < 2; j++) {
        if (GROUPS == 1 && j != i % 2) continue;
        if (i * GROUPS < 2 || (2 * t + j) / GROUPS == i) kept[j] = dots[j], kept[2 + j] = dots[2 + j];
      }
    }
    UNROLL for (int half = 0; half < 2; half++) {
      UNROLL for (int j = 0; j < 2; j++) {
        const f16x2 pair = GROUPS > 2 && t % 2 ? own[j].pair(half, (2 + j) % GROUPS) : own[j].pair(half, j % GROUPS);
        const int at = 2 * half + j;
        if (first + (2 * t + j) / GROUPS < count) y[half] = add_group<T::BITS>(y[half], pair, kept[at], sums[set][at]);
      }
    }
  }
};

// The first `rows` rows of `x`.
template <class T, int ROWS>
INLINE WarpInput<T, ROWS> input_rows(const f16* x, int part, int rows) {
  WarpInput<T, ROWS> input;
  input.place(x, part, [&](int token) { return min(token, rows - 1); });
  return input;
}
