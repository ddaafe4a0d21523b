// Hopper's warpgroup instructions. Each warp does its 16 rows by itself, so no warp's wait vouches for another's.
//
// A product reads its operands at once, and they must be the same when it is waited for. Until then its sums are NaN.
#include <string.h>

#include <deque>
#include <vector>

#include "tensor.h"

namespace emulator {
namespace {

constexpr int REGISTER_FILE = 65536;

// An operand in shared memory, as its 64-bit descriptor lays it out.
class Panel {
 public:
  explicit Panel(u64 descriptor)
      : start(field(descriptor)), leading(field(descriptor >> 16)), stride(field(descriptor >> 32)) {
    if (descriptor >> 46 != 1 << 16) fail("only wgmma's 128-byte swizzle, with no base offset, is emulated");
  }

  // The 8 halves that start at term k of a row, in the K-major layout ((8, m), (T, 2)) : ((8T, SBO), (1, T)).
  const u8* along_terms(int row, int k) const { return piece(row % 8 * 128 + row / 8 * stride + k * 2); }

  // Term k of 8 rows, in the MN-major layout ((T, 8, m), (8, k)) : ((1, T, LBO), (8T, SBO)).
  const u8* along_rows(int row, int k) const {
    return piece(row % 64 * 2 + row / 64 * leading + k % 8 * 128 + k / 8 * stride);
  }

 private:
  static u32 field(u64 bits) { return (bits & 0x3fff) << 4; }

  // The swizzle works on addresses: bits 7 to 9 flip bits 4 to 6.
  const u8* piece(u32 offset) const {
    const u32 address = start + offset;
    return shared_pointer(address ^ (address >> 3 & 0x70), 16);
  }

  u32 start, leading, stride;
};

struct Piece {
  const u8* at;
  u16 halves[8];
};

struct Started {
  int group;
  float (*sums[32])[4];
  std::vector<TileC> result;  // empty once a later product has taken it over
  std::vector<Piece> read;

