// The routed experts of a decode step of several tokens, ROW_LIMIT at most.
//
//   inner  [sorted pair][width] f16
//
// The weights no longer fit in shared memory, so each warp streams its share of all jobs through its ring.
#include "decode/jobs.cuh"
#include "decode/product.cuh"
#include "decode/residual.cuh"

using Routed = TILING(MATRIX);

#if defined(GATE_UP)
static_assert(RELEASE >= READY, "the next kernel reads the logits before it waits");
constexpr int SUM_FLOATS = WARPS * JOB_PAIRS * Routed::SUM_STRIDE;
static_assert(Routed::PARTS == WARPS && (Routed::ROUNDS == 1 || Routed::PASS_TILES == 1), "a pass has one input");
static_assert(WARPS * Routed::WarpRing::BYTES + 2 * SUM_FLOATS * 4 <= SHARED_BYTES, "see experts.rs");

// With so few rows that one mma has them all, every job multiplies every row, and the input is loaded only once.
constexpr bool EVERY_ROW = ROW_LIMIT == JOB_PAIRS;

// An epilogue: `StoreSwiGlu` for a job's pairs.
struct StoreJob : StoreSwiGlu {
  const Jobs& jobs;
  Job job;

  INLINE void operator()(bool present, int token, int column, float sum, Early early) const {
    if (EVERY_ROW) present = present && jobs.row_masks[job.expert] >> token & 1;
    StoreSwiGlu::operator()(present, EVERY_ROW ? jobs.sorted_pair(token, job.expert) : job.first + token, column, sum, early);
  }
};

// inner = silu(gate norm(h)) * up norm(h). The blocks share out the tiles of all jobs evenly.
//
//   launch  grid (processors)
KERNEL experts_gate_up(const u8* matrices, Residual residual, Routing routing, int rows, f16* inner, u64* times) {
  constexpr int TILES = Routed::TILES, ROUNDS = Routed::ROUNDS, WIDTH = TILES * 8;
  __shared__ Jobs jobs;
  __shared__ float row_factors[ROW_LIMIT];
  const int part = uniform_warp();
  reach<STARTED>(times);
  const Routed::WarpRing ring(dynamic_shared() + part * Routed::WarpRing::BYTES);
  ring.open();
  jobs.clear();
  const int forced = forced_expert(routing, min(warp_index(), rows - 1));
  auto input = input_rows<Routed, JOB_PAIRS>(residual.weighted, part, rows);
  __syncthreads();
  await_input(times);
  if (EVERY_ROW) input.load(0);
  jobs.choose(routing, rows, forced, [](int, const RowLogits&, int) {});
  store_norm_factors<ROW_LIMIT>(residual, rows, false, row_factors);
  __syncthreads();
  jobs.make_list();
  __syncthreads();

  const u32 all_tiles = jobs.count * TILES;
  const int first = all_tiles * blockIdx.x / gridDim.x, tiles = all_tiles * (blockIdx.x + 1) / gridDim.x - first;
  const auto fetch = [&](int slice) {
    // The next kernel fetches as soon as it starts, and this one's weights should be ahead of those.
    if (slice + LEAD >= tiles * ROUNDS) release_next_kernel();
    if (slice >= tiles * ROUNDS) return ring.skip();
    const u32 tile = first + slice / ROUNDS;
    const Slice<Routed> own(matrices, jobs.list[tile / TILES].expert, tile % TILES, part, slice % ROUNDS);
    ring.fetch(slice, own.units, own.bytes);
  };
  _Pragma("unroll 1") for (int slice = 0; slice < Routed::STAGES; slice++) fetch(slice);
  jobs.sort_pairs(rows, [&](int row, int) { return row_factors[row]; });
  __syncthreads();

  for (int done = 0, pass = 0; done < tiles; pass++) {
    const int tile = (u32)(first + done) % TILES, pass_tiles = min(Routed::PASS_TILES, min(tiles - done, TILES - tile));
    const Job job = jobs.list[(u32)(first + done) / TILES];
    const bool new_rows = !EVERY_ROW && (done == 0 || tile == 0);
    if (new_rows) input.place(residual.weighted, part, [&](int pair) { return jobs.rows[job.first + min(pair, (int)job.pairs - 1)]; });
    // Two buffers in turn need only one barrier a pass.
    float* sums = (float*)(dynamic_shared() + WARPS * Routed::WarpRing::BYTES) + pass % 2 * SUM_FLOATS;
    _Pragma("unroll 1") for (int step = 0; step < pass_tiles * ROUNDS; step++) {
      const int slice = done * ROUNDS + step, round = step % ROUNDS;
      const bool new_input = ROUNDS > 1 || (new_rows && step == 0);
      if (new_input && (slice > 0 || !EVERY_ROW)) input.load(round);
      if (new_input || slice == 0) input.add_up();
      multiply_slice(input, ring.await(slice), Routed::groups_of(part) - round * Routed::HELD, 1.0f, round > 0,
                     sums + part * JOB_PAIRS * Routed::SUM_STRIDE + step / ROUNDS * TILE_ROWS,
                     [&] { __syncwarp(), fetch(slice + Routed::STAGES); });
    }
    const StoreJob epilogue{{inner, WIDTH, jobs.factors}, jobs, job};
    Outputs<Routed, JOB_PAIRS, StoreJob>(epilogue, tile, pass_tiles, EVERY_ROW ? rows : job.pairs).finish(sums);
    done += pass_tiles;
  }
  reach<DONE>(times);
}

