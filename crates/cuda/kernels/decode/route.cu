// All of an experts' block that needs no routing.
//
//   launch  grid (the router's blocks, the shared expert's, and if there is a next router, its blocks)
#include "decode/guess.cuh"
#include "decode/normed.cuh"

using Router = TILING(MATRIX);
#if HAS_SHARED
using Shared = TILING(SHARED);
constexpr int OWN_BLOCKS = Router::BLOCKS + Shared::BLOCKS;
#else
constexpr int OWN_BLOCKS = Router::BLOCKS;
#endif

struct Scoring {
  const u8* router;
  float* logits;  // [row][LOGIT_STRIDE]
};

// This layer's logits, those that the next layer guesses from, and the shared expert's gate and up.
KERNEL route(Scoring own, Scoring next, const u8* shared, f16* inner, Residual residual, int rows,
             const __grid_constant__ Guess guess, u64* times) {
  const bool is_next = blockIdx.x >= OWN_BLOCKS;
#if HAS_SHARED
  if (blockIdx.x >= Router::BLOCKS && !is_next)
    return project_normed<Shared, StoreSwiGlu>(guess, shared, blockIdx.x - Router::BLOCKS, residual, rows, inner, Shared::TILES * 8, times);
#endif
  const Scoring scoring = is_next ? next : own;
  project_normed<Router, StoreNormed>(guess, scoring.router, blockIdx.x % OWN_BLOCKS, residual, rows, scoring.logits, LOGIT_STRIDE, times);
}
