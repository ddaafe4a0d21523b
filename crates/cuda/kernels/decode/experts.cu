// The routed experts of a decode step of ROW_LIMIT tokens, so few that each (token, expert) pair is a job of its own.
// Where two tokens share an expert, L2 serves the second.
//
//   inner  [row][TOP][width] f16
#include "decode/product.cuh"
#include "decode/residual.cuh"
#include "decode/routing.cuh"

using Routed = TILING(MATRIX);

#if defined(GATE_UP)
static_assert(RELEASE >= READY, "the next kernel reads the logits before it waits");

// inner = silu(gate norm(h)) * up norm(h)
//
//   launch  grid (blocks of the tiling, TOP, rows)
KERNEL experts_gate_up(const u8* matrices, Residual residual, Routing routing, f16* inner, u64* times) {
  constexpr int WIDTH = Routed::TILES * 8;
  __shared__ int slot;
  __shared__ float factor;
  const int rank = blockIdx.y, row = ROW_LIMIT > 1 ? blockIdx.z : 0;
  reach<STARTED>(times);
  BlockProduct<Routed, 1> product(matrices, blockIdx.x);
  const int forced = forced_expert(routing, row);
  residual = from_row(residual, row);
  auto input = input_rows<Routed, 1>(residual.weighted, warp_index(), 1);
  await_input(times);
  input.load(0);
  if (uniform_warp() == 0) {
    const int mine = RowLogits(routing, row).choose(rank + 1, forced);
    if (lane_index() == rank) slot = place_of(routing, mine);
  }
  store_norm_factors<1>(residual, 1, false, &factor);
  __syncthreads();
  if (!on_host(slot)) {
    product.skip_matrices(slot);
    product.prefetch();
    // The next kernel fetches as soon as it starts, and this one's weights should be ahead of those.
    if (RELEASE > READY) release_next_kernel();
    product.run(input, 1, StoreSwiGlu{inner + (row * TOP + rank) * WIDTH, WIDTH, &factor});
  }
  reach<DONE>(times);
}

#elif defined(DOWN)
using Shared = TILING(SHARED);
constexpr int ROUTED_WARPS = TOP * Routed::PARTS, SUM_ROWS = ROW_LIMIT > 1 ? 4 : 1;
constexpr int WARP_RING_BYTES = ROW_LIMIT * Routed::WarpRing::BYTES;
// With several rows the routed experts fill the shared memory, and the shared expert comes straight from L2.
constexpr int RINGS_BYTES = ROUTED_WARPS * WARP_RING_BYTES + (ROW_LIMIT > 1 ? 0 : (WARPS - ROUTED_WARPS) * Shared::WarpRing::BYTES);
static_assert(Routed::BLOCK_TILES == 1 && Shared::BLOCK_TILES == 1 && ROW_LIMIT <= SUM_ROWS, "both kinds share one sum");

// It follows the rings. Static shared memory would be padded to a kilobyte, for which there is no room.
struct Workspace {
  float sums[WARPS][SUM_ROWS * Routed::SUM_STRIDE];
  float weights[ROW_LIMIT][TOP + 1];
  int slots[ROW_LIMIT][TOP];
};
static_assert(RINGS_BYTES + sizeof(Workspace) <= SHARED_BYTES, "see experts.rs");

INLINE u8* routed_ring(int warp, int row) { return dynamic_shared() + warp * WARP_RING_BYTES + row * Routed::WarpRing::BYTES; }