  const u16* take(const u8* at) {
    Piece& piece = read.emplace_back(at);
    return static_cast<u16*>(memcpy(piece.halves, at, 16));
  }
};

struct WarpState {
  std::deque<Started> in_flight;
  int open_group, products, registers;
  bool fenced;
};

WarpState* const states = new WarpState[MOST_THREADS / 32]();
bool used;

WarpState& state_of(Thread* warp, u32 lanes) {
  require_whole_warp("a warpgroup instruction", lanes);
  used = true;
  return states[warp->rank / 32];
}

TileA gather_a(Thread* warp, const Product& first, Started& started) {
  TileA a;
  if (first.a) {
    for (int lane = 0; lane < 32; lane++) a.take(lane, operands_of<Product>(warp[lane]).a);
    return a;
  }
  const Panel panel(first.uniform.a_descriptor);
  for (int i = 0; i < 32; i++) {
    memcpy(&a.pairs[i / 2][i % 2 * 4], started.take(panel.along_terms(warp->rank / 32 % 4 * 16 + i / 2, i % 2 * 8)),
           16);
  }
  return a;
}

TileB gather_b(const Panel& panel, bool transposed, int column, Started& started) {
  TileB b;
  for (int i = 0; i < 16; i++) {
    if (transposed) {
      const u16* halves = started.take(panel.along_rows(column, i));
      for (int n = 0; n < 8; n++) reinterpret_cast<u16*>(&b.pairs[i / 2][n])[i % 2] = halves[n];
    } else {
      const u16* halves = started.take(panel.along_terms(column + i / 2, i % 2 * 8));
      for (int pair = 0; pair < 4; pair++) memcpy(&b.pairs[i % 2 * 4 + pair][i / 2], halves + 2 * pair, 4);
    }
  }
  return b;
}

// The sums so far: from the product in flight on the same registers, or else from those registers.
std::vector<TileC> take_sums(WarpState& state, const Started& next, size_t tiles) {
  for (Started& earlier : state.in_flight) {
    if (earlier.sums[0] != next.sums[0] || earlier.result.empty()) continue;
    if (earlier.result.size() != tiles) fail("wgmma of two shapes on the same sums, with no wait between");
    return std::move(earlier.result);
  }
  std::vector<TileC> sums(tiles);
  for (int lane = 0; lane < 32; lane++) {
    for (size_t tile = 0; tile < tiles; tile++) sums[tile].take(lane, next.sums[lane][tile]);
    memset(next.sums[lane], POISON, tiles * 16);
  }
  return sums;
}

void start(Thread* warp, u32 lanes) {
  WarpState& state = state_of(warp, lanes);
  if (!state.fenced) fail("wgmma with no wgmma.fence before it");
  const Product& first = operands_of<Product>(*warp);
  const auto [columns, a_descriptor, b_descriptor, transposed, add] = first.uniform;
  Started started = {state.open_group, {}, {}, {}};
  for (int lane = 0; lane < 32; lane++) {
    const Product& own = operands_of<Product>(warp[lane]);
    if (own.uniform.a_descriptor != a_descriptor || own.uniform.b_descriptor != b_descriptor ||
        own.uniform.add != add) {
      fail_in(warp[lane], "the lanes of a wgmma disagree on its descriptors or on whether to add");
    }
    started.sums[lane] = own.sums;
  }
  started.result = take_sums(state, started, columns / 8);
  started.read.reserve(2 * columns + 32);
  const TileA a = gather_a(warp, first, started);
  const Panel b(b_descriptor);
  for (int tile = 0; tile < columns / 8; tile++) {
    if (!add) started.result[tile] = {};
    multiply_add(a, gather_b(b, transposed, 8 * tile, started), started.result[tile]);
  }
  state.in_flight.push_back(std::move(started));
  state.products++;
}

void land(const Started& started) {
  for (const Piece& piece : started.read) {
    if (memcmp(piece.at, piece.halves, 16)) {
      fail("shared address %#x changed while this warp's wgmma was reading it", shared_address(piece.at));
    }
  }
  for (int lane = 0; lane < 32; lane++) {
    for (size_t tile = 0; tile < started.result.size(); tile++) {
      float* sums = started.sums[lane][tile];
      const u32* bits = reinterpret_cast<const u32*>(sums);
      if (~(bits[0] & bits[1] & bits[2] & bits[3])) fail("sums were written while their wgmma was in flight");
      started.result[tile].give(lane, sums);
    }
  }
}

void wait(Thread* warp, u32 lanes) {
  WarpState& state = state_of(warp, lanes);
  const int unfinished = state.open_group - operands_of<int>(*warp);
  for (; !state.in_flight.empty() && state.in_flight.front().group < unfinished; state.in_flight.pop_front()) {
    land(state.in_flight.front());
  }
}

}  // namespace

const Collective WGMMA = {"wgmma", start, true};
const Collective WGMMA_WAIT = {"wgmma.wait_group", wait, true};
const Collective WGMMA_FENCE = {"wgmma.fence", [](Thread* warp, u32 lanes) { state_of(warp, lanes).fenced = true; },
                                true};
const Collective WGMMA_COMMIT = {"wgmma.commit_group",
                                 [](Thread* warp, u32 lanes) { state_of(warp, lanes).open_group++; }, true};
const Collective SET_REGISTERS = {
    "setmaxnreg", [](Thread* warp, u32 lanes) { state_of(warp, lanes).registers = operands_of<int>(*warp); }, true};

void end_warpgroups(int warp_count) {
  if (!used) return;
  used = false;
  // No thread starts with more than this, and setmaxnreg only shares out what the block started with.
  const int at_launch = REGISTER_FILE / (32 * warp_count) / 8 * 8;
  int registers = 0;
  for (int warp = 0; warp < int(round_up(warp_count, 4)); warp++) {
    const WarpState &state = states[warp], &leader = states[warp / 4 * 4];
    if (state.products != leader.products || state.registers != leader.registers) {
      fail("warp %d did not run the same wgmma and setmaxnreg as the rest of its warpgroup", warp);
    }
    if (!state.in_flight.empty()) fail("warp %d ends with a wgmma in flight", warp);
    if (warp < warp_count) registers += state.registers ? state.registers : at_launch;
  }
  if (registers > at_launch * warp_count)
    fail("setmaxnreg asks for more registers than the block has, so it would hang");
  for (int warp = 0; warp < warp_count; warp++) states[warp] = {};
}

}  // namespace emulator
