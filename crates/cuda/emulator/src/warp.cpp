// The instructions that a warp's lanes run together. Fragment layouts are those of the PTX ISA, where a lane's
// group is lane / 4 and its place in the group is lane % 4.
#include <string.h>

#include "tensor.h"

namespace emulator {
namespace {

void shuffle(Thread* warp, u32 lanes) {
  for_each_bit(lanes, [&](int lane) {
    Exchange& own = operands_of<Exchange>(warp[lane]);
    // The value of a lane that takes no part is undefined.
    own.result = lanes >> own.source & 1 ? operands_of<Exchange>(warp[own.source]).value : ~0ull;
  });
}

u32 lanes_holding(Thread* warp, u32 lanes, u64 value) {
  u32 found = 0;
  for_each_bit(lanes, [&](int lane) { found |= u32(operands_of<Exchange>(warp[lane]).value == value) << lane; });
  return found;
}

void ballot(Thread* warp, u32 lanes) {
  const u32 votes = lanes & ~lanes_holding(warp, lanes, 0);
  for_each_bit(lanes, [&](int lane) { operands_of<Exchange>(warp[lane]).result = votes; });
}

void match(Thread* warp, u32 lanes) {
  for_each_bit(lanes, [&](int lane) {
    Exchange& own = operands_of<Exchange>(warp[lane]);
    own.result = lanes_holding(warp, lanes, own.value);
  });
}

void reduce(Thread* warp, u32 lanes) {
  Reduction total = operands_of<Reduction>(warp[__builtin_ctz(lanes)]);
  for_each_bit(lanes & (lanes - 1),
               [&](int lane) { total.value = total.combine(total.value, operands_of<Reduction>(warp[lane]).value); });
  for_each_bit(lanes, [&](int lane) { operands_of<Reduction>(warp[lane]).value = total.value; });
}

// mma.m16n8k16 with f16 inputs and f32 sums.
void mma(Thread* warp, u32 lanes) {
  require_whole_warp("mma", lanes);
  TileA a;
  TileB b;
  TileC c;
  for (int lane = 0; lane < 32; lane++) {
    const Fragments& own = operands_of<Fragments>(warp[lane]);
    a.take(lane, own.a);
    c.take(lane, own.c);
    b.pairs[lane % 4][lane / 4] = own.b[0];
    b.pairs[lane % 4 + 4][lane / 4] = own.b[1];
  }
  multiply_add(a, b, c);
  for (int lane = 0; lane < 32; lane++) c.give(lane, operands_of<Fragments>(warp[lane]).c);
}

u32 pair_of_column(const u16 (&matrix)[8][8], int lane) {
  return matrix[lane % 4 * 2][lane / 4] | u32(matrix[lane % 4 * 2 + 1][lane / 4]) << 16;
}

u8* row_of(Thread& owner) {
  const void* row = operands_of<Matrices>(owner).row;
  if (!is_shared(row, 16) || size_t(row) % 16) fail_in(owner, "a matrix row is misaligned or outside shared memory");
  return static_cast<u8*>(const_cast<void*>(row));
}

// ldmatrix.m8n8: lanes 8i to 8i + 7 point at the rows of matrix i.
void load_matrices(Thread* warp, u32 lanes) {
  require_whole_warp("ldmatrix", lanes);
  const Matrices& first = operands_of<Matrices>(*warp);
  for (int i = 0; i < first.count; i++) {
    u16 matrix[8][8];
    for (int row = 0; row < 8; row++) memcpy(matrix[row], row_of(warp[8 * i + row]), 16);
    for (int lane = 0; lane < 32; lane++) {
      operands_of<Matrices>(warp[lane]).pairs[i] =
          first.transposed ? pair_of_column(matrix, lane) : reinterpret_cast<const u32*>(matrix)[lane];
    }
  }
}

// stmatrix.m8n8
void store_matrices(Thread* warp, u32 lanes) {
  require_whole_warp("stmatrix", lanes);
  const Matrices& first = operands_of<Matrices>(*warp);
  for (int i = 0; i < first.count; i++) {
    u16 held[8][8];
    for (int lane = 0; lane < 32; lane++)
      reinterpret_cast<u32*>(held)[lane] = operands_of<Matrices>(warp[lane]).pairs[i];
    for (int row = 0; row < 8; row++) {
      u16* to = reinterpret_cast<u16*>(row_of(warp[8 * i + row]));
      for (int column = 0; column < 8; column++) to[column] = first.transposed ? held[column][row] : held[row][column];
    }
  }
}

// movmatrix.m8n8.trans
void move_matrix(Thread* warp, u32 lanes) {
  require_whole_warp("movmatrix", lanes);
  u16 matrix[8][8];
  for (int lane = 0; lane < 32; lane++) memcpy(&matrix[lane / 4][lane % 4 * 2], warp[lane].operands, 4);
  for (int lane = 0; lane < 32; lane++) operands_of<u32>(warp[lane]) = pair_of_column(matrix, lane);
}

}  // namespace

const Collective SYNC_WARP = {"__syncwarp", [](Thread*, u32) {}, false};
const Collective SHUFFLE = {"shuffle", shuffle, false};
const Collective BALLOT = {"vote", ballot, false};
const Collective MATCH = {"match", match, false};
const Collective REDUCE = {"reduction", reduce, false};
const Collective MMA = {"mma", mma, true};
const Collective LOAD_MATRICES = {"ldmatrix", load_matrices, true};
const Collective STORE_MATRICES = {"stmatrix", store_matrices, true};
const Collective MOVE_MATRIX = {"movmatrix", move_matrix, true};

}  // namespace emulator