#elif defined(DOWN)
using Shared = TILING(SHARED);
constexpr int ROUTED_WARPS = WARPS - HAS_SHARED, WARP_FLOATS = ROW_LIMIT * Routed::SUM_STRIDE;
// The shared expert is a single job, which may leave stages unused.
constexpr int UNUSED_BYTES = greatest(Shared::STAGES - Shared::ROUNDS, 0) * Shared::SLICE_BYTES;
constexpr int RINGS_BYTES = ROUTED_WARPS * Routed::WarpRing::BYTES + HAS_SHARED * (Shared::WarpRing::BYTES - UNUSED_BYTES);
static_assert(Routed::PARTS == 1 && Shared::PARTS == 1 && Routed::BLOCK_TILES == 1, "a warp has a job's whole tile");
static_assert(RINGS_BYTES + WARPS * WARP_FLOATS * 4 <= SHARED_BYTES, "see experts.rs");

// Neighbouring jobs, for one warp and the block's tile. Few have more than one pair, so it multiplies a pair at a
// time. Its slices come round by round, and then job by job.
template <class T>
class JobStream {
  using Input = WarpInput<T, 1>;
  static constexpr int INPUTS_AHEAD = 2;

  const u8* matrices;
  const f16* inner;
  const Job* list;
  typename T::WarpRing ring;
  int jobs, first_pair, pairs;
  Input inputs[INPUTS_AHEAD];

  // Counting `each` to a round.
  static INLINE int round_of(int index, int each) { return T::ROUNDS > 1 ? index / each : 0; }

  INLINE void fetch(int slice) const {
    if (slice >= jobs * T::ROUNDS) return ring.skip();
    const int round = round_of(slice, jobs);
    const Slice<T> own(matrices, list[slice - round * jobs].expert, blockIdx.x, 0, round);
    ring.fetch(slice, own.units, own.bytes);
  }

  // Steps are counted like slices, but pair by pair. Past the last, any input will do.
  INLINE void place(Input& input, int step) const {
    input.place(inner, 0, [&](int) { return first_pair + (T::ROUNDS > 1 ? step % pairs : min(step, pairs - 1)); });
  }

 public:
  INLINE JobStream(const u8* matrices, const f16* inner, const Job* list, int jobs, u8* memory)
      : matrices(matrices), inner(inner), list(list), ring(memory), jobs(jobs), first_pair(0), pairs(1) {
    ring.open();
    UNROLL for (int slice = 0; slice < least(EARLY, T::STAGES); slice++) fetch(slice);
    if (jobs > 0) first_pair = list->first, pairs = list[jobs - 1].first + list[jobs - 1].pairs - first_pair;
    UNROLL for (int i = 0; i < INPUTS_AHEAD; i++) place(inputs[i], i);
  }

