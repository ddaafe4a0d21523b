// What `delta.cu` keeps of a sequence, and the part of a head's state that one block holds in registers.
//
// A run leaves the state as it found it and logs each token's (k, e, decay). The next run applies the entries that
// it keeps before its input is ready, so rejected drafts cost nothing.
#pragma once
#include "decode/ring.cuh"
#include "decode/step.cuh"

constexpr int DIM = 128, SHARING = VALUE_HEADS / KEY_HEADS;
// A block has this many of a head's values, which are the rows of its state.
constexpr int VALUES = DIM / PARTS;
static_assert(PARTS <= 2, "a whole head or half");
constexpr int STATE_WARPS = 16, WARP_VALUES = VALUES / STATE_WARPS, SUM_LANES = 16 / WARP_VALUES;
// A run's keys do not overwrite the last run's, which a block that shares them may not have read yet.
constexpr int KEY_POSITIONS = 2 * MAX_RUN;

INLINE int own_head() { return blockIdx.x / PARTS; }
INLINE int own_part() { return blockIdx.x % PARTS; }

struct Log {
  struct alignas(16) Entry {
    float e[DIM];
    float decay[4];  // the first two are for the halves of the values, so that no block uses what another writes
  } entries[VALUE_HEADS][MAX_RUN];
  float4 keys[KEY_HEADS][KEY_POSITIONS][DIM / 4];

  INLINE Entry& entry(int token) { return entries[own_head()][token]; }
  INLINE float4* key(int position) { return keys[own_head() / SHARING][position % KEY_POSITIONS]; }
};
static_assert(sizeof(Log) == LOG_BYTES, "see cache.rs");

// One layer's part of slot 0.
struct Memory {
  float4* state;
  float* ring;
  Log* log;

  INLINE Memory moved(u64 bytes) const {
    return {(float4*)((u8*)state + bytes), (float*)((u8*)ring + bytes), (Log*)((u8*)log + bytes)};
  }

  INLINE float4* warp_rows() const { return state + (blockIdx.x * VALUES + warp_index() * WARP_VALUES) * (DIM / 4); }
};

INLINE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// a x + b y
INLINE float4 mix(float a, float4 x, float b, float4 y) {
  return make_float4(fmaf(a, x.x, b * y.x), fmaf(a, x.y, b * y.y), fmaf(a, x.z, b * y.z), fmaf(a, x.w, b * y.w));
}

using StateRing = Ring<1, WARP_VALUES * DIM * sizeof(float)>;
static_assert(STATE_WARPS * StateRing::BYTES <= SHARED_BYTES, "see delta.rs");
static_assert(!BULK, "waiting for the state must also wait for the log");

// A block's part of a logged token.
struct alignas(16) Logged {
  float4 k[DIM / 4];
  float e[VALUES];
  float decay[4];

  // By one warp.
  INLINE void fetch(Log& log, int token, int position) {
    const int lane = lane_index();
    copy_async(k + lane, log.key(position) + lane);
    if (lane < VALUES / 4) copy_async(e + 4 * lane, log.entry(token).e + own_part() * VALUES + 4 * lane);
    if (lane == 0) copy_async(decay, log.entry(token).decay);
  }
};

// Four keys of WARP_VALUES rows of a head's state.
struct State {
  float4 s[WARP_VALUES];

  // Loads the state and applies the `kept` logged tokens before `position`, or at position 0 clears it.
  // `meanwhile` runs while they are on their way. Afterwards the dynamic shared memory is free.
  template <class Meanwhile>
  INLINE void settle(const Memory& memory, int position, int kept, Meanwhile meanwhile) {
    __shared__ Logged logged[MAX_RUN];
    const int warp = warp_index();
    const StateRing ring(dynamic_shared() + warp * StateRing::BYTES);
    if (warp < kept) logged[warp].fetch(*memory.log, warp, position - kept + warp);
    ring.fetch(0, (const u8*)memory.warp_rows(), sizeof(s) * 32);
    meanwhile();
    const float4* loaded = (const float4*)ring.await(0) + lane_index();
    UNROLL for (int i = 0; i < WARP_VALUES; i++) s[i] = position == 0 ? make_float4(0, 0, 0, 0) : loaded[i * (DIM / 4)];
    sync_threads(1, THREADS);
    for (int token = 0; token < kept; token++) apply(logged[token]);
  }

  INLINE void store(const Memory& memory) const {
    UNROLL for (int i = 0; i < WARP_VALUES; i++) __stcs(memory.warp_rows() + i * (DIM / 4) + lane_index(), s[i]);
  }

  // S = decay S + e k^T
  INLINE void apply(const Logged& token) {
    const float4 k = token.k[lane_index()];
    const float decay = token.decay[own_part()];
    UNROLL for (int i = 0; i < WARP_VALUES; i++) s[i] = mix(decay, s[i], token.e[warp_index() * WARP_VALUES + i], k);
  }

  // An element of S q or of S k, for `keep_recalled`. Each shuffle halves the sums that a lane still holds.
  INLINE float recall(float4 q, float4 k) const {
    const int lane = lane_index();
    float sums[2 * WARP_VALUES];
    UNROLL for (int i = 0; i < WARP_VALUES; i++) sums[i] = dot(s[i], q), sums[WARP_VALUES + i] = dot(s[i], k);
    UNROLL for (int left = WARP_VALUES; left > 0; left /= 2) {
      const bool upper = lane & SUM_LANES * left;
      UNROLL for (int i = 0; i < WARP_VALUES; i++) {
        if (i >= left) break;
        const float other = __shfl_xor_sync(ALL_LANES, upper ? sums[i] : sums[left + i], SUM_LANES * left);
        sums[i] = (upper ? sums[left + i] : sums[i]) + other;
      }
    }
    return warp_sum<SUM_LANES>(sums[0]);
  }

  // recalled[0] = S q and recalled[1] = S k
  static INLINE void keep_recalled(float sum, float (&recalled)[2][VALUES]) {
    const int lane = lane_index();
    if (lane % SUM_LANES == 0) recalled[lane / 16][warp_index() * WARP_VALUES + lane % 16 / SUM_LANES] = sum;
  }
};
