// The parts of the delta rule that treat every chunk at once: see delta.cuh.
#include "prefill/delta.cuh"

constexpr float UNIT_EPSILON = 1e-6f;
constexpr int LOWER_STRIDE = CHUNK + 8;

struct Inputs {
  const f16* projected;
  const float *ring, *taps;
  int position, first, end;  // `first` is the chunk's

  // Calls `emit(i, values)` for a thread's eight tokens, with eight dims of the head that starts at `column`.
  template <class Emit>
  INLINE void convolve(int column, Emit emit) const {
    const int channel = column + threadIdx.x % 16 * 8, token = first + threadIdx.x / 16 * 8;
    uint4 raw[8 + TAPS - 1];
    UNROLL for (int i = 0; i < 8 + TAPS - 1; i++) {
      raw[i] = *(const uint4*)(projected + (u64)max(min(token + i - (TAPS - 1), end - 1), 0) * PROJECTED + channel);
    }
    float4 weights[8];
    UNROLL for (int dim = 0; dim < 8; dim++) weights[dim] = ((const float4*)taps)[channel + dim];
    UNROLL for (int i = 0; i < TAPS - 1; i++) {
      const int earlier = token + i - (TAPS - 1);
      if (earlier < 0) raw[i] = earlier_inputs(ring, position + earlier, channel).halves();
    }
    UNROLL for (int i = 0; i < 8; i++) {
      const Eight a = Eight::of(raw[i]), b = Eight::of(raw[i + 1]), c = Eight::of(raw[i + 2]);
      Eight out = Eight::of(raw[i + 3]);
      UNROLL for (int dim = 0; dim < 8; dim++) {
        const float4 tap = weights[dim];
        out[dim] = silu(tap.x * a[dim] + tap.y * b[dim] + tap.z * c[dim] + tap.w * out[dim]);
      }
      emit(i, out);
    }
  }
};

struct Gates {
  float g[CHUNK], beta[CHUNK];  // g is in base 2
};

// One warp, two tokens a lane.
INLINE void make_gates(const Inputs& inputs, int head, float rate, float bias, Gates& gates, Mixing& mixing) {
  const int lane = lane_index();
  float log_decay[2];
  UNROLL for (int i = 0; i < 2; i++) {
    const int token = inputs.first + 2 * lane + i;
    const f16* row = inputs.projected + (u64)min(token, inputs.end - 1) * PROJECTED + head;
    const float a = to_float(row[DECAY_COLUMN]), b = to_float(row[BETA_COLUMN]);
    // A decay of 2^-100 is as good as zero, and a lower one would cost the running sum its precision.
    log_decay[i] = token < inputs.end ? fmaxf(-rate * LOG2_E * softplus(a + bias), -100.0f) : 0.0f;
    gates.beta[2 * lane + i] = token < inputs.end ? sigmoid(b) : 0.0f;
  }
  float sum = log_decay[0] + log_decay[1];
  UNROLL for (int step = 1; step < 32; step *= 2) {
    const float before = __shfl_up_sync(ALL_LANES, sum, step);
    if (lane >= step) sum += before;
  }
  const float last = __shfl_sync(ALL_LANES, sum, 31);
  UNROLL for (int i = 0; i < 2; i++) {
    const float g = i ? sum : sum - log_decay[1];
    gates.g[2 * lane + i] = g;
    mixing.since_start[2 * lane + i] = fast_exp2(g), mixing.until_end[2 * lane + i] = fast_exp2(last - g);
  }
}

// A warp's 16 rows of `panels` times the keys.
INLINE void times_keys(float (&products)[1][8][4], const u8* panels, const u8* keys) {
  UNROLL for (int step = 0; step < DIM / 16; step++) {
    f16x2 a[1][4];
    load_operand(a[0], panels, warp_index() * 16, step);
    warp_product<false>(products, a, keys, step, step > 0);
  }
}

