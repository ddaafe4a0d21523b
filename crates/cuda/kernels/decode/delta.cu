// Gated DeltaNet for a few tokens of each sequence. Reference: `delta_rule`.
//
//   projected  [row][STRIDE]: q, k, v, the gate, a, b
//   out        [row][VALUE_HEADS * 128] f16
//   launch     grid (VALUE_HEADS, rows); only a run's first row works
//
// A run leaves the state as it found it and logs each token's (k, e, decay). The next run applies the entries that
// it keeps, so rejected drafts cost nothing, and all traffic on the state is done before the input is ready. A block
// has a whole head, so it can finish the output's norm.
#include "decode/ring.cuh"
#include "decode/step.cuh"

constexpr int DIM = 128, TAPS = 4;
constexpr int CHANNELS = (2 * KEY_HEADS + VALUE_HEADS) * DIM;
constexpr int STATE_WARPS = 16, WARP_VALUES = DIM / STATE_WARPS;
static_assert(THREADS == 32 * (STATE_WARPS + 1), "one more warp finishes each token");

struct LogEntry {
  float4 k[DIM / 4];
  float e[DIM];
  float decay, padding[LOG_FLOATS - 2 * DIM - 1];
};

// One block's part of slot 0.
struct Memory {
  float4* state;
  float* ring;
  LogEntry* log;

  INLINE Memory moved(u64 bytes) const {
    return {(float4*)((u8*)state + bytes), (float*)((u8*)ring + bytes), (LogEntry*)((u8*)log + bytes)};
  }
};

struct Parameters {
  const float4* convolution;
  const float* decay_rate;
  const float* decay_bias;
  Norm output_norm;
};

INLINE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

using StateRing = Ring<1, WARP_VALUES * DIM * sizeof(float)>;
static_assert(STATE_WARPS * StateRing::BYTES <= SHARED_BYTES, "see delta.rs");

// Four keys of WARP_VALUES rows of a head's state.
struct State {
  float4 s[WARP_VALUES];

  // Loads the state and applies `kept` logged tokens, or clears it. Either way memory then holds the same.
  INLINE void settle(const Memory& memory, int head, int kept, bool fresh) {
    float4* rows = memory.state + (head * DIM + warp_index() * WARP_VALUES) * (DIM / 4);
    const StateRing ring(dynamic_shared() + warp_index() * StateRing::BYTES);
    ring.open();
    ring.fetch(0, (const u8*)rows, sizeof(s) * 32);
    const float4* loaded = (const float4*)ring.await(0) + lane_index();
    UNROLL for (int i = 0; i < WARP_VALUES; i++) s[i] = fresh ? make_float4(0, 0, 0, 0) : loaded[i * (DIM / 4)];
    for (int token = 0; token < kept; token++) apply(memory.log[head * MAX_ROWS + token]);
    if (fresh || kept > 0) {
      UNROLL for (int i = 0; i < WARP_VALUES; i++) __stcs(rows + i * (DIM / 4) + lane_index(), s[i]);
    }
  }

  // S = decay S + e k^T
  INLINE void apply(const LogEntry& entry) {
    const float4 k = entry.k[lane_index()];
    const float decay = entry.decay;
    UNROLL for (int i = 0; i < WARP_VALUES; i++) {
      const float e = entry.e[warp_index() * WARP_VALUES + i];
      s[i] = make_float4(fmaf(decay, s[i].x, e * k.x), fmaf(decay, s[i].y, e * k.y), fmaf(decay, s[i].z, e * k.z),
                         fmaf(decay, s[i].w, e * k.w));
    }
  }

