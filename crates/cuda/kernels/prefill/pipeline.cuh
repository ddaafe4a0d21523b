// A ring of stages in shared memory, filled from global memory ahead of the warps that use them.
//
// A loader is a stream of items: `done()` says that none is left, and `load(stage)` starts the copies of the next,
// which takes BYTES.
// If HOPPER, one more warpgroup runs it and barriers mark each stage full or empty, so that consumers never wait for
// each other. Otherwise the consumers run it themselves, and taking a stage gives up the one before.
#pragma once
#include "prefill/tensor.cuh"

// The host gives THREADS and SHARED_BYTES, with which RESIDENT blocks fill an SM.
constexpr int CONSUMERS = HOPPER ? THREADS - 128 : THREADS;
constexpr int LOADERS = HOPPER ? 128 : THREADS;

INLINE int loader_index() { return threadIdx.x % LOADERS; }

// Where a loader puts an item.
struct Stage {
  u8* bytes;
  u64* full;

  // All loading threads call this alike.
  template <int BYTES>
  INLINE void copy(int offset, const void* from) const {
#if HOPPER
    if (loader_index() == 0) copy_bulk(bytes + offset, from, BYTES, full);
#else
    UNROLL for (int i = 0; i < ceil_div(BYTES, 16 * LOADERS); i++) {
      const int at = 16 * (i * LOADERS + loader_index());
      if (at < BYTES) copy_async(bytes + offset + at, (const u8*)from + at);
    }
#endif
  }
};

// The kernel keeps the first RESERVED bytes of shared memory for itself.
template <class Loader, int RESERVED>
class Pipeline {
  static constexpr int MOST_STAGES = 8;
  static constexpr int BARRIER_BYTES = HOPPER ? 2 * MOST_STAGES * sizeof(u64) : 0;
  static constexpr int STAGE_BYTES = ceil_div(Loader::BYTES, 1024) * 1024;

 public:
  static constexpr int STAGES = least((SHARED_BYTES - RESERVED - BARRIER_BYTES) / STAGE_BYTES, MOST_STAGES);
  static_assert(STAGES >= 2 && RESERVED % 1024 == 0, "two aligned stages must fit in shared memory");

  INLINE Pipeline(const Loader& loader) : loader(loader) {}

  // Calls `consume` in the consumers. It must take every item, and release them in order.
  template <class Consume>
  INLINE void run(Consume consume) {
#if HOPPER
    if (threadIdx.x < STAGES) {
      init_barrier(full(threadIdx.x), LOADERS);
      init_barrier(empty(threadIdx.x), CONSUMERS);
      fence_async_shared();
    }
    __syncthreads();
    // Three warpgroups start with equal shares of the registers, and the loader keeps only its REGISTERS.
    constexpr int SHARE = 65536 / RESIDENT / THREADS / 8 * 8;
    if (uniform(threadIdx.x / 128) == CONSUMERS / 128) {
      if constexpr (THREADS == 384) shrink_registers<Loader::REGISTERS>();
      produce();
    } else {
      if constexpr (THREADS == 384) grow_registers<(3 * SHARE - Loader::REGISTERS) / 16 * 8>();
      consume();
    }
#else
    loader.start();
    for (int index = 0; index < STAGES - 1; index++) load_into(index);
    consume();
#endif
  }

  // Waits for the next item.
  INLINE const u8* take() {
#if HOPPER
    // As in FlashAttention-3's paged loads, the barrier alone orders `copy_async` before `wgmma`. A proxy fence here
    // would put a memory barrier in every round.
    wait_barrier(full(taken), parity);
#else
    wait_copies<STAGES - 2>();
    __syncthreads();
    load_into(taken ? taken - 1 : STAGES - 1);
#endif
    const u8* item = stage(taken);
    advance();
    return item;
  }

  // Gives back the oldest item that was taken. Its products must be over. Every thread arrives: one lane for a warp
  // is no faster, and compute-sanitizer takes the other lanes' reads for races.
  INLINE void release() {
#if HOPPER
    arrive(empty(released));
    released = released == STAGES - 1 ? 0 : released + 1;
#endif
  }

 private:
  Loader loader;
  int taken = 0, released = 0;
  u32 parity = 0;

  static INLINE u8* stage(int index) { return dynamic_shared() + RESERVED + index * STAGE_BYTES; }
  static INLINE u64* full(int index) { return (u64*)stage(STAGES) + index; }
  static INLINE u64* empty(int index) { return full(STAGES + index); }

  INLINE void advance() {
    if (++taken == STAGES) taken = 0, parity ^= 1;
  }

#if HOPPER
  INLINE void produce() {
    for (loader.start(); !loader.done(); advance()) {
      wait_barrier(empty(taken), parity ^ 1);
      loader.load(Stage{stage(taken), full(taken)});
      arrive_after_copies(full(taken));
    }
    commit_copies();
    wait_copies<0>();
  }
#else
  INLINE void load_into(int index) {
    if (!loader.done()) loader.load(Stage{stage(index), nullptr});
    commit_copies();
  }
#endif
};
