// Hopper's own instructions (sm_90a). All their inline PTX is here, so that the emulator can stand in for this file.
#pragma once
#include "ptx.cuh"

// A barrier in shared memory. Its phase ends when `arrivals` threads have arrived and all expected bytes are in.
INLINE void init_barrier(u64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

INLINE void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Arrives once every `copy_async` that this thread has started is done.
INLINE void arrive_after_copies(u64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Waits for the end of the latest phase whose number has this parity. On a new barrier, parity 1 does not wait.
INLINE void wait_barrier(u64* barrier, u32 parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;\n}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Starts a copy from global to shared memory, in multiples of 16 bytes, that the barrier's phase will wait for.
// It does not arrive, and must come before this thread's arrival.
INLINE void copy_bulk(void* to, const void* from, u32 bytes, u64* barrier) {
  asm volatile(
      "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

// The same for bytes that are read once, which should not push others out of L2.
INLINE void copy_bulk_streaming(void* to, const void* from, u32 bytes, u64* barrier) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(
          shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

// Starts bringing a multiple of 16 bytes into L2.
INLINE void prefetch_bulk(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// Orders ordinary accesses to shared memory before those of `wgmma` and `copy_bulk`.
INLINE void fence_async_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Counts towards `sync_threads(id, threads)` without waiting.
INLINE void arrive_threads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Moves registers between the warpgroups of a block.
template <int REGISTERS>
INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// The inverse of `load_matrices_transposed`.
INLINE void store_matrices_transposed(void* row, const f16x2 (&in)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(shared_address(row)),
               "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
               : "memory");
}

// Comes between ordinary writes to registers and the `wgmma` that uses them.
INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING committed groups are in flight.
template <int PENDING>
INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of this register across a fence or a wait.
INLINE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
INLINE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

// The operands of `wgmma` in shared memory are panels: rows of 64 halves, from an address that is a multiple of 1024,
// with the 16-byte piece p of row r stored at p ^ (r % 8). An operand's address is that of a row 8n, plus 32 bytes
// for each step along the row. A transposed operand that is wider than 64 goes on in a panel 8192 bytes later.
INLINE u64 panel_descriptor(u32 address) {
  return 1ull << 62 | (u64)(1024 / 16) << 32 | (address / 16 + (8192 / 16 << 16));
}

#define WGMMA_TILE(n) "+f"(d[n][0]), "+f"(d[n][1]), "+f"(d[n][2]), "+f"(d[n][3])
#define WGMMA_TILES(n) WGMMA_TILE(n), WGMMA_TILE(n + 1)
#define WGMMA_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WGMMA_NAMES_32 WGMMA_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_NAMES_48 WGMMA_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define WGMMA_NAMES_64 WGMMA_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_NAMES_80 WGMMA_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define WGMMA_NAMES_96 WGMMA_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define WGMMA_NAMES_112 WGMMA_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define WGMMA_NAMES_128 WGMMA_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_NAMES_144 WGMMA_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define WGMMA_NAMES_160 WGMMA_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define WGMMA_NAMES_176 WGMMA_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define WGMMA_NAMES_192 WGMMA_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define WGMMA_NAMES_208 WGMMA_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define WGMMA_NAMES_224 WGMMA_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define WGMMA_NAMES_240 WGMMA_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define WGMMA_NAMES_256 WGMMA_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_SUMS_16 WGMMA_TILES(0)
#define WGMMA_SUMS_32 WGMMA_SUMS_16, WGMMA_TILES(2)
#define WGMMA_SUMS_48 WGMMA_SUMS_32, WGMMA_TILES(4)
#define WGMMA_SUMS_64 WGMMA_SUMS_48, WGMMA_TILES(6)
#define WGMMA_SUMS_80 WGMMA_SUMS_64, WGMMA_TILES(8)
#define WGMMA_SUMS_96 WGMMA_SUMS_80, WGMMA_TILES(10)
#define WGMMA_SUMS_112 WGMMA_SUMS_96, WGMMA_TILES(12)
#define WGMMA_SUMS_128 WGMMA_SUMS_112, WGMMA_TILES(14)
#define WGMMA_SUMS_144 WGMMA_SUMS_128, WGMMA_TILES(16)
#define WGMMA_SUMS_160 WGMMA_SUMS_144, WGMMA_TILES(18)
#define WGMMA_SUMS_176 WGMMA_SUMS_160, WGMMA_TILES(20)
#define WGMMA_SUMS_192 WGMMA_SUMS_176, WGMMA_TILES(22)
#define WGMMA_SUMS_208 WGMMA_SUMS_192, WGMMA_TILES(24)
#define WGMMA_SUMS_224 WGMMA_SUMS_208, WGMMA_TILES(26)
#define WGMMA_SUMS_240 WGMMA_SUMS_224, WGMMA_TILES(28)
#define WGMMA_SUMS_256 WGMMA_SUMS_240, WGMMA_TILES(30)
#define WGMMA_WIDTH(n, a0, a1, a2, a3, b_name, add_name, transposed_name)                                     \
  if constexpr (N == n)                                                                                       \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %" #add_name ", 0;\n"                                    \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" WGMMA_NAMES_##n "}, "               \
               "{%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}, %" #b_name ", add, 1, 1, %" #transposed_name ";\n}"    \
               : WGMMA_SUMS_##n                                                                               \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(panel_descriptor(b)), "r"((int)add),          \
                 "n"((int)TRANSPOSED))

// Starts d[64, N] = a[64, 16] b[16, N] + (add ? d : 0) in a warpgroup. Warp w has rows 16w..16w + 16, laid out as in
// `mma`: `d[n]` is columns 8n..8n + 8. The panel at shared address `b` has a row for each of the N columns or, if
// TRANSPOSED, for each of the 16 terms.
template <int N, bool TRANSPOSED>
INLINE void wgmma(float (&d)[N / 8][4], const f16x2 (&a)[4], u32 b, bool add) {
  static_assert(N % 16 == 0 && (N <= 192 || N == 256), "no instruction is spelled out for this width");
  WGMMA_WIDTH(16, 8, 9, 10, 11, 12, 13, 14);
  WGMMA_WIDTH(32, 16, 17, 18, 19, 20, 21, 22);
  WGMMA_WIDTH(48, 24, 25, 26, 27, 28, 29, 30);
  WGMMA_WIDTH(64, 32, 33, 34, 35, 36, 37, 38);
  WGMMA_WIDTH(80, 40, 41, 42, 43, 44, 45, 46);
  WGMMA_WIDTH(96, 48, 49, 50, 51, 52, 53, 54);
  WGMMA_WIDTH(112, 56, 57, 58, 59, 60, 61, 62);
  WGMMA_WIDTH(128, 64, 65, 66, 67, 68, 69, 70);
  WGMMA_WIDTH(144, 72, 73, 74, 75, 76, 77, 78);
  WGMMA_WIDTH(160, 80, 81, 82, 83, 84, 85, 86);
  WGMMA_WIDTH(176, 88, 89, 90, 91, 92, 93, 94);
  WGMMA_WIDTH(192, 96, 97, 98, 99, 100, 101, 102);
  WGMMA_WIDTH(256, 128, 129, 130, 131, 132, 133, 134);
}

// The same for N = 64, with `a` too in a panel, which has a row for each of its 64 rows.
INLINE void wgmma_from_shared(float (&d)[8][4], u32 a, u32 b, bool add) {
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %34, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" WGMMA_NAMES_64 "}, %32, %33, add, 1, 1, 0, 0;\n}"
               : WGMMA_SUMS_64
               : "l"(panel_descriptor(a)), "l"(panel_descriptor(b)), "r"((int)add));
}
