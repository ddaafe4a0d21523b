// From logits to tokens and log-probabilities. Reference: `Sampler`.
//
//   logits, adjusted  [row][STRIDE]
//   maxima            [row][TILES], the largest adjusted logit of each tile
//
// `adjust` reads all logits on many blocks. The maxima then tell the one block of `pick` which few tiles matter.
// Sums of probabilities are integers, so no result depends on the order in which threads arrive.
#include "common.cuh"

constexpr int MAX_ROWS = 8, MAX_TOP = 20, WARPS = THREADS / 32;
constexpr int TILES = ceil_div(VOCABULARY, TILE), LANE_LOGITS = TILE / 32;
constexpr u32 NO_TOKEN = 0xffffffff;
constexpr float LARGEST = 3.4028234e38f;
static_assert(TILES <= THREADS, "`pick` has a thread for each tile");

struct Outcome {
  u32 token;  // NO_TOKEN if no logit was finite
  float logprob;
  u32 top_tokens[MAX_TOP];
  float top_logprobs[MAX_TOP];
};

// One row's settings; see `Sampling` and `Run`.
struct Draw {
  u64 seed;
  const u32* mask;      // null allows all
  const uint2* seen;    // (token, count)
  const uint2* bias;    // (token, the bits of a float)
  const int* unlisted;  // null, or a token that was generated once more than `seen` says
  u32* sampled;         // null, or the slot's place for its token
  Outcome* outcome;     // in host memory
  u32 position, token_limit, mask_words, seen_count, bias_count, top_k;
  u32 scored;        // the token to report, or NO_TOKEN to sample one
  int top_logprobs;  // negative for no log-probabilities
  float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
};

struct Draws {
  Draw rows[MAX_ROWS];
};

INLINE float minus_infinity() { return __uint_as_float(0xff800000); }