// Calls `store(row, column, pair)` with the products, each times the decay between its two tokens.
template <class Store>
INLINE void apply_decay(const float (&products)[8][4], const Gates& gates, Store store) {
  UNROLL for (int half = 0; half < 2; half++) {
    const int row = warp_index() * 16 + 8 * half + lane_index() / 4;
    const float row_g = gates.g[row];
    UNROLL for (int n = 0; n < 8; n++) {
      const int column = 8 * n + lane_index() % 4 * 2;
      const float2 column_g = *(const float2*)(gates.g + column);
      store(row, column, make_float2(products[n][2 * half] * fast_exp2(-fabsf(row_g - column_g.x)),
                                     products[n][2 * half + 1] * fast_exp2(-fabsf(row_g - column_g.y))));
    }
  }
}

// Forward substitution through rows FROM..TO. For j < i, `lower[j][i]` is entry (i, j) of the matrix to invert.
template <int FROM, int TO>
INLINE void substitute(float (&x)[CHUNK], const float* lower) {
  UNROLL for (int j = FROM; j < TO; j++) {
    UNROLL for (int i = (j + 1) / 4 * 4; i < CHUNK; i += 4) {
      const float4 entries = *(const float4*)(lower + j * LOWER_STRIDE + i);
      if (i > j) x[i] -= entries.x * x[j];
      if (i + 1 > j) x[i + 1] -= entries.y * x[j];
      if (i + 2 > j) x[i + 2] -= entries.z * x[j];
      x[i + 3] -= entries.w * x[j];
    }
    __syncwarp();  // or the compiler loads many rows ahead, and runs out of registers
  }
}

// A thread makes one column of T, in f32.
INLINE void invert(const float* lower, const Gates& gates, u8* transposed_t) {
  const int column = threadIdx.x % CHUNK;
  float x[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) x[i] = i == column ? gates.beta[column] : 0.0f;
  if (uniform(column) < CHUNK / 2) substitute<0, CHUNK / 2>(x, lower);
  substitute<CHUNK / 2, CHUNK>(x, lower);
  UNROLL for (int piece = 0; piece < 8; piece++) {
    Eight values;
    UNROLL for (int i = 0; i < 8; i++) values[i] = x[8 * piece + i];
    values.store((f16*)(transposed_t + panel_offset(column, piece)));
  }
}

