// The chunked delta rule (Yang et al., 2024). Reference: `delta_rule`.
//
// For one value head and a chunk of 64 tokens as the rows of Q, K and V, let g be the running sum of log decay:
//
//   D = exp(g_i - g_j) for j <= i, else 0
//   T = inverse(I + strictly_lower(diag(beta) (K K^T * D))) diag(beta)        P = Q K^T * D
//   E = T (V - diag(exp g) K S^T)
//   O = diag(exp g) Q S^T + P E
//   S = exp(g_last) S + E^T diag(exp(g_last - g)) K
//
// `prepare` makes all that does not depend on S, for every chunk at once; `scan` walks the chunks; `gate` normalises
// and gates O. A short chunk is padded with tokens that have beta = 0 and do not decay.
#pragma once
#include "prefill/rows.cuh"
#include "prefill/tensor.cuh"

constexpr int CHUNK = 64, DIM = 128, TAPS = 4;
constexpr int SHARING = VALUE_HEADS / KEY_HEADS;

// The columns of a token's row of the projection, which has PROJECTED values.
constexpr int KEY_COLUMN = KEY_HEADS * DIM, VALUE_COLUMN = 2 * KEY_COLUMN, CHANNELS = VALUE_COLUMN + VALUE_HEADS * DIM;
constexpr int GATE_COLUMN = CHANNELS, DECAY_COLUMN = GATE_COLUMN + VALUE_HEADS * DIM;
constexpr int BETA_COLUMN = DECAY_COLUMN + VALUE_HEADS;

// Panels with a row for each token. Both have unit length: `gate` applies the queries' 1 / sqrt(DIM).
struct KeyChunk {
  u8 queries[2 * PANEL_BYTES], keys[2 * PANEL_BYTES];
};

struct Mixing {
  u8 transposed_t[PANEL_BYTES], p[PANEL_BYTES];
  float since_start[CHUNK], until_end[CHUNK];  // exp(g) and exp(g_last - g)
};

// V, which `scan` replaces by O: [eighth of the chunk][row] pieces of eight tokens. The rows are the dims in the
// order of `dim_of_row`, so that a thread of `scan` and one with eight neighbouring dims both have coalesced accesses.
struct ValueChunk {
  uint4 pieces[CHUNK / 8][DIM];
};

INLINE int dim_of_row(int row) { return row % 16 * 8 + row / 16; }

// A chunk's scratch.
struct Chunk {
  KeyChunk keys[KEY_HEADS];
  Mixing mixing[VALUE_HEADS];
  ValueChunk values[VALUE_HEADS];
};
static_assert(sizeof(Chunk) == CHUNK_BYTES, "the host sizes the scratch");

// The convolution's inputs from before the run, in a ring of RING positions.
INLINE Eight earlier_inputs(const float* ring, int position, int channel) {
  return position < 0 ? Eight{} : Eight::at(ring + position % RING * CHANNELS + channel);
}