// Combines one value from each thread, and gives all of them the result.
template <class Combine>
INLINE u64 across_block(u64 value, Combine combine) {
  static_assert(WARPS == 32, "one warp's lanes hold all warps' results");
  __shared__ u64 warps[WARPS];
  UNROLL for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  __syncthreads();
  if (lane_index() == 0) warps[warp_index()] = value;
  __syncthreads();
  value = warps[lane_index()];
  UNROLL for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

INLINE u64 block_max(u64 value) { return across_block(value, [](u64 a, u64 b) { return a > b ? a : b; }); }
INLINE u64 block_sum(u64 value) { return across_block(value, [](u64 a, u64 b) { return a + b; }); }

// Sorts by value, and among equals puts the lower token first.
INLINE u64 ranking(float value, u32 token) { return (u64)ordered(value + 0.0f) << 32 | ~token; }
INLINE float value_of(u64 ranking) { return from_ordered(ranking >> 32); }
INLINE u32 token_of(u64 ranking) { return ~(u32)ranking; }

// exp(x) for x <= 0, in units of 2^-40.
INLINE u64 mass(float x) { return (u64)(fast_exp(x) * 0x1p40f); }

INLINE u64 mix(u64 value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

INLINE float gumbel_noise(const Draw& draw, u32 token) {
  const u64 bits = mix(mix(draw.seed) ^ ((u64)draw.position << 32 | token));
  return -logf(-logf(((u32)(bits >> 41) + 0.5f) * 0x1p-23f));
}

// Applies the mask, the penalties and the bias.
//
//   launch  grid (VOCABULARY / SPAN, rows)
KERNEL __launch_bounds__(THREADS) adjust(const __grid_constant__ Draws draws, const float* logits, float* adjusted, float* maxima) {
  constexpr int EACH = SPAN / THREADS;
  __shared__ float values[SPAN];
  const int row = blockIdx.y;
  const u32 first = blockIdx.x * SPAN;
  const Draw& draw = draws.rows[row];
  release_next_kernel();
  await_previous_kernel();
  UNROLL for (int i = 0; i < EACH; i++) {
    const u32 at = i * THREADS + threadIdx.x, token = first + at;
    const float logit = token < min(draw.token_limit, (u32)VOCABULARY) ? __ldcg(logits + row * STRIDE + token) : minus_infinity();
    const bool allowed = !draw.mask || (token / 32 < draw.mask_words && draw.mask[token / 32] >> token % 32 & 1);
    values[at] = allowed && fabsf(logit) <= LARGEST ? logit : minus_infinity();
  }
  __syncthreads();

  const auto penalise = [&](u32 token, u32 count) {
    if (token - first >= SPAN || values[token - first] < -LARGEST) return;
    const float logit = values[token - first];
    float value = logit > 0.0f ? logit / draw.repetition_penalty : logit * draw.repetition_penalty;
    if (count > 0) value = value - draw.presence_penalty - __fmul_rn(draw.frequency_penalty, (float)count);
    values[token - first] = fminf(value, LARGEST);
  };
  const u32 unlisted = draw.unlisted ? *draw.unlisted : NO_TOKEN;
  bool listed = false;
  for (u32 i = threadIdx.x; i < draw.seen_count; i += THREADS) {
    const uint2 seen = draw.seen[i];
    listed |= seen.x == unlisted;
    penalise(seen.x, seen.y + (seen.x == unlisted));
  }
  if (!__syncthreads_or(listed) && threadIdx.x == 0) penalise(unlisted, 1);
  __syncthreads();
  for (u32 i = threadIdx.x; i < draw.bias_count; i += THREADS) {
    const uint2 bias = draw.bias[i];
    if (bias.x - first < SPAN) values[bias.x - first] = fminf(values[bias.x - first] + __uint_as_float(bias.y), LARGEST);
  }
  __syncthreads();

  const int tile = first / TILE + warp_index();
  if (warp_index() >= SPAN / TILE || tile >= TILES) return;
  float largest = minus_infinity();
  UNROLL for (int i = 0; i < LANE_LOGITS; i++) {
    const int at = warp_index() * TILE + 32 * i + lane_index();
    adjusted[(u64)row * TILES * TILE + first + at] = values[at];
    largest = fmaxf(largest, values[at]);
  }
  largest = warp_max(largest);
  if (lane_index() == 0) maxima[row * TILES + tile] = largest;
}

// The tokens whose logits reach a floor: one in each thread if they are few, or else read again for each visit.
class Candidates {
  const float* logits;
  const int* tiles;
  int tile_count, count;
  float floor;
  u64 own;

  template <class Visit>
  INLINE void scan(Visit visit) const {
    for (int index = warp_index(); index < tile_count; index += WARPS) {
      const u32 first = tiles[index] * TILE + lane_index();
      float values[LANE_LOGITS];
      UNROLL for (int i = 0; i < LANE_LOGITS; i++) values[i] = __ldcg(logits + first + 32 * i);
      UNROLL for (int i = 0; i < LANE_LOGITS; i++) {
        if (values[i] >= floor) visit(values[i], first + 32 * i);
      }
    }
  }

 public:
  INLINE Candidates(const float* logits, float tile_maximum, float floor) : logits(logits), floor(floor) {
    __shared__ int live[THREADS], counts[2];
    __shared__ u64 found[THREADS];
    if (threadIdx.x < 2) counts[threadIdx.x] = 0;
    __syncthreads();
    if (tile_maximum >= floor) live[atomicAdd(counts, 1)] = threadIdx.x;
    __syncthreads();
    tiles = live, tile_count = counts[0];
    bool room = true;
    scan([&](float value, u32 token) {
      const int index = room ? atomicAdd(counts + 1, 1) : THREADS;
      if ((room = index < THREADS)) found[index] = ranking(value, token);
    });
    __syncthreads();
    count = counts[1], own = threadIdx.x < count ? found[threadIdx.x] : 0;
  }

  INLINE bool few() const { return count <= THREADS; }

  template <class Visit>
  INLINE void each(Visit visit) const {
    if (!few()) scan(visit);
    else if (threadIdx.x < count) visit(value_of(own), token_of(own));
  }

  INLINE u32 count_from(u32 key) const {
    u32 reaching = 0;
    each([&](float value, u32) { reaching += ordered(value + 0.0f) >= key; });
    return few() ? __syncthreads_count(reaching) : (u32)block_sum(reaching);
  }
};

// A floor that keeps the `rank` largest values and their equals, given how many reach a key. It is found bit by
// bit, so with fewer than 32 BITS it may keep more.
template <int BITS, class CountFrom>
INLINE float floor_of_rank(u32 rank, CountFrom count_from) {
  u32 key = 0;
  for (int bit = 31; bit >= 32 - BITS; bit--) {
    const u32 trial = key | 1u << bit, count = count_from(trial);
    if (count >= rank) key = trial;
    if (count == rank) break;
  }
  return from_ordered(max(key, ordered(-LARGEST)));
}

// The kept token with the largest tempered logit plus noise.
INLINE u32 draw_token(const Draw& draw, const float* logits, float tile_maximum, float best) {
  // Less likely than e^-30, a token can neither win nor move the edge of top-p.
  constexpr float NEGLIGIBLE = 30.0f;
  const bool greedy = draw.temperature == 0.0f;
  float floor = greedy ? best : fmaxf(best - NEGLIGIBLE * draw.temperature, -LARGEST);
  const bool limited = !greedy && draw.top_k > 0;
  if (limited && draw.top_k <= TILES) {
    const u32 key = ordered(tile_maximum + 0.0f);
    floor = fmaxf(floor, floor_of_rank<20>(draw.top_k, [&](u32 trial) { return (u32)__syncthreads_count(key >= trial); }));
  }
  const Candidates candidates(logits, tile_maximum, floor);
  if (limited) floor = fmaxf(floor, floor_of_rank<32>(draw.top_k, [&](u32 trial) { return candidates.count_from(trial); }));

  const auto tempered = [&](float value) { return (value - best) / draw.temperature; };
  const auto mass_from = [&](float lowest) {
    u64 sum = 0;
    candidates.each([&](float value, u32) { sum += value >= lowest ? mass(tempered(value)) : 0; });
    return block_sum(sum);
  };
  const bool nucleus = !greedy && draw.top_p < 1.0f;
  const float allowed_above = nucleus ? draw.top_p * mass_from(floor) : 0.0f;
  if (!greedy) floor = fmaxf(floor, best + draw.temperature * logf(draw.min_p));
  // A winner outside the nucleus rules out every token below it too, so few rounds are needed and no sort.
  while (true) {
    u64 record = 0;
    candidates.each([&](float value, u32 token) {
      if (value >= floor) record = max(record, ranking(greedy ? 0.0f : tempered(value) + gumbel_noise(draw, token), token));
    });
    const u32 winner = token_of(block_max(record));
    if (!nucleus) return winner;
    const float value = __ldcg(logits + winner);
    floor = from_ordered(ordered(value + 0.0f) + 1);
    if (value == best || mass_from(floor) < allowed_above) return winner;
  }
}

//   launch  grid (rows)
KERNEL __launch_bounds__(THREADS, 1) pick(const __grid_constant__ Draws draws, const float* adjusted, const float* maxima, u32* tokens) {
  const int row = blockIdx.x;
  const Draw& draw = draws.rows[row];
  await_previous_kernel();
  u32 token = draw.scored;
  if (token == NO_TOKEN) {
    const float tile_maximum = threadIdx.x < TILES ? __ldcg(maxima + row * TILES + threadIdx.x) : minus_infinity();
    const float best = value_of(block_max(ranking(tile_maximum, 0)));
    if (best >= -LARGEST) token = draw_token(draw, adjusted + (u64)row * TILES * TILE, tile_maximum, best);
  }
  if (threadIdx.x > 0) return;
  tokens[row] = token, draw.outcome->token = token;
  // A step that was launched ahead must still find a row of the embedding.
  if (draw.sampled) *draw.sampled = token == NO_TOKEN ? 0 : token;
}

// The log-probabilities of the raw logits. A thread has every THREADS-th logit.
//
//   launch  grid (rows)
KERNEL __launch_bounds__(THREADS) score(const __grid_constant__ Draws draws, const float* all_logits, const u32* tokens) {
  static_assert(ceil_div(VOCABULARY, THREADS) <= THREADS, "the block can read one thread's logits at once");
  const Draw& draw = draws.rows[blockIdx.x];
  const float* logits = all_logits + blockIdx.x * STRIDE;
  if (draw.top_logprobs < 0 || tokens[blockIdx.x] == NO_TOKEN) return;
  u64 own_best = 0, own_mass = 0;
  for (u32 token = threadIdx.x; token < VOCABULARY; token += THREADS) own_best = max(own_best, ranking(logits[token], token));
  const float best = value_of(block_max(own_best));
  for (u32 token = threadIdx.x; token < VOCABULARY; token += THREADS) own_mass += mass(logits[token] - best);
  const float log_total = logf(block_sum(own_mass) * 0x1p-40f);
  if (threadIdx.x == 0) {
    draw.outcome->logprob = logits[tokens[blockIdx.x]] - best - log_total;
    if (!(fabsf(best) <= LARGEST)) draw.outcome->token = NO_TOKEN;
  }
  for (int rank = 0; rank < draw.top_logprobs; rank++) {
    const u64 winner = block_max(own_best);
    const u32 owner = token_of(winner) % THREADS, token = threadIdx.x * THREADS + owner;
    const u64 rival = token < VOCABULARY ? ranking(logits[token], token) : 0;
    const u64 next = block_max(rival < winner ? rival : 0);
    if (threadIdx.x != owner) continue;
    own_best = next;
    draw.outcome->top_tokens[rank] = token_of(winner);
    draw.outcome->top_logprobs[rank] = value_of(winner) - best - log_total;
  }
}
