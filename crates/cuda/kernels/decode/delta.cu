// Gated DeltaNet for a few tokens of each sequence. Reference: `delta_rule`.
//
//   projected  [row][STRIDE]: q, k, v, the gate, a, b
//   out        [row][VALUE_HEADS * 128] f16
//   launch     grid (VALUE_HEADS * PARTS, rows), of which only a run's first row works; or one row for a lone RUN
//
// The state recalls for all tokens at once, and what each adds for the later ones follows from the overlaps of their
// keys. A block with a whole head finishes the output's norm. One with half a head norms that half alone, and leaves
// the rest to the next product: see `HalfNorms` in `input.cuh`.
#include "decode/delta_state.cuh"

constexpr int TAPS = 4;
constexpr int CHANNELS = (2 * KEY_HEADS + VALUE_HEADS) * DIM;
constexpr int TOKEN_WARPS = THREADS / 32 - STATE_WARPS, LANE_VALUES = VALUES / 32;
// RUN is the length of a step's only run, or 0. Knowing it lets the tokens' work interleave, with no branches.
constexpr int TOGETHER = RUN ? RUN : 1;
// Finishing a half's norm multiplies it by up to sqrt(2), which must not overflow an f16.
constexpr float HALF_LIMIT = 46000.0f;
static_assert(RUN || PARTS == 1, "only a lone run leaves room for the halves' norms");

struct Parameters {
  const float4* convolution;
  const float* decay_rate;
  const float* decay_bias;
  Norm output_norm;
};

// One channel of the causal convolution.
struct alignas(16) Channel {
  float4 taps;
  float past[TAPS - 1];

  INLINE void load(const Parameters& parameters, const float* ring, int channel, int position) {
    taps = parameters.convolution[channel];
    UNROLL for (int i = 0; i < TAPS - 1; i++) {
      const int at = position - (TAPS - 1) + i;
      past[i] = at < 0 ? 0.0f : __ldcg(ring + at % RING_POSITIONS * CHANNELS + channel);
    }
  }

  INLINE float next(float u) {
    const float sum = taps.x * past[0] + taps.y * past[1] + taps.z * past[2] + taps.w * u;
    past[0] = past[1], past[1] = past[2], past[2] = u;
    return silu(sum);
  }
};

// A lane's share of a block's values.
struct alignas(4 * LANE_VALUES) Values {
  float at[LANE_VALUES];

  template <class Each>
  static INLINE Values of(Each each) {
    Values values;
    UNROLL for (int i = 0; i < LANE_VALUES; i++) values.at[i] = each(i);
    return values;
  }

  static INLINE Values from(const float* all) { return ((const Values*)all)[lane_index()]; }
};

INLINE Values mix(float a, const Values& x, float b, const Values& y) {
  return Values::of([&](int i) { return fmaf(a, x.at[i], b * y.at[i]); });
}

// What the warps tell each other of a token. Keys and queries are not yet of unit length.
struct alignas(16) Token {
  float qkv[2 * DIM + VALUES];  // after the convolution
  float recalled[2][VALUES];
  float2 overlaps[MAX_RUN];  // of its (query, key) with the key of each token up to it
  float q_scale, k_scale, decay, beta;

  INLINE float4 q() const { return ((const float4*)qkv)[lane_index()]; }
  INLINE float4 k() const { return ((const float4*)(qkv + DIM))[lane_index()]; }
  INLINE Values v() const { return Values::from(qkv + 2 * DIM); }
};

static_assert(MAX_RUN * (sizeof(Token) + TOKEN_WARPS * VALUES * sizeof(float)) <= SHARED_BYTES, "they take the place of the state");

INLINE bool writes_keys() { return blockIdx.x % (SHARING * PARTS) == 0; }

