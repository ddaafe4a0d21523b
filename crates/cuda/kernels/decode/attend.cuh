// The first kernel of `attention.cu`.
//
//   launch  grid (splits, KV_HEADS * BUNDLES, rows)
//
// Up to eight query heads of a KV head are the columns of the mma, so the cache is read once for all of them:
// scores = K Q^T, then O^T += V^T P. Each warp streams tiles of 16 keys through a ring of its own, with no barrier.
#pragma once

constexpr int TILE_KEYS = 16, BUNDLE = 8, BUNDLES = ceil_div(GROUP, BUNDLE), STEPS = DIM / 16;
constexpr int ROW_CHUNKS = DIM / 8, TILE_BYTES = TILE_KEYS * DIM * 2, RING_BYTES = STAGES * 2 * TILE_BYTES;
constexpr int QUERY_ROW = DIM + 8, RESULT_ROW = DIM + 4;  // padded to spread over the banks
static_assert(WARPS * RING_BYTES + BUNDLE * QUERY_ROW * 2 <= SHARED_BYTES, "see attention.rs");

// Where a 16-byte chunk of a key lies in a tile; the swizzle keeps `load_matrices` free of bank conflicts.
INLINE int chunk_offset(int key, int chunk) {
  return (key * ROW_CHUNKS + (chunk ^ key % 8)) * 16;
}

// A warp's tiles: `first`, `first + step`, and so on, below `cached` keys.
class TileStream {
  const Block& block;
  const u32* pages;
  u8* ring;
  int kv_head, step, cached, next_key, next_stage = 0;
  u32 next_page;

  INLINE void look_up() { next_page = next_key < cached ? pages[next_key / PAGE_TOKENS] : 0; }

 public:
  INLINE TileStream(const Block& block, int slot, int kv_head, int first, int step, int cached, u8* ring)
      : block(block),
        pages(block.page_tables + slot * block.table_pages),
        ring(ring),
        kv_head(kv_head),
        step(step),
        cached(cached),
        next_key(first) {
    look_up();
    for (int stage = 0; stage < STAGES; stage++) fetch();
  }

  // Rows past the end become zeros, since a weight of zero would not cancel a stale NaN.
  INLINE void fetch() {
    if (next_key < cached) {
      const u64 from = cache_offset(next_page, kv_head, next_key);
      u8* to = ring + next_stage * 2 * TILE_BYTES;
      UNROLL for (int first = 0; first < TILE_KEYS * ROW_CHUNKS; first += 32) {
        const int index = first + lane_index(), key = index / ROW_CHUNKS, at = chunk_offset(key, index % ROW_CHUNKS);
        copy_async(to + at, block.keys + from + index * 8, next_key + key < cached);
        copy_async(to + TILE_BYTES + at, block.values + from + index * 8, next_key + key < cached);
      }
    }
    commit_copies();
    next_key += step, next_stage = (next_stage + 1) % STAGES;
    look_up();
  }

  // The oldest tile's keys, with its values after them.
  INLINE const u8* oldest() const {
    wait_copies<STAGES - 1>();
    __syncwarp();
    return ring + next_stage * 2 * TILE_BYTES;
  }
};

// The softmax so far. A lane has heads 2t and 2t + 1, at dims and keys g and g + 8 of each 16.
struct Running {
  float out[STEPS][4] = {}, largest[2] = {LOWEST, LOWEST}, total[2] = {};

