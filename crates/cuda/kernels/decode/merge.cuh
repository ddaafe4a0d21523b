// The second kernel of `attention.cu`.
//
//   out     [row][HEADS * DIM] f16
//   launch  grid (DIM / 32, HEADS, rows)
//
// A lane has one dim. The last warp takes the run's own tokens, and the others share the splits.
#pragma once

constexpr int SPLIT_WARPS = WARPS - 1, WARP_SPLITS = ceil_div(MOST_SPLITS, SPLIT_WARPS);
constexpr int KEYS_AT = HEADS * QUERY_STRIDE, VALUES_AT = KEYS_AT + KV_HEADS * DIM;

// A softmax's numerator for one dim and its denominator, both divided by 2^largest.
struct Weighted {
  float largest = LOWEST, total = 0.0f, sum = 0.0f;
};

template <int COUNT>
INLINE Weighted combine(const Weighted (&parts)[COUNT]) {
  Weighted all;
  UNROLL for (int i = 0; i < COUNT; i++) all.largest = fmaxf(all.largest, parts[i].largest);
  UNROLL for (int i = 0; i < COUNT; i++) {
    const float weight = fast_exp2(parts[i].largest - all.largest);
    all.total += weight * parts[i].total, all.sum += weight * parts[i].sum;
  }
  return all;
}

INLINE Weighted add_splits(const Block& block, int splits, u64* times) {
  const int first = (blockIdx.z * HEADS + blockIdx.y) * splits, dim = 32 * blockIdx.x + lane_index();
  await_input(times);
  Weighted parts[WARP_SPLITS];
  UNROLL for (int i = 0; i < WARP_SPLITS; i++) {
    const int split = i * SPLIT_WARPS + warp_index();
    if (split < splits) {
      const float2 totals = __ldcg(block.totals + first + split);
      parts[i] = {totals.x, totals.y, __ldcg(block.partial + (first + split) * DIM + dim)};
    }
  }
  return combine(parts);
}

INLINE Weighted add_own_tokens(const Block& block, u64* times) {
  const int head = blockIdx.y, kv_head = head / GROUP, row = blockIdx.z, dim = 32 * blockIdx.x + lane_index();
  const Row token = block.batch->rows[row];
  const u32 page = block.page_tables[token.slot * block.table_pages + token.position / PAGE_TOKENS];
  const HeadEncoder query_encoder(block.query_norm, block.turns, token.position);
  HeadEncoder key_encoder(block.key_norm, block.turns, token.position);
  await_input(times);

  Weighted all;
  for (int other = row; other >= token.run_start; other--) {
    if (other < row) key_encoder = HeadEncoder(block.key_norm, block.turns, token.position - (row - other));
    HeadEncoder::Raw raw_query, raw_key;
    raw_query.load(block.projected + row * STRIDE + head * QUERY_STRIDE);
    raw_key.load(block.projected + other * STRIDE + KEYS_AT + kv_head * DIM);
    const float value = __ldcg(block.projected + other * STRIDE + VALUES_AT + kv_head * DIM + dim);
    float query[LANE_DIMS], key[LANE_DIMS], score = 0.0f, own_key = 0.0f;
    query_encoder.encode(raw_query, query), key_encoder.encode(raw_key, key);
    UNROLL for (int i = 0; i < LANE_DIMS; i++) score += query[i] * key[i], own_key = i == blockIdx.x ? key[i] : own_key;
    if (other == row && head % GROUP == 0) {
      const u64 at = cache_offset(page, kv_head, token.position) + dim;
      block.keys[at] = to_f16(own_key), block.values[at] = to_f16(value);
    }
    const Weighted both[2] = {all, {warp_sum(score) * SCALE, 1.0f, value}};
    all = combine(both);
  }
  return all;
}

KERNEL merge(const __grid_constant__ Block block, int splits, f16* out, u64* times) {
  __shared__ float shared[WARPS][3][32];
  const int head = blockIdx.y, row = blockIdx.z, warp = warp_index(), lane = lane_index(), dim = 32 * blockIdx.x + lane;
  reach<STARTED>(times);
  const Weighted own = warp < SPLIT_WARPS ? add_splits(block, splits, times) : add_own_tokens(block, times);
  shared[warp][0][lane] = own.largest, shared[warp][1][lane] = own.total, shared[warp][2][lane] = own.sum;
  const float gate = GATED && warp == 0 ? __ldcg(block.projected + row * STRIDE + head * QUERY_STRIDE + DIM + dim) : 0.0f;
  __syncthreads();
  if (warp == 0) {
    Weighted parts[WARPS];
    UNROLL for (int i = 0; i < WARPS; i++) parts[i] = {shared[i][0][lane], shared[i][1][lane], shared[i][2][lane]};
    const Weighted all = combine(parts);
    out[(row * HEADS + head) * DIM + fragment_order(dim)] = to_f16(__fdividef(all.sum, all.total) * (GATED ? sigmoid(gate) : 1.0f));
  }
  reach<DONE>(times);
}