// The convolution, and the matrices T and P.
//
//   projected  [token, PROJECTED] of the run that starts at `position`; this covers its tokens `first..end`
//   taps       [CHANNELS, TAPS]         decay_rate, decay_bias  [VALUE_HEADS]
//   launch     grid (KEY_HEADS + VALUE_HEADS, chunks), 128 threads; a value head's block only convolves
KERNEL __launch_bounds__(128, RESIDENT) prepare(const f16* projected, const float* ring, const float* taps,
                                                const float* decay_rate, const float* decay_bias, Chunk* chunks,
                                                int position, int first, int end) {
  __shared__ __align__(128) union {
    KeyChunk panels;
    float lower[2][CHUNK * LOWER_STRIDE];
  } tile;
  __shared__ __align__(16) Gates gates[SHARING];
  follow_previous_kernel();
  const Inputs inputs{projected, ring, taps, position, first + (int)blockIdx.y * CHUNK, end};
  Chunk& chunk = chunks[blockIdx.y];
  const int eighth = threadIdx.x / 16, piece = threadIdx.x % 16;

  if (blockIdx.x >= KEY_HEADS) {
    const int head = blockIdx.x - KEY_HEADS;
    Eight out[8];
    inputs.convolve(VALUE_COLUMN + head * DIM, [&](int i, Eight values) { out[i] = values; });
    UNROLL for (int dim = 0; dim < 8; dim++) {
      Eight along_tokens;
      UNROLL for (int i = 0; i < 8; i++) along_tokens[i] = out[i][dim];
      chunk.values[head].pieces[eighth][16 * dim + piece] = along_tokens.halves();
    }
    return;
  }

  const int first_head = blockIdx.x * SHARING;
  for (int i = warp_index(); i < SHARING; i += 4) {
    const int head = first_head + i;
    make_gates(inputs, head, decay_rate[head], decay_bias[head], gates[i], chunk.mixing[head]);
  }
  _Pragma("unroll 1") for (int is_key = 0; is_key < 2; is_key++) {
    inputs.convolve(is_key * KEY_COLUMN + blockIdx.x * DIM, [&](int i, Eight values) {
      values.scale(rsqrtf(warp_sum<16>(values.squares()) + UNIT_EPSILON));
      const int offset = is_key * sizeof(KeyChunk::queries) + panel_offset(8 * eighth + i, piece);
      *(uint4*)((u8*)&tile.panels + offset) = *(uint4*)((u8*)&chunk.keys[blockIdx.x] + offset) = values.halves();
    });
  }
  __syncthreads();

  float products[1][8][4];
  times_keys(products, tile.panels.queries, tile.panels.keys);
  _Pragma("unroll 1") for (int i = 0; i < SHARING; i++) {
    apply_decay(products[0], gates[i], [&](int row, int column, float2 pair) {
      f16* piece = (f16*)(chunk.mixing[first_head + i].p + panel_offset(row, column / 8));
      *(f16x2*)(piece + column % 8) = to_f16x2(column <= row ? pair.x : 0.0f, column < row ? pair.y : 0.0f);
    });
  }

  times_keys(products, tile.panels.keys, tile.panels.keys);
  for (int pair = 0; pair < SHARING; pair += 2) {
    __syncthreads();
    _Pragma("unroll 1") for (int i = pair; i < min(pair + 2, SHARING); i++) {
      apply_decay(products[0], gates[i], [&](int row, int column, float2 decayed) {
        const float2 beta = *(const float2*)(gates[i].beta + column);
        *(float2*)(tile.lower[i % 2] + row * LOWER_STRIDE + column) = make_float2(beta.x * decayed.x, beta.y * decayed.y);
      });
    }
    __syncthreads();
    const int i = pair + uniform(threadIdx.x / CHUNK);
    if (i < SHARING) invert(tile.lower[i % 2], gates[i], chunk.mixing[first_head + i].transposed_t);
  }
}

// heads = norm(O) * silu(z), for tokens `first..end` of the run. A thread has eight dims of eight tokens.
//
//   heads   [token, VALUE_HEADS, DIM]       weight  [DIM]
//   launch  grid (VALUE_HEADS, chunks), 128 threads
KERNEL __launch_bounds__(128) gate(const Chunk* chunks, const f16* projected, const float* weight, float epsilon,
                                   f16* heads, int first, int end) {
  follow_previous_kernel();
  const int eighth = threadIdx.x / 16, piece = threadIdx.x % 16, column = blockIdx.x * DIM + 8 * piece;
  first += blockIdx.y * CHUNK + 8 * eighth;
  uint4 along_tokens[8], gates[8];
  UNROLL for (int i = 0; i < 8; i++) {
    along_tokens[i] = chunks[blockIdx.y].values[blockIdx.x].pieces[eighth][16 * i + piece];
    gates[i] = *(const uint4*)(projected + (u64)min(first + i, end - 1) * PROJECTED + GATE_COLUMN + column);
  }
  const Eight weights = Eight::at(weight + 8 * piece);
  UNROLL for (int i = 0; i < 8; i++) {
    Eight output;
    UNROLL for (int dim = 0; dim < 8; dim++) output[dim] = Eight::of(along_tokens[dim])[i];
    // O is sqrt(DIM) times too large.
    const float scale = rsqrtf(warp_sum<16>(output.squares()) / DIM + epsilon * DIM);
    const Eight z = Eight::of(gates[i]);
    UNROLL for (int dim = 0; dim < 8; dim++) output[dim] *= scale * weights[dim] * silu(z[dim]);
    if (first + i < end) output.store(heads + (u64)(first + i) * VALUE_HEADS * DIM + column);
  }
}