// The warps that hold the state. Their first threads also have a channel each.
INLINE void hold_state(Token* tokens, const Row& run, const Memory& memory, const Parameters& parameters,
                       const float* projected, u64* times) {
  constexpr int OWN_CHANNELS = 2 * DIM + VALUES, LOADED = RUN ? RUN : 4;
  __shared__ Channel channels[OWN_CHANNELS];  // here, to leave the registers to the state
  const int kind = threadIdx.x / DIM, dim = threadIdx.x % DIM;
  const int channel = kind * KEY_HEADS * DIM + (kind < 2 ? own_head() / SHARING * DIM : blockIdx.x * VALUES) + dim;
  const bool convolves = threadIdx.x < OWN_CHANNELS;
  State state;
  state.settle(memory, run.position, run.kept, [&] {
    if (convolves) channels[threadIdx.x].load(parameters, memory.ring, channel, run.position);
  });
  await_input(times);
  for (int first = 0; first < run.run_length && convolves; first += LOADED) {
    float u[LOADED];
    UNROLL for (int i = 0; i < LOADED; i++) u[i] = __ldcg(projected + min(first + i, run.run_length - 1) * STRIDE + channel);
    UNROLL for (int i = 0; i < LOADED; i++) {
      if (first + i >= run.run_length) break;
      tokens[first + i].qkv[threadIdx.x] = channels[threadIdx.x].next(u[i]);
      if (kind == 2 || writes_keys()) memory.ring[(run.position + first + i) % RING_POSITIONS * CHANNELS + channel] = u[i];
    }
  }
  sync_threads(1, THREADS);
  _Pragma("unroll 1") for (int first = 0; first < run.run_length; first += TOGETHER) {
    float sums[TOGETHER];
    UNROLL for (int i = 0; i < TOGETHER; i++) sums[i] = state.recall(tokens[first + i].q(), tokens[first + i].k());
    UNROLL for (int i = 0; i < TOGETHER; i++) State::keep_recalled(sums[i], tokens[first + i].recalled);
  }
  sync_threads(1, THREADS);
  // Only now, while the other warps finish, since storing it would hold up the wait for the input.
  if (run.position == 0 || run.kept > 0) state.store(memory);
}

// The lengths of a token's query and key, and their overlaps with the keys up to it.
INLINE void measure(Token* tokens, int token) {
  Token& own = tokens[token];
  const float4 q = own.q(), k = own.k();
  const float q_squares = warp_sum(dot(q, q));
  float k_squares = 0.0f;
  float2 kept = {};  // lane t has those with token t
  _Pragma("unroll TOGETHER") for (int t = 0; t < (RUN ? RUN : token + 1); t++) {
    const float2 overlaps = make_float2(warp_sum(dot(q, tokens[t].k())), warp_sum(dot(k, tokens[t].k())));
    if (t == token) k_squares = overlaps.y;
    if (t == lane_index()) kept = overlaps;
  }
  if (lane_index() < MAX_RUN) own.overlaps[lane_index()] = kept;
  if (lane_index() == 0) own.q_scale = rsqrtf((q_squares + UNIT_EPSILON) * DIM), own.k_scale = rsqrtf(k_squares + UNIT_EPSILON);
}

// Gives token `last` its e = beta (v - decay S k), and returns S q, with S as the tokens up to it leave it.
// `room[32 * token]` is this lane's own, for the e of each if they are too many for its registers.
INLINE Values solve(const Token* tokens, int last, Values* room, Values& e) {
  Values recalled = Values::from(tokens[last].recalled[0]), held[TOGETHER];
  const auto error = [&](int t) -> Values& { return RUN ? held[t] : room[32 * t]; };
  _Pragma("unroll TOGETHER") for (int t = 0; t < (RUN ? RUN : last + 1); t++) {
    const Token& own = tokens[t];
    Values expected = Values::from(own.recalled[1]);
    _Pragma("unroll TOGETHER") for (int j = 0; j < t; j++)
      expected = mix(tokens[j].decay, expected, tokens[j].k_scale * own.overlaps[j].y, error(j));
    const Values fresh = error(t) = mix(own.beta, own.v(), -own.beta * own.decay * own.k_scale, expected);
    const Values later = mix(own.decay, recalled, own.k_scale * tokens[last].overlaps[t].x, fresh);
    if (t == 0 || t <= last) e = fresh, recalled = later;
  }
  return recalled;
}

// Norms and gates what a token recalled.
INLINE void store_output(const Values& recalled, float q_scale, const Values& gate, float epsilon, f16* head) {
  const int lane = lane_index();
  float squares = 0.0f;
  UNROLL for (int i = 0; i < LANE_VALUES; i++) squares += recalled.at[i] * recalled.at[i];
  const float mean_square = warp_sum(squares) * (q_scale * q_scale / VALUES) + epsilon, scale = q_scale * rsqrtf(mean_square);
  const Values out = Values::of([&](int i) {
    const float value = recalled.at[i] * scale * gate.at[i];
    return PARTS == 1 ? value : fminf(fmaxf(value, -HALF_LIMIT), HALF_LIMIT);
  });
  UNROLL for (int i = 0; i < LANE_VALUES; i += 2)
    *(f16x2*)(head + fragment_order(own_part() * VALUES + lane * LANE_VALUES + i)) = to_f16x2(out.at[i], out.at[i + 1]);
  if (PARTS > 1 && lane < PARTS) ((float*)(head + HALF_NORMS_AT + lane * VALUES))[own_part() ^ lane] = mean_square;
}

