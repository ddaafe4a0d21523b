// Programmatic dependent launch. Kernels still run one after another, but until a block has waited for the kernel
// before, it may not read what kernels that could still be running have written, nor write any global memory.
//
// Kernels for sm_90 are compiled with -fsanitize=thread, which only makes them call the functions at the end.
#include <algorithm>
#include <unordered_map>

#include "kernel.h"

namespace emulator {
namespace {

// A bit for each byte, by 64-byte line.
using Bytes = std::unordered_map<size_t, u64>;

Bytes &written = *new Bytes, &unsettled = *new Bytes;  // by this kernel, and by those that may still be running
u64 previous_job;
bool block_awaited, block_released;
bool awaited_first;  // some block awaited before it released, so the next kernel can overlap only this one

template <class Visit>
void for_each_line(const void* pointer, size_t bytes, Visit visit) {
  for (size_t at = size_t(pointer), end = at + bytes, count; at < end; at += count) {
    count = std::min(end - at, 64 - at % 64);
    visit(at / 64, ~0ull >> (64 - count) << at % 64);
  }
}

void note_write(const void* pointer, size_t bytes) {
  if (is_on_stack(pointer) || is_shared(pointer, 0)) return;
  if (!block_awaited) fail("a write to global memory before waiting for the previous kernel");
  for_each_line(pointer, bytes, [](size_t line, u64 mask) { written[line] |= mask; });
}

}  // namespace

void begin_overlap() {
  if (!launch->overlaps || jobs_started != previous_job + 1) written = {}, unsettled = {};
  if (awaited_first) unsettled = {};
  for (const auto& [line, mask] : written) unsettled[line] |= mask;
  written = {};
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
  if (block_awaited) return;
  for_each_line(pointer, bytes, [](size_t line, u64 mask) {
    const auto found = unsettled.find(line);
    if (found != unsettled.end() && found->second & mask) {
      fail("a read, before waiting for the previous kernel, of what a kernel that may still be running writes");
    }
  });
}

#define HOOKS(bytes)                                                \
  void __tsan_read##bytes(const void* at) { note_read(at, bytes); } \
  void __tsan_write##bytes(const void* at) { note_write(at, bytes); }

extern "C" {
void __tsan_init() {}
void __tsan_read_range(const void* at, size_t bytes) { note_read(at, bytes); }
void __tsan_write_range(const void* at, size_t bytes) { note_write(at, bytes); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
}

}  // namespace emulator
