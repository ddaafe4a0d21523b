// The routed experts of a decode step. Each (row, expert) pair is a job of its own; L2 absorbs the repeats.
//
//   logits  [row][LOGIT_STRIDE]: the experts', then the shared expert's gate
//   inner   [row][TOP][width] f16
//
// Every block picks the row's experts for itself, which is quicker than a kernel that does it once.
#include "decode/product.cuh"
#include "decode/residual.cuh"

using Routed = TILING(MATRIX);

struct Routing {
  const float* logits;
  const int* forced;  // [row][TOP] with -1 for a row that is free
  int* chosen;        // [row][TOP]
};

INLINE int forced_expert(const Routing& routing, int row) {
  return __ldcg(routing.forced + row * TOP + min(lane_index(), TOP - 1));
}

// The first `count` of a row's experts, the nth in lane n. A whole warp calls this.
INLINE int choose_experts(const Routing& routing, int row, int count, int forced) {
  constexpr int EACH = ceil_div(EXPERTS, 32);
  // The index replaces a logit's lowest bits, far below its rounding error, so one maximum finds both.
  constexpr u32 INDEX_BITS = 511;
  static_assert(EXPERTS <= INDEX_BITS + 1, "an index fits in a key");
  u32 keys[EACH];
  UNROLL for (int i = 0; i < EACH; i++) {
    const int expert = 32 * i + lane_index();
    const float logit = expert < EXPERTS ? __ldcg(routing.logits + row * LOGIT_STRIDE + expert) : 0.0f;
    keys[i] = expert < EXPERTS ? (ordered(logit + 0.0f) | INDEX_BITS) - expert : 0;
  }
  u32 ceiling = 0xffffffff, mine = INDEX_BITS;
  for (int rank = 0; rank < count; rank++) {
    u32 gap = 0xffffffff;  // a key above the ceiling wraps round to a larger gap than any below it
    UNROLL for (int i = 0; i < EACH; i++) gap = min(gap, ceiling - keys[i]);
    const u32 best = ceiling - __reduce_min_sync(ALL_LANES, gap);
    if (rank == lane_index()) mine = best;
    ceiling = best - 1;
  }
  return forced >= 0 ? forced : min(INDEX_BITS - (mine & INDEX_BITS), (u32)EXPERTS - 1);
}

#if defined(GATE_UP)
static_assert(RELEASE >= READY, "the next kernel reads the logits before it waits");

// inner = silu(gate norm(h)) * up norm(h)
//
//   launch  grid (blocks of the tiling, TOP, rows)
KERNEL experts_gate_up(const u8* matrices, Residual residual, Routing routing, f16* inner, u64* times) {
  constexpr int WIDTH = Routed::TILES * 8;
  __shared__ int expert;
  __shared__ float factor;
  const int rank = blockIdx.y, row = blockIdx.z;
  reach<STARTED>(times);
  BlockProduct<Routed, 1> product(matrices, blockIdx.x);
  const int forced = forced_expert(routing, row);
  WarpInput<Routed, 1> input(residual.weighted + row * HIDDEN, warp_index(), 1);
  await_input(times);
  input.load(0);
  if (warp_index() == 0) {
    const int mine = choose_experts(routing, row, rank + 1, forced);
    if (lane_index() == rank) expert = mine;
  }
  if (warp_index() == WARPS - 1) {
    const float own = norm_factor(residual, row, false);
    if (lane_index() == 0) factor = own;
  }
  __syncthreads();
  product.skip_matrices(expert);
  product.prefetch();
  product.run(input, 1, StoreSwiGlu{inner + (row * TOP + rank) * WIDTH, WIDTH, &factor});
  reach<DONE>(times);
}

#elif defined(DOWN)
using Shared = TILING(SHARED);
constexpr int ROUTED_WARPS = TOP * Routed::PARTS;
constexpr int RING_BYTES = greatest(Routed::WarpRing::BYTES, Shared::WarpRing::BYTES);
static_assert(Routed::PASSES == 1 && Routed::BLOCK_TILES == Shared::BLOCK_TILES, "both kinds share one sum");
static_assert(WARPS * (RING_BYTES + Routed::SUM_STRIDE * 4) <= SHARED_BYTES, "see experts.rs");

// h += the weighted sum of each expert's down projection. Each warp has one expert or a part of one.
//
//   launch  grid (blocks of the tiling, rows)
KERNEL experts_down(const u8* matrices, const u8* shared_matrix, Routing routing,
                                               const f16* inner, const f16* shared_inner, Residual residual, u64* times) {
  __shared__ int experts[TOP];
  __shared__ float weights[TOP + 1];
  const int row = blockIdx.y, warp = warp_index(), lane = lane_index();
  const bool routed = warp < ROUTED_WARPS;
  const int rank = min(warp / Routed::PARTS, TOP - 1), part = routed ? warp % Routed::PARTS : warp - ROUTED_WARPS;
  reach<STARTED>(times);
  if (warp == 0) {
    const int expert = choose_experts(routing, row, TOP, forced_expert(routing, row));
    const float* logits = routing.logits + row * LOGIT_STRIDE;
    const float logit = lane < TOP ? __ldcg(logits + expert) : LOWEST;
    if (WARPS > ROUTED_WARPS && lane == TOP) weights[TOP] = sigmoid(__ldcg(logits + EXPERTS));
    const float share = fast_exp(logit - warp_max(logit)), total = warp_sum(share);
    if (lane < TOP) experts[lane] = expert, weights[lane] = share / total;
    if (lane < TOP && blockIdx.x == 0) routing.chosen[row * TOP + lane] = expert;
  }
  __syncthreads();

  u8* ring = dynamic_shared() + warp * RING_BYTES;
  float* sums = (float*)(dynamic_shared() + WARPS * RING_BYTES);
  const WarpProduct<Routed, 1> routed_product(matrices + experts[rank] * Routed::BYTES, blockIdx.x, part, ring);
  const WarpProduct<Shared, 1> shared_product(shared_matrix, blockIdx.x, part, ring);
  routed ? routed_product.open() : shared_product.open();
  fetch_norm_weight(residual, blockIdx.x * Routed::BLOCK_TILES);
  routed ? routed_product.prefetch() : shared_product.prefetch();
  WarpInput<Routed, 1> routed_input(inner + (row * TOP + rank) * Routed::GROUPS * GROUP_COLUMNS, part, 1);
  WarpInput<Shared, 1> shared_input(shared_inner + row * Shared::GROUPS * GROUP_COLUMNS, part, 1);
  await_input(times);

  Residual own = residual;
  own.values += row * HIDDEN, own.weighted += row * HIDDEN, own.squares += row * HIDDEN_TILES, own.gains += row;
  const AddToResidual epilogue{own};
  const Outputs<Routed, 1, AddToResidual> outputs(epilogue, blockIdx.x * Routed::BLOCK_TILES, routed_product.block_tiles(), 1);
  if (routed) {
    routed_input.load(0);
    routed_product.multiply(routed_input, 0, sums + warp * Routed::SUM_STRIDE, weights[rank]);
  } else {
    shared_input.load(0);
    shared_product.multiply(shared_input, 0, sums + warp * Routed::SUM_STRIDE, weights[TOP]);
  }
  outputs.finish(sums);
  reach<DONE>(times);
}
#endif