// The warps that turn what the state recalls into outputs and log entries, a token each.
INLINE void finish_tokens(Token* tokens, const Row& run, const Memory& memory, const Parameters& parameters,
                          const float* projected, f16* out, u64* times) {
  const int head = own_head(), first_value = own_part() * VALUES, lane = lane_index(), first = warp_index() - STATE_WARPS;
  const float rate = parameters.decay_rate[head], bias = parameters.decay_bias[head];
  const Values norm = Values::from(parameters.output_norm.weight + first_value);
  const auto gates_of = [&](int token) { return projected + min(token, run.run_length - 1) * STRIDE + CHANNELS; };
  const auto load_gate = [&](int token) {
    return Values::of([&](int i) { return __ldcg(gates_of(token) + blockIdx.x * VALUES + lane * LANE_VALUES + i); });
  };
  const auto open_gate = [&](const Values& z) { return Values::of([&](int i) { return norm.at[i] * silu(z.at[i]); }); };
  sync_threads(1, THREADS);  // that of `settle`
  await_input(times);
  const Values z = load_gate(first);
  // Lane t has these of token t.
  const float a = __ldcg(gates_of(lane) + VALUE_HEADS * DIM + head), b = __ldcg(gates_of(lane) + VALUE_HEADS * (DIM + 1) + head);
  sync_threads(1, THREADS);
  // The last warp has no token unless the run has at least TOKEN_WARPS.
  if (first == TOKEN_WARPS - 1 && lane < run.run_length)
    tokens[lane].decay = expf(-rate * softplus(a + bias)), tokens[lane].beta = sigmoid(b);
  _Pragma("unroll 1") for (int token = first; token < run.run_length; token += TOKEN_WARPS) measure(tokens, token);
  Values gate = open_gate(z);
  sync_threads(1, THREADS);

  _Pragma("unroll 1") for (int token = first; token < run.run_length; token += TOKEN_WARPS) {
    if (token > first) gate = open_gate(load_gate(token));
    const Token& own = tokens[token];
    Values e;
    const Values recalled = solve(tokens, token, (Values*)(tokens + MAX_RUN) + first * MAX_RUN * 32 + lane, e);
    store_output(recalled, own.q_scale, gate, parameters.output_norm.epsilon, out + (token * VALUE_HEADS + head) * DIM);
    Log::Entry& entry = memory.log->entry(token);
    ((Values*)(entry.e + first_value))[lane] = e;
    if (lane < 2 / PARTS) entry.decay[own_part() + lane] = own.decay;
    if (writes_keys()) memory.log->key(run.position + token)[lane] = mix(own.k_scale, own.k(), 0.0f, float4{});
  }
}

KERNEL delta_rule(const Batch* batch, Memory slots, Parameters parameters, const float* projected, f16* out, u64* times) {
  Token* tokens = (Token*)dynamic_shared();
  const int row = RUN ? 0 : blockIdx.y;
  reach<STARTED>(times);
  Row run = batch->rows[row];
  if (RUN) run.run_length = RUN;
  else if (run.run_start != row) return;
  const Memory memory = slots.moved((u64)run.slot * SLOT_BYTES);
  if (warp_index() < STATE_WARPS)
    hold_state(tokens, run, memory, parameters, projected + row * STRIDE, times);
  else
    finish_tokens(tokens, run, memory, parameters, projected + row * STRIDE, out + row * VALUE_HEADS * DIM, times);
  reach<DONE>(times);
}

// Applies a slot's log in every layer, before the slot is copied or prefilled.
//
//   launch  grid (VALUE_HEADS, DeltaNet layers), with whole heads
KERNEL settle(Memory first_layer, int position, int kept) {
  State state;
  const Memory memory = first_layer.moved((u64)blockIdx.y * BLOCK_BYTES);
  if (warp_index() < STATE_WARPS) state.settle(memory, position, kept, [] {}), state.store(memory);
  else sync_threads(1, THREADS);
}
