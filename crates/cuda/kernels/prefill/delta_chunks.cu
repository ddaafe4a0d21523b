// The parts of the delta rule that treat every chunk at once: see delta.cuh.
#include "prefill/delta.cuh"

constexpr float UNIT_EPSILON = 1e-6f;

struct Inputs {
  const f16* projected;
  const float *ring, *taps;
  int position, first, end;  // `first` is the chunk's

  // A thread's eight dims of eight tokens, of the head that starts at `column`; if `unit`, scaled to unit length.
  INLINE void convolve(uint4 (&rounded)[8], int column, bool unit) const {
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
      const float scale = rsqrtf(warp_sum<16>(out.squares()) + UNIT_EPSILON);
      out.scale(unit ? scale : 1.0f);
      rounded[i] = out.halves();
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

// Eight rows of eight halves become their columns.
INLINE uint4 column_of(const uint4 (&rows)[8], int column) {
  const auto word = [&](const uint4& row) {
    return column < 4 ? (column < 2 ? row.x : row.y) : (column < 6 ? row.z : row.w);
  };
  u32 pairs[4];
  UNROLL for (int i = 0; i < 4; i++) {
    pairs[i] = __byte_perm(word(rows[2 * i]), word(rows[2 * i + 1]), column % 2 ? 0x7632 : 0x5410);
  }
  return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Where a thread's pair of columns in 8n..8n + 8 lies, in row `half` of its two of a 64 x 64 matrix.
INLINE f16x2* own_pair(u8* panel, int half, int n) {
  const int first = panel_offset(warp_index() * 16 + lane_index() / 4, 0) + lane_index() % 4 * 4;
  return (f16x2*)(panel + (first ^ 16 * n) + 8 * half * PANEL_ROW_BYTES);
}

// Writes P, and M = -strictly_lower(diag(beta) (K K^T * D)), so that T = inverse(I - M) diag(beta).
INLINE void apply_decay(const KeyChunk& panels, const Gates& gates, u8* m, u8* p) {
  float products[2][8][4] = {};
  _Pragma("unroll 1") for (int step = 0; step < DIM / 16; step++) {
    f16x2 a[2][4];
    load_operand(a[0], panels.keys, warp_index() * 16, step);
    load_operand(a[1], panels.queries, warp_index() * 16, step);
    warp_product<false>(products, a, panels.keys, step, true);
  }
  UNROLL for (int half = 0; half < 2; half++) {
    const int row = warp_index() * 16 + 8 * half + lane_index() / 4, below = row - lane_index() % 4 * 2;
    const float g = gates.g[row], beta = gates.beta[row];
    UNROLL for (int n = 0; n < 8; n++) {
      const float2 column_g = ((const float2*)gates.g)[4 * n + lane_index() % 4];
      const float first = 8 * n <= below ? fast_exp2(g - column_g.x) : 0.0f;
      const float second = 8 * n < below ? fast_exp2(g - column_g.y) : 0.0f;
      const float *kk = products[0][n] + 2 * half, *qk = products[1][n] + 2 * half;
      *own_pair(p, half, n) = to_f16x2(first * qk[0], second * qk[1]);
      // The diagonal is left in, and never read.
      *own_pair(m, half, n) = to_f16x2(-beta * first * kk[0], -beta * second * kk[1]);
    }
  }
}

// A warp replaces its 16 x 16 block B on M's diagonal by inverse(I - B). A lane finds a column by forward substitution.
INLINE void invert_diagonal(u8* m) {
  const int first = 16 * warp_index(), column = lane_index() % 16;
  float x[16];
  __syncwarp();
  UNROLL for (int i = 0; i < 16; i++) {
    x[i] = i == column ? 1.0f : 0.0f;
    UNROLL for (int j = 0; j < i; j += 8) {
      const Eight entries = Eight::at((const f16*)(m + panel_offset(first + i, (first + j) / 8)));
      UNROLL for (int k = j; k < least(j + 8, i); k++) x[i] += entries[k - j] * x[k];
    }
  }
  __syncwarp();
  if (lane_index() >= 16) return;
  UNROLL for (int i = 0; i < 16; i++) {
    ((f16*)(m + panel_offset(first + i, (first + column) / 8)))[column % 8] = to_f16(x[i]);
  }
}

// A warp finds its 16 rows of T^T (I - M)^T = diag(beta), by substitution over blocks of 16 columns.
INLINE void solve(const u8* m, const Gates& gates, u8* transposed_t) {
  const int row = warp_index() * 16 + lane_index() / 4, pair = lane_index() % 4 * 2;
  const float beta[2] = {gates.beta[row], gates.beta[row + 8]};
  f16x2 solved[4][1][4];
  UNROLL for (int block = 0; block < 4; block++) {
    const u8* rows = m + 16 * block * PANEL_ROW_BYTES;
    float sums[1][2][4];
    UNROLL for (int i = 0; i < 8; i++) {
      const int half = i / 2 % 2;
      sums[0][i / 4][i % 4] = 16 * block + i / 4 * 8 + pair + i % 2 == row + 8 * half ? beta[half] : 0.0f;
    }
    UNROLL for (int step = 0; step < block; step++) warp_product<false>(sums, solved[step], rows, step, true);
    to_operand(solved[block][0], sums[0], 0);
    warp_product<false>(sums, solved[block], rows, block, false);
    to_operand(solved[block][0], sums[0], 0);
    UNROLL for (int i = 0; i < 4; i++) *own_pair(transposed_t, i % 2, 2 * block + i / 2) = solved[block][0][i];
  }
}

// The convolution, and the matrices T and P.
//
//   projected  [token, PROJECTED] of the run that starts at `position`; this covers its tokens `first..end`
//   taps       [CHANNELS, TAPS]         decay_rate, decay_bias  [VALUE_HEADS]
//   launch     grid (KEY_HEADS + VALUE_HEADS, chunks), 128 threads; a value head's block only convolves
KERNEL __launch_bounds__(128, 3) prepare(const f16* projected, const float* ring, const float* taps,
                                         const float* decay_rate, const float* decay_bias, Chunk* chunks, int position,
                                         int first, int end) {
  __shared__ __align__(128) KeyChunk panels;
  __shared__ __align__(128) u8 m[PANEL_BYTES];
  __shared__ __align__(16) Gates gates[SHARING];
  follow_previous_kernel();
  const Inputs inputs{projected, ring, taps, position, first + (int)blockIdx.y * CHUNK, end};
  Chunk& chunk = chunks[blockIdx.y];
  const int eighth = threadIdx.x / 16, piece = threadIdx.x % 16, first_head = blockIdx.x * SHARING;
  const bool values = blockIdx.x >= KEY_HEADS;

  for (int i = warp_index(); i < SHARING && !values; i += 4) {
    const int head = first_head + i;
    make_gates(inputs, head, decay_rate[head], decay_bias[head], gates[i], chunk.mixing[head]);
  }
  // Queries, keys and values share one copy of the convolution, because fetching instructions limits this kernel.
  _Pragma("unroll 1") for (int is_key = values; is_key < 2; is_key++) {
    uint4 rounded[8];
    inputs.convolve(rounded, is_key * KEY_COLUMN + blockIdx.x * DIM, !values);
    if (values) {
      uint4* pieces = chunk.values[blockIdx.x - KEY_HEADS].pieces[eighth];
      UNROLL for (int dim = 0; dim < 8; dim++) pieces[16 * dim + piece] = column_of(rounded, dim);
      return;
    }
    UNROLL for (int i = 0; i < 8; i++) {
      const int offset = is_key * sizeof(KeyChunk::queries) + panel_offset(8 * eighth + i, piece);
      *(uint4*)((u8*)&panels + offset) = *(uint4*)((u8*)&chunk.keys[blockIdx.x] + offset) = rounded[i];
    }
  }

  _Pragma("unroll 1") for (int i = 0; i < SHARING; i++) {
    Mixing& mixing = chunk.mixing[first_head + i];
    __syncthreads();
    apply_decay(panels, gates[i], m, mixing.p);
    invert_diagonal(m);
    __syncthreads();
    solve(m, gates[i], mixing.transposed_t);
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
    Eight output = Eight::of(column_of(along_tokens, i));
    // O is sqrt(DIM) times too large.
    const float scale = rsqrtf(warp_sum<16>(output.squares()) / DIM + epsilon * DIM);
    const Eight z = Eight::of(gates[i]);
    UNROLL for (int dim = 0; dim < 8; dim++) output[dim] *= scale * weights[dim] * silu(z[dim]);
    if (first + i < end) output.store(heads + (u64)(first + i) * VALUE_HEADS * DIM + column);
  }
}