  // recalled[0] = S q and recalled[1] = S k. Each shuffle halves the sums that a lane still holds.
  INLINE void recall(float4 q, float4 k, float (&recalled)[2][DIM]) const {
    float sums[2 * WARP_VALUES];
    UNROLL for (int i = 0; i < WARP_VALUES; i++) sums[i] = dot(s[i], q), sums[WARP_VALUES + i] = dot(s[i], k);
    UNROLL for (int left = WARP_VALUES; left > 0; left /= 2) {
      const bool upper = lane_index() & 2 * left;
      UNROLL for (int i = 0; i < WARP_VALUES; i++) {
        if (i >= left) break;
        const float other = __shfl_xor_sync(ALL_LANES, upper ? sums[i] : sums[left + i], 2 * left);
        sums[i] = (upper ? sums[left + i] : sums[i]) + other;
      }
    }
    const float sum = warp_sum<2>(sums[0]);
    if (lane_index() % 2 == 0) recalled[lane_index() / 16][warp_index() * WARP_VALUES + lane_index() / 2 % 8] = sum;
  }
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

struct alignas(16) Exchange {
  Channel channels[3][DIM];  // here, to leave the registers to the state
  float qkv[3][DIM];  // after the convolution
  float recalled[2][DIM];
  LogEntry entry;
};

// The warps that hold the state. The first 3 * DIM threads also have a channel each.
INLINE void hold_state(Exchange& shared, const Row& run, const Memory& memory, const Parameters& parameters,
                       const float* projected, u64* times) {
  constexpr int SHARING = VALUE_HEADS / KEY_HEADS;
  const int head = blockIdx.x, kind = threadIdx.x / DIM, dim = threadIdx.x % DIM;
  const int channel = (kind * KEY_HEADS + (kind < 2 ? head / SHARING : head)) * DIM + dim;
  Channel& convolution = shared.channels[min(kind, 2)][dim];
  if (kind < 3) convolution.load(parameters, memory.ring, channel, run.position);
  State state;
  state.settle(memory, head, run.kept, run.position == 0);
  await_input(times);
  for (int token = 0; token < run.run_length; token++) {
    if (kind < 3) {
      const float u = __ldcg(projected + token * STRIDE + channel);
      shared.qkv[kind][dim] = convolution.next(u);
      if (kind == 2 || head % SHARING == 0) memory.ring[(run.position + token) % RING_POSITIONS * CHANNELS + channel] = u;
    }
    sync_threads(1, THREADS);
    if (token > 0) state.apply(shared.entry);
    state.recall(((float4*)shared.qkv[0])[lane_index()], ((float4*)shared.qkv[1])[lane_index()], shared.recalled);
    sync_threads(1, THREADS);
  }
}

// The warp that turns what the state recalls into a token's output and log entry. A lane has four dims.
INLINE void finish_tokens(Exchange& shared, const Row& run, const Memory& memory, const Parameters& parameters,
                          const float* projected, f16* out, u64* times) {
  const int head = blockIdx.x, lane = lane_index();
  const float rate = parameters.decay_rate[head], bias = parameters.decay_bias[head];
  const float4 norm = ((const float4*)parameters.output_norm.weight)[lane];
  await_input(times);
  for (int token = 0; token < run.run_length; token++) {
    const float* gates = projected + token * STRIDE + CHANNELS;
    const float4 z = __ldcg((const float4*)(gates + head * DIM) + lane);
    const float a = __ldcg(gates + VALUE_HEADS * DIM + head), b = __ldcg(gates + VALUE_HEADS * (DIM + 1) + head);
    sync_threads(1, THREADS);
    const float4 q = ((float4*)shared.qkv[0])[lane], k = ((float4*)shared.qkv[1])[lane], v = ((float4*)shared.qkv[2])[lane];
    const float q_scale = rsqrtf((warp_sum(dot(q, q)) + UNIT_EPSILON) * DIM);
    const float k_scale = rsqrtf(warp_sum(dot(k, k)) + UNIT_EPSILON);
    const float overlap = warp_sum(dot(q, k)) * q_scale * k_scale;
    const float decay = expf(-rate * softplus(a + bias)), beta = sigmoid(b);
    const float gate[4] = {norm.x * silu(z.x), norm.y * silu(z.y), norm.z * silu(z.z), norm.w * silu(z.w)};
    sync_threads(1, THREADS);

    const float values[4] = {v.x, v.y, v.z, v.w};
    float e[4], o[4], squares = 0.0f;
    UNROLL for (int i = 0; i < 4; i++) {
      e[i] = beta * (values[i] - decay * k_scale * shared.recalled[1][4 * lane + i]);  // beta (v - decay S k)
      o[i] = decay * q_scale * shared.recalled[0][4 * lane + i] + e[i] * overlap;      // (decay S + e k^T) q
      squares += o[i] * o[i];
    }
    const auto record = [&](LogEntry& entry) {
      entry.k[lane] = make_float4(k.x * k_scale, k.y * k_scale, k.z * k_scale, k.w * k_scale);
      ((float4*)entry.e)[lane] = make_float4(e[0], e[1], e[2], e[3]);
      if (lane == 0) entry.decay = decay;
    };
    record(memory.log[head * MAX_ROWS + token]), record(shared.entry);
    const float inverse_rms = rsqrtf(warp_sum(squares) * (1.0f / DIM) + parameters.output_norm.epsilon);
    UNROLL for (int i = 0; i < 4; i += 2) {
      f16* pair = out + (token * VALUE_HEADS + head) * DIM + fragment_order(4 * lane + i);
      *(f16x2*)pair = to_f16x2(o[i] * inverse_rms * gate[i], o[i + 1] * inverse_rms * gate[i + 1]);
    }
  }
}

KERNEL delta_rule(const Batch* batch, Memory slots, Parameters parameters, const float* projected, f16* out, u64* times) {
  __shared__ Exchange shared;
  const int row = blockIdx.y;
  reach<STARTED>(times);
  const Row run = batch->rows[row];
  if (run.run_start != row) return;
  const Memory memory = slots.moved((u64)run.slot * SLOT_BYTES);
  if (warp_index() < STATE_WARPS)
    hold_state(shared, run, memory, parameters, projected + row * STRIDE, times);
  else
    finish_tokens(shared, run, memory, parameters, projected + row * STRIDE, out + row * VALUE_HEADS * DIM, times);
  reach<DONE>(times);
}

// Applies a slot's log in every block, before the slot is copied or prefilled.
//
//   launch  grid (VALUE_HEADS, DeltaNet blocks)
KERNEL settle(Memory first_block, int kept) {
  State state;
  if (warp_index() < STATE_WARPS) state.settle(first_block.moved((u64)blockIdx.y * BLOCK_BYTES), blockIdx.x, kept, false);
}
