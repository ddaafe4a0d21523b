// Programmatic dependent launch. Kernels still run one after another, but until a block has waited for the kernel
// before, its accesses are checked for races with the kernels that could still be running.
//
// Kernels for sm_90 are compiled with -fsanitize=thread, which only makes them call the functions at the end.
#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "kernel.h"

namespace emulator {
namespace {

// Which bytes of a 64-byte line a kernel has touched.
struct Line {
  u64 read, written;
};

struct Footprint {
  const char* kernel;
  std::unordered_map<size_t, std::array<Line, 64>> pages;
};

Footprint& own = *new Footprint;
std::vector<Footprint>& unfinished = *new std::vector<Footprint>;
u64 previous_job;
bool block_awaited, block_released;
bool awaited_first;  // some block awaited before it released, so the next kernel can overlap only this one

void check_line(size_t line, u64 bytes, bool writes) {
  for (const Footprint& other : unfinished) {
    const auto page = other.pages.find(line / 64);
    if (page == other.pages.end()) continue;
    const auto [read, written] = page->second[line % 64];
    if (bytes & (written | (writes ? read : 0))) {
      fail("before its wait it %s what %s, which may still be running, %s", writes ? "writes" : "reads", other.kernel,
           bytes & written ? "writes" : "reads");
    }
  }
}

[[gnu::noinline]] void note_global(const void* pointer, size_t bytes, bool writes) {
  for (size_t at = size_t(pointer), end = at + bytes, count; at < end; at += count) {
    count = std::min(end - at, 64 - at % 64);
    const u64 mask = ~0ull >> (64 - count) << at % 64;
    if (!block_awaited) check_line(at / 64, mask, writes);
    Line& line = own.pages[at / 4096][at / 64 % 64];
    (writes ? line.written : line.read) |= mask;
  }
}

// Most accesses are to stacks and shared memory.
inline void note_access(const void* pointer, size_t bytes, bool writes) {
  if (is_in_heap(pointer)) note_global(pointer, bytes, writes);
}

}  // namespace

void begin_overlap() {
  const bool follows = launch->overlaps && jobs_started == previous_job + 1;
  if (!follows || awaited_first) unfinished.clear();
  if (follows) unfinished.push_back(std::move(own));
  own = {launch->name, {}};
  previous_job = jobs_started;
  awaited_first = false;
}

void begin_block_overlap() { block_awaited = !launch->overlaps, block_released = false; }

void await_previous_kernel() {
  if (block_awaited) return;
  yield();  // so that the other threads first do all that they could meanwhile
  block_awaited = true;
  awaited_first |= !block_released;
}

void release_next_kernel() { block_released = true; }

void note_read(const void* pointer, size_t bytes) {
  if (card().architecture >= 90) note_access(pointer, bytes, false);
}

#define HOOKS(bytes)                                                         \
  void __tsan_read##bytes(const void* at) { note_access(at, bytes, false); } \
  void __tsan_write##bytes(const void* at) { note_access(at, bytes, true); }

extern "C" {
void __tsan_init() {}
void __tsan_read_range(const void* at, size_t bytes) { note_access(at, bytes, false); }
void __tsan_write_range(const void* at, size_t bytes) { note_access(at, bytes, true); }
HOOKS(1);
HOOKS(2);
HOOKS(4);
HOOKS(8);
HOOKS(16);
}

}  // namespace emulator
