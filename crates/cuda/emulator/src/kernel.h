// What the parts that run a kernel share. Only the device's thread touches any of it.
#pragma once
#include <stddef.h>

#include "runtime.h"

namespace emulator {

constexpr u32 MOST_THREADS = 1024;
constexpr u8 POISON = 0xff;  // NaN as a float or a half, and far out of range as an index

enum class Order { forward, reverse, random };

struct Card {
  int architecture;  // such as 86
  int multiprocessors;
  u32 shared_bytes;  // that a block may opt in to
  size_t memory_bytes;
  Order order;
  u64 seed;
};
const Card& card();

struct Launch {
  const char* name;
  const Kernel* kernel;
  const char* module_path;
  void* module;  // from dlopen
  uint3 grid, block;
  u32 dynamic_shared_bytes;
  void** arguments;
  bool overlaps;  // may start before the kernel before it has ended
};
extern const Launch* launch;

// fault.cpp. Returns the report of the launch's fault, or null.
const char* run_guarded(const Launch& launch);
// Like `fail`, for a thread that is not running.
[[noreturn, gnu::format(printf, 2, 3)]] void fail_in(Thread& thread, const char* format, ...);
extern volatile u64 blocks_started;

// block.cpp
void run_grid();
bool is_on_stack(const void* pointer);
// Tells the search for deadlocks that a thread has done something that another may be waiting for.
void note_progress();

// shared.cpp
void lay_out_shared();
void begin_shared();
void end_shared();
bool is_shared(const void* pointer, size_t bytes);
void check_shared(const char* instruction, const void* pointer, size_t bytes, size_t alignment);
u8* shared_pointer(u32 address, size_t bytes);
// How many cp.async the running thread has started, and completing a thread's first `count`.
u64 copies_started();
void land_copies(u32 rank, u64 count);

// mbarrier.cpp and wgmma.cpp. These check what a block leaves behind, and forget it.
void end_mbarriers();
void end_warpgroups(int warp_count);

// overlap.cpp
void begin_overlap();
void begin_block_overlap();
void note_read(const void* pointer, size_t bytes);

// stream.cpp. Counts launches, copies and all else that the device has run.
extern u64 jobs_started;

// memory.cpp. Says where an address lies among the allocations.
void describe_address(const void* pointer, char* text, size_t capacity);
// Device and pinned memory come from one range of addresses, which Linux leaves empty.
constexpr size_t HEAP_START = 1ull << 45, HEAP_BYTES = 1ull << 44;
inline bool is_in_heap(const void* pointer) { return size_t(pointer) - HEAP_START < HEAP_BYTES; }
// Readable and writable pages between two that fault.
u8* map_guarded(size_t bytes);

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

template <class Operands>
Operands& operands_of(Thread& thread) {
  return *static_cast<Operands*>(thread.operands);
}

template <class Visit>
void for_each_bit(u32 bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
}

}  // namespace emulator