  INLINE void add(const u8* tile, int keys, const f16x2 (&queries)[STEPS / 2][4]) {
    const int lane = lane_index(), g = lane / 4;
    float parts[4][4] = {};
    UNROLL for (int step = 0; step < STEPS; step++) {
      f16x2 a[4];
      load_matrices(a, tile + chunk_offset(lane % 16, 2 * step + lane / 16));
      mma(parts[step % 4], a, queries[step / 2][step % 2 * 2], queries[step / 2][step % 2 * 2 + 1]);
    }
    float p[4], shrink[2];
    UNROLL for (int i = 0; i < 4; i++)
      p[i] = g + i / 2 * 8 < keys ? (parts[0][i] + parts[1][i] + parts[2][i] + parts[3][i]) * SCALE : LOWEST;
    UNROLL for (int head = 0; head < 2; head++) {
      float most = fmaxf(largest[head], fmaxf(p[head], p[head + 2]));
      UNROLL for (int other = 4; other < 32; other *= 2) most = fmaxf(most, __shfl_xor_sync(ALL_LANES, most, other));
      shrink[head] = fast_exp2(largest[head] - most), largest[head] = most;
      p[head] = fast_exp2(p[head] - most), p[head + 2] = fast_exp2(p[head + 2] - most);
      total[head] = total[head] * shrink[head] + p[head] + p[head + 2];
    }
    const f16x2 b0 = transpose_matrix(to_f16x2(p[0], p[1])), b1 = transpose_matrix(to_f16x2(p[2], p[3]));
    UNROLL for (int step = 0; step < STEPS; step++) {
      f16x2 a[4];
      load_matrices_transposed(a, tile + TILE_BYTES + chunk_offset(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
      UNROLL for (int i = 0; i < 4; i++) out[step][i] *= shrink[i % 2];
      mma(out[step], a, b0, b1);
    }
  }

  // As `[BUNDLE][RESULT_ROW]`, each row ending in its largest score and its sum of weights.
  INLINE void store(float* result) {
    const int g = lane_index() / 4, t = lane_index() % 4;
    UNROLL for (int head = 0; head < 2; head++) {
      float* row = result + (2 * t + head) * RESULT_ROW;
      UNROLL for (int other = 4; other < 32; other *= 2) total[head] += __shfl_xor_sync(ALL_LANES, total[head], other);
      UNROLL for (int step = 0; step < STEPS; step++) row[16 * step + g] = out[step][head], row[16 * step + 8 + g] = out[step][head + 2];
      if (g == 0) row[DIM] = largest[head], row[DIM + 1] = total[head];
    }
  }
};

// Adds up the warps' results for one head of the bundle.
INLINE void store_split(int member, float* partial, float2* totals) {
  const auto result = [&](int warp) { return (const float*)(dynamic_shared() + warp * RING_BYTES) + member * RESULT_ROW; };
  float largest = LOWEST, total = 0.0f, weights[WARPS];
  UNROLL for (int warp = 0; warp < WARPS; warp++) largest = fmaxf(largest, result(warp)[DIM]);
  UNROLL for (int warp = 0; warp < WARPS; warp++) {
    weights[warp] = fast_exp2(result(warp)[DIM] - largest);
    total += weights[warp] * result(warp)[DIM + 1];
  }
  if (lane_index() == 0) *totals = make_float2(largest, total);
  UNROLL for (int dim = 0; dim < DIM; dim += 64) {
    float2 sum = make_float2(0, 0);
    UNROLL for (int warp = 0; warp < WARPS; warp++) {
      const float2 own = ((const float2*)(result(warp) + dim))[lane_index()];
      sum.x += weights[warp] * own.x, sum.y += weights[warp] * own.y;
    }
    ((float2*)(partial + dim))[lane_index()] = sum;
  }
}

KERNEL attend(const __grid_constant__ Block block, u64* times) {
  constexpr int WARP_HEADS = ceil_div(BUNDLE, WARPS);
  const int split = blockIdx.x, splits = gridDim.x, row = blockIdx.z, warp = warp_index(), lane = lane_index();
  const int kv_head = blockIdx.y / BUNDLES, skipped = blockIdx.y % BUNDLES * BUNDLE;
  const int first_head = kv_head * GROUP + skipped, members = min(BUNDLE, GROUP - skipped);
  reach<STARTED>(times);
  const Row token = block.batch->rows[row];
  const int cached = token.position - (row - token.run_start);
  const int first_key = (warp * splits + split) * TILE_KEYS, key_step = WARPS * splits * TILE_KEYS;
  u8* ring = dynamic_shared() + warp * RING_BYTES;
  TileStream tiles(block, token.slot, kv_head, first_key, key_step, cached, ring);
  const HeadEncoder encoder(block.query_norm, block.turns, token.position);
  await_input(times);

  f16* shared_queries = (f16*)(dynamic_shared() + WARPS * RING_BYTES);
  HeadEncoder::Raw raw[WARP_HEADS];
  UNROLL for (int i = 0; i < WARP_HEADS; i++)
    raw[i].load(block.projected + row * STRIDE + (first_head + min(i * WARPS + warp, members - 1)) * QUERY_STRIDE);
  UNROLL for (int i = 0; i < WARP_HEADS; i++) {
    float query[LANE_DIMS];
    encoder.encode(raw[i], query);
    if (i * WARPS + warp >= BUNDLE) break;
    UNROLL for (int j = 0; j < LANE_DIMS; j++) shared_queries[(i * WARPS + warp) * QUERY_ROW + 32 * j + lane] = to_f16(query[j]);
  }
  __syncthreads();
  f16x2 queries[STEPS / 2][4];
  UNROLL for (int i = 0; i < STEPS / 2; i++) load_matrices(queries[i], shared_queries + lane % 8 * QUERY_ROW + 32 * i + lane / 8 * 8);

  Running running;
  for (int key = first_key; key < cached; key += key_step) {
    running.add(tiles.oldest(), cached - key, queries);
    __syncwarp();
    tiles.fetch();
  }
  running.store((float*)ring);
  __syncthreads();
  UNROLL for (int i = 0; i < WARP_HEADS; i++) {
    const int member = i * WARPS + warp, index = (row * HEADS + first_head + member) * splits + split;
    if (member < members) store_split(member, block.partial + index * DIM, block.totals + index);
  }
  reach<DONE>(times);
}
