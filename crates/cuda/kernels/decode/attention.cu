// Attention for a few tokens, in two kernels. Reference: `attention`.
//
//   projected  [row][STRIDE]: the queries (each followed by its gate if GATED), the keys, the values
//   keys       [page][KV_HEADS][64][DIM] f16, and values likewise
//   partial    [row][HEADS][split][DIM], and `totals` the same with (largest score, sum of weights) for DIM
//
// `attend` splits the cached keys over all processors. It reads only what earlier steps stored, so it can fetch them
// before its input is ready. `merge` adds the splits and the step's own tokens, and stores their keys and values.
#include "decode/step.cuh"

constexpr int PAGE_TOKENS = 64, GROUP = HEADS / KV_HEADS, LANE_DIMS = DIM / 32, WARPS = THREADS / 32;
constexpr int QUERY_STRIDE = DIM * (1 + GATED);
constexpr float SCALE = SCORE_SCALE * LOG2_E;

struct Block {
  const Batch* batch;
  const u32* page_tables;
  f16* keys;
  f16* values;
  const u64* turns;
  Norm query_norm, key_norm;
  const float* projected;
  float* partial;
  float2* totals;
  int table_pages;
};

INLINE u64 cache_offset(u32 page, int kv_head, int position) {
  return (((u64)page * KV_HEADS + kv_head) * PAGE_TOKENS + position % PAGE_TOKENS) * DIM;
}

// The norm and RoPE of a query or key head at one position. A lane has dims lane + 32 i.
class HeadEncoder {
  static constexpr int ROTATED = ceil_div(2 * PAIRS, 32);
  float own[LANE_DIMS], other[ROTATED + 1], epsilon;

  static INLINE int partner(int dim) { return dim < PAIRS ? dim + PAIRS : dim < 2 * PAIRS ? dim - PAIRS : dim; }

 public:
  struct Raw {
    float own[LANE_DIMS], other[ROTATED + 1];

    INLINE void load(const float* head) {
      UNROLL for (int i = 0; i < LANE_DIMS; i++) own[i] = __ldcg(head + 32 * i + lane_index());
      UNROLL for (int i = 0; i < ROTATED; i++) other[i] = __ldcg(head + partner(32 * i + lane_index()));
    }
  };

  INLINE HeadEncoder(const Norm& norm, const u64* turns, int position) : epsilon(norm.epsilon) {
    UNROLL for (int i = 0; i < LANE_DIMS; i++) own[i] = NORMED ? norm.weight[32 * i + lane_index()] : 1.0f;
    UNROLL for (int i = 0; i < ROTATED; i++) {
      const int dim = 32 * i + lane_index();
      const float2 turn = dim < 2 * PAIRS ? rotation(turns[min(dim, partner(dim))], position) : make_float2(1, 0);
      own[i] *= turn.x;
      other[i] = (dim < PAIRS ? -turn.y : turn.y) * (NORMED ? norm.weight[partner(dim)] : 1.0f);
    }
  }

  INLINE void encode(const Raw& raw, float (&out)[LANE_DIMS]) const {
    float squares = 0.0f;
    UNROLL for (int i = 0; i < LANE_DIMS; i++) squares += raw.own[i] * raw.own[i];
    const float inverse_rms = NORMED ? rsqrtf(warp_sum(squares) * (1.0f / DIM) + epsilon) : 1.0f;
    UNROLL for (int i = 0; i < LANE_DIMS; i++) out[i] = raw.own[i] * own[i];
    UNROLL for (int i = 0; i < ROTATED; i++) out[i] += raw.other[i] * other[i];
    UNROLL for (int i = 0; i < LANE_DIMS; i++) out[i] *= inverse_rms;
  }
};

#if defined(ATTEND)
#include "decode/attend.cuh"
#elif defined(MERGE)
#include "decode/merge.cuh"
#endif