// One part of each row's expert of one rank. `ready` waits for the input. Only EARLY rows are fetched before that,
// one at a time, since more would hold up the last weights of the kernel before.
template <class Ready>
INLINE void multiply_routed(const u8* matrices, const f16* inner, Workspace& work, int warp, Ready ready) {
  const int rank = warp / Routed::PARTS, part = warp % Routed::PARTS;
  const auto product = [&](int row) {
    return WarpProduct<Routed, 1>(matrices + work.slots[row][rank] * Routed::BYTES, blockIdx.x, part, routed_ring(warp, row));
  };
  WarpInput<Routed, 1> inputs[ROW_LIMIT];
  UNROLL for (int row = 0; row < ROW_LIMIT; row++) {
    if (row > 0 && row < EARLY && !on_host(work.slots[row - 1][rank])) product(row - 1).await_first();
    if (!on_host(work.slots[row][rank]) && row < EARLY) product(row).prefetch();
    inputs[row] = input_rows<Routed, 1>(inner + (row * TOP + rank) * Routed::GROUPS * GROUP_COLUMNS, part, 1);
  }
  ready();
  UNROLL for (int row = 0; row < ROW_LIMIT; row++) inputs[row].load(0);
  UNROLL for (int row = EARLY; row < ROW_LIMIT; row++) {
    if (!on_host(work.slots[row][rank])) product(row).prefetch();
  }
  UNROLL for (int row = 0; row < ROW_LIMIT; row++) {
    float* sums = work.sums[warp] + row * Routed::SUM_STRIDE;
    if (!on_host(work.slots[row][rank])) product(row).multiply(inputs[row], 0, sums, work.weights[row][rank]);
    else if (lane_index() < TILE_ROWS) sums[lane_index()] = 0.0f;
  }
}

// One part of the shared expert, for every row. Its input is as old as the logits, so it need not wait.
INLINE void multiply_shared(const u8* matrix, const f16* inner, Workspace& work, int warp) {
  const int part = warp - ROUTED_WARPS;
  auto input = input_rows<Shared, SUM_ROWS>(inner, part, ROW_LIMIT);
  const float weight = work.weights[min(input.row_of(0), ROW_LIMIT - 1)][TOP];
  if constexpr (ROW_LIMIT == 1) {
    u8* ring = dynamic_shared() + ROUTED_WARPS * WARP_RING_BYTES + part * Shared::WarpRing::BYTES;
    const WarpProduct<Shared, SUM_ROWS> product(matrix, blockIdx.x, part, ring);
    product.open(), product.prefetch(), input.load(0);
    product.multiply(input, 0, work.sums[warp], weight);
  } else {
    _Pragma("unroll 1") for (int round = 0; round < Shared::ROUNDS; round++) {
      input.load(round);
      input.add_up();
      multiply_slice(input, Slice<Shared>(matrix, 0, blockIdx.x, part, round).units,
                     Shared::groups_of(part) - round * Shared::HELD, weight, round > 0, work.sums[warp], [] {});
    }
  }
}

// h += the weighted sum of each expert's down projection.
//
//   launch  grid (tiles)
KERNEL experts_down(const u8* matrices, const u8* shared_matrix, Routing routing, const f16* inner,
                    const f16* shared_inner, Residual residual, u64* times) {
  Workspace& work = *(Workspace*)(dynamic_shared() + RINGS_BYTES);
  const int warp = uniform_warp(), lane = lane_index();
  reach<STARTED>(times);
  UNROLL for (int row = 0; row < ROW_LIMIT; row++) {
    if (warp < ROUTED_WARPS) Routed::WarpRing(routed_ring(warp, row)).open();
  }
  _Pragma("unroll 1") for (int row = warp; row < ROW_LIMIT; row += WARPS) {
    const RowLogits logits(routing, row);
    const int expert = logits.choose(TOP, forced_expert(routing, row));
    const float weight = logits.weigh(expert);
    report_expert(routing, row, expert);
    if (lane < TOP) work.slots[row][lane] = place_of(routing, expert);
    if (lane <= TOP) work.weights[row][lane] = weight;
  }
  __syncthreads();

  const AddToResidual epilogue{residual};
  Outputs<Routed, SUM_ROWS, AddToResidual> outputs(epilogue, blockIdx.x, 1, ROW_LIMIT);
  const auto ready = [&] { await_input(times), outputs.start(); };
  fetch_norm_weight(residual, blockIdx.x);
  if (warp < ROUTED_WARPS) multiply_routed(matrices, inner, work, warp, ready);
  else multiply_shared(shared_matrix, shared_inner, work, warp), ready();
  outputs.finish(work.sums[0]);
  reach<DONE>(times);
}
#endif
