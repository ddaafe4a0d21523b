// Picks each token's experts, and sorts the tokens by expert with no help from the host.
#include "prefill/routing.cuh"
#include "prefill/rows.cuh"

//   parts   [split, token, ROUTER_ROWS]: their sums are the EXPERTS logits, and then the shared expert's gate
//   forced, chosen  [token, TOP], or null
//   counts  [EXPERTS, COUNT_STRIDE], zero before; a line for each, so that the additions spread over L2
//   lists   [EXPERTS, tokens]           launch  a warp for each token
//
// Ranks depend on the order of the additions, but a token's results do not depend on its rank.
KERNEL route(const float* parts, int splits, const u32* forced, u32* chosen, Choice* choices, int* counts, int* lists,
             int tokens) {
  constexpr int EACH = ceil_div(ROUTER_ROWS, 32);
  __shared__ float all_logits[ceil_div(THREADS, 32)][32 * EACH];
  follow_previous_kernel();
  const int lane = lane_index(), token = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (token >= tokens) return;

  float sums[EACH] = {};
  _Pragma("unroll 4") for (int split = 0; split < splits; split++) {
    const float* part = parts + (split * tokens + token) * ROUTER_ROWS;
    UNROLL for (int i = 0; i < EACH; i++) sums[i] += part[min(32 * i + lane, ROUTER_ROWS - 1)];
  }
  float* logits = all_logits[warp_index()];
  UNROLL for (int i = 0; i < EACH; i++) logits[32 * i + lane] = sums[i];
  __syncwarp();

  u32 keys[EACH];  // 0 once taken
  UNROLL for (int i = 0; i < EACH; i++) keys[i] = 32 * i + lane < EXPERTS ? max(ordered(sums[i]), 1u) : 0;
  int expert = 0;
  for (int slot = 0; slot < TOP; slot++) {
    u32 key = 0, index = 0;
    UNROLL for (int i = 0; i < EACH; i++) {
      if (keys[i] > key) key = keys[i], index = 32 * i + lane;
    }
    const u32 best = __reduce_max_sync(ALL_LANES, key);
    const u32 winner = __reduce_min_sync(ALL_LANES, key == best ? index : (u32)EXPERTS);
    UNROLL for (int i = 0; i < EACH; i++) {
      if (32 * i + lane == winner) keys[i] = 0;
    }
    if (lane == slot) expert = winner;
  }
  if (forced && lane < TOP) expert = forced[token * TOP + lane];

  const float logit = lane < TOP ? logits[expert] : LOWEST;
  const float share = fast_exp(logit - warp_max(logit));
  const float weight = share / warp_sum(share);
  if (lane >= TOP) return;
  const int rank = atomicAdd(&counts[expert * COUNT_STRIDE], 1);
  lists[expert * tokens + rank] = token;
  choices[token * TOP + lane] = Choice{expert, rank, weight, sigmoid(logits[least(EXPERTS, ROUTER_ROWS - 1)])};
  if (chosen) chosen[token * TOP + lane] = expert;
}

// Cuts each expert's tokens into even segments of at most TILE_TOKENS, and clears the counts.
//
//   first_rows  [EXPERTS]               launch  one block, a thread for each expert
KERNEL plan(int* counts, int* first_rows, Plan* plan) {
  __shared__ int4 experts[EXPERTS];
  follow_previous_kernel();
  const int expert = threadIdx.x, count = counts[expert * COUNT_STRIDE];
  counts[expert * COUNT_STRIDE] = 0;
  const int segments = ceil_div(count, TILE_TOKENS);
  const int width = count ? ceil_div(count, segments * WIDTH_STEP) * WIDTH_STEP : 0;
  const int order = width * EXPERTS - expert;
  experts[expert] = make_int4(order, segments, count, 0);
  __syncthreads();

  int segment = 0, row = 0, total = 0;
  _Pragma("unroll 8") for (int index = 0; index < EXPERTS; index++) {
    const int4 other = experts[index];
    if (other.x > order) segment += other.y, row += other.z;
    total += other.y;
  }
  first_rows[expert] = row;
  Segment* own = plan->segments + segment;
  for (int rank = 0; rank < count; rank += width) *own++ = Segment{expert, rank, min(width, count - rank), row + rank};
  if (expert == 0) plan->segment_count = total;
}
