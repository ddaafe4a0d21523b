// What a compiled kernel asks of the emulator. Like all of this folder it includes no system header, since NVRTC
// has none, and so that kernels compile quickly.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace emulator {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 WHOLE_WARP = 0xffffffff;

// A module exports one of these for each kernel, as `emulated_NAME`.
struct Kernel {
  void (*call)(void** arguments);
  const u32* argument_bytes;  // ends with 0
  u32 most_threads;
};

struct Context {
  void *resume, *stack, *frame;
};

// The compiler saves whichever registers are live, and the jump is predicted well: lane after lane takes the same.
[[gnu::always_inline]] inline void switch_context(Context* from, Context* to) {
  asm volatile(
      "lea 1f(%%rip), %%rax\n mov %%rax, (%0)\n mov %%rsp, 8(%0)\n mov %%rbp, 16(%0)\n"
      "mov 8(%1), %%rsp\n mov 16(%1), %%rbp\n jmp *(%1)\n 1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
        "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
        "memory", "cc");
}

struct Thread;

// An instruction that lanes run together. The last lane to arrive does the work of all.
struct Collective {
  const char* name;
  void (*complete)(Thread* warp, u32 lanes);
  bool aligned;  // every lane must come from the same line
};

struct Thread {
  Context context;
  uint3 index;
  u32 rank;  // in the block
  const Collective* collective;
  void* operands;
  u32 mask;
  int line;
};

extern Thread* running;
extern uint3 block_index, block_size, grid_size;

// Ends the launch with a report that names the running thread.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// Each of these two stops the running thread and returns the one to run next.
Context* arrive(const Collective& collective, u32 mask, void* operands, int line);
Context* step_aside(const char* awaited);

[[gnu::always_inline]] inline void meet(const Collective& collective, u32 mask, void* operands, int line = 0) {
  Context* self = &running->context;
  switch_context(self, arrive(collective, mask, operands, line));
}

// Lets the block's other threads run. With `awaited`, it is a deadlock if none of them gets anywhere.
[[gnu::always_inline]] inline void yield(const char* awaited = nullptr) {
  Context* self = &running->context;
  switch_context(self, step_aside(awaited));
}

// The operands of each collective, which stay on their lane's stack.

struct Exchange {
  u64 value;
  u32 source;  // the lane that a shuffle reads
  u64 result;
};
extern const Collective SYNC_WARP, SHUFFLE, BALLOT, MATCH;

struct Reduction {
  u32 value;
  u32 (*combine)(u32, u32);
};
extern const Collective REDUCE;

struct Arrival {
  int barrier, threads;  // 0 threads means all that have not exited
  bool waits, vote;
  int votes;
};
extern const Collective BARRIER;

struct Fragments {
  float c[4];
  u32 a[4], b[2];
};
extern const Collective MMA;

struct Matrices {
  const void* row;
  int count;
  bool transposed;
  u32 pairs[4];
};
extern const Collective LOAD_MATRICES, STORE_MATRICES, MOVE_MATRIX;

struct Product {
  float (*sums)[4];
  const u32* a;  // null if it is in shared memory
  struct {
    int columns;
    u64 a_descriptor, b_descriptor;
    bool b_transposed, add;
  } uniform;
};
extern const Collective WGMMA, WGMMA_FENCE, WGMMA_COMMIT, WGMMA_WAIT, SET_REGISTERS;

u8* dynamic_shared();
u32 shared_address(const void* pointer);

void start_copy(void* to, const void* from, int bytes, int bytes_read);
void commit_copies();
void wait_copies(int pending_groups);

void mbarrier_init(u64* barrier, int arrivals);
void mbarrier_arrive(u64* barrier);
void mbarrier_arrive_after_copies(u64* barrier);
bool mbarrier_try_wait(u64* barrier, u32 parity);
void start_bulk_copy(void* to, const void* from, u32 bytes, u64* barrier);

void await_previous_kernel();
void release_next_kernel();

u64 nanoseconds();

template <class To, class From>
[[gnu::always_inline]] inline To bits_as(From from) {
  To to = {};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <auto KERNEL, class = decltype(KERNEL)>
struct Entry;

template <auto KERNEL, class... Arguments>
struct Entry<KERNEL, void (*)(Arguments...)> {
  static constexpr u32 BYTES[] = {sizeof(Arguments)..., 0};

  template <int... I>
  static void call([[maybe_unused]] void** arguments) {
    KERNEL(*(Arguments*)arguments[I]...);
  }

  // Takes the arguments of `__launch_bounds__`.
  static constexpr Kernel describe(u32 most_threads = 1024, u32 = 0, u32 = 0) {
    return {call<__integer_pack(int(sizeof...(Arguments)))...>, BYTES, most_threads};
  }
};

}  // namespace emulator