  // Adds each pair's product, times `factors[pair]`, to row `rows[pair]` of `sums`.
  INLINE void run(const float* factors, const u8* rows, float* sums) {
    UNROLL for (int i = 0; i < INPUTS_AHEAD; i++) inputs[i].load(round_of(i, pairs));
    UNROLL for (int slice = EARLY; slice < T::STAGES; slice++) fetch(slice);
    int ahead = INPUTS_AHEAD;
    _Pragma("unroll 1") for (int slice = 0; slice < jobs * T::ROUNDS; slice++) {
      const int round = round_of(slice, jobs);
      const Job job = list[slice - round * jobs];
      _Pragma("unroll 1") for (int pair = job.first; pair < job.first + job.pairs; pair++, ahead++) {
        inputs[0].add_up();
        multiply_slice(inputs[0], ring.await(slice), T::GROUPS - round * T::HELD, factors[pair], true,
                       sums + rows[pair] * T::SUM_STRIDE, [] {});
        UNROLL for (int i = 1; i < INPUTS_AHEAD; i++) inputs[i - 1] = inputs[i];
        if (ahead < pairs * T::ROUNDS) place(inputs[INPUTS_AHEAD - 1], ahead), inputs[INPUTS_AHEAD - 1].load(round_of(ahead, pairs));
      }
      __syncwarp();
      fetch(slice + T::STAGES);
    }
  }
};

template <class A, class B>
constexpr bool SAME = false;
template <class A>
constexpr bool SAME<A, A> = true;

// h += the weighted sum of each expert's down projection. The warps share out the jobs, and one has the shared expert.
//
//   launch  grid (tiles)
KERNEL experts_down(const u8* matrices, const u8* shared_matrix, Routing routing, int rows, const f16* inner,
                    const f16* shared_inner, Residual residual, u64* times) {
  __shared__ Jobs jobs;
  __shared__ float weights[TOP + 1][ROW_LIMIT];
  __shared__ Job shared_job;
  __shared__ u8 every_row[ROW_LIMIT];
  const int warp = uniform_warp();
  reach<STARTED>(times);
  u8* ring = dynamic_shared() + warp * Routed::WarpRing::BYTES;
  float *all_sums = (float*)(dynamic_shared() + RINGS_BYTES), *sums = all_sums + warp * WARP_FLOATS;
  for (int i = lane_index(); i < WARP_FLOATS; i += 32) sums[i] = 0.0f;
  jobs.clear();
  if (threadIdx.x == 0) shared_job = {0, 0, (u32)rows};
  if (threadIdx.x < ROW_LIMIT) every_row[threadIdx.x] = threadIdx.x;
  __syncthreads();
  jobs.choose(routing, rows, forced_expert(routing, min(warp, rows - 1)), [&](int row, const RowLogits& logits, int expert) {
    const float weight = logits.weigh(expert);
    report_expert(routing, row, expert);
    if (lane_index() <= TOP) weights[lane_index()][row] = weight;
  });
  __syncthreads();
  jobs.make_list();
  __syncthreads();
  jobs.sort_pairs(rows, [&](int row, int rank) { return weights[rank][row]; });
  __syncthreads();
  fetch_norm_weight(residual, blockIdx.x);

  const AddToResidual epilogue{residual};
  Outputs<Routed, ROW_LIMIT, AddToResidual> outputs(epilogue, blockIdx.x, 1, rows);
  const bool routed = warp < ROUTED_WARPS;
  const int first = jobs.count * warp / ROUTED_WARPS, count = jobs.count * (warp + 1) / ROUTED_WARPS - first;
  // Where the shared expert is cut like the others, one copy of the code serves both.
  if (routed || SAME<Routed, Shared>) {
    JobStream<Routed> stream(routed ? matrices : shared_matrix, routed ? inner : shared_inner,
                             routed ? jobs.list + first : &shared_job, routed ? count : 1, ring);
    await_input(times), outputs.start();
    stream.run(routed ? jobs.factors : weights[TOP], routed ? jobs.rows : every_row, sums);
  } else {
    JobStream<Shared> stream(shared_matrix, shared_inner, &shared_job, 1, ring);
    await_input(times), outputs.start();
    stream.run(weights[TOP], every_row, sums);
  }
  outputs.finish(all_sums);
  reach<DONE>(times);
}
#endif
