// A block's shared memory, and cp.async, which copies into it.
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include <vector>

#include "kernel.h"

namespace emulator {
namespace {

constexpr size_t ALIGNMENT = 1024;  // of dynamic shared memory, and the width of the margin checked before it
constexpr size_t WINDOW_BYTES = 256 << 10;

struct Region {
  u8* start;
  size_t bytes;
  u32 address;  // as instructions see it

  bool holds(const void* pointer, size_t length) const {
    const size_t offset = static_cast<const u8*>(pointer) - start;
    return offset <= bytes && length <= bytes - offset;
  }
};

Region dynamic, fixed;  // `fixed` has the `__shared__` variables of all the module's kernels
u8* window_end;
bool first_block;

struct Copy {
  void* to;
  int bytes, group;
  u8 data[16];
};

struct Copies {
  std::vector<Copy> in_flight;
  int open_group;
  u64 landed;
};

Copies* const copies = new Copies[MOST_THREADS]();

size_t written_bytes(const u8* from, const u8* to) {
  size_t count = 0;
  for (; from < to; from++) count += *from != POISON;
  return count;
}

Region thread_local_segment(void* module) {
  // Taking the address of one of its variables makes the segment exist.
  u8* marker = static_cast<u8*>(dlsym(module, "emulator_shared_marker"));
  Region segment = {marker, 0, 0};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        Region& segment = *static_cast<Region*>(found);
        for (int i = 0; i < object->dlpi_phnum; i++) {
          const Region candidate = {static_cast<u8*>(object->dlpi_tls_data), object->dlpi_phdr[i].p_memsz, 0};
          if (object->dlpi_phdr[i].p_type == PT_TLS && candidate.holds(segment.start, 1)) return segment = candidate, 1;
        }
        return 0;
      },
      &segment);
  return segment;
}

}  // namespace

void lay_out_shared() {
  if (!window_end) window_end = map_guarded(WINDOW_BYTES) + WINDOW_BYTES;
  const size_t padded = round_up(launch->dynamic_shared_bytes, ALIGNMENT);
  dynamic = {window_end - padded, launch->dynamic_shared_bytes, ALIGNMENT};
  fixed = thread_local_segment(launch->module);
  fixed.address = ALIGNMENT + padded + size_t(fixed.start) % ALIGNMENT;
  first_block = true;
}

void begin_shared() {
  memset(dynamic.start - ALIGNMENT, POISON, window_end - dynamic.start + ALIGNMENT);
  memset(fixed.start, POISON, fixed.bytes);
  for (u32 rank = 0; rank < block_size.x * block_size.y * block_size.z; rank++) copies[rank].in_flight.clear();
}

void end_shared() {
  if (written_bytes(dynamic.start - ALIGNMENT, dynamic.start) ||
      written_bytes(dynamic.start + dynamic.bytes, window_end)) {
    fail("a write outside the %zu bytes of dynamic shared memory", dynamic.bytes);
  }
  if (!first_block) return;
  first_block = false;
  // Which variables belong to this kernel is unknown, but those that it wrote do.
  const size_t used = written_bytes(fixed.start, fixed.start + fixed.bytes);
  if (used > 48 << 10 || used + dynamic.bytes > card().shared_bytes) {
    fail("too much shared memory: at least %zu static bytes and %zu dynamic", used, dynamic.bytes);
  }
}

u8* dynamic_shared() { return dynamic.start; }

bool is_shared(const void* pointer, size_t bytes) {
  return dynamic.holds(pointer, bytes) || fixed.holds(pointer, bytes);
}

void check_shared(const char* instruction, const void* pointer, size_t bytes, size_t alignment) {
  if (!is_shared(pointer, bytes)) fail("%s of %zu bytes is outside shared memory", instruction, bytes);
  if (size_t(pointer) % alignment)
    fail("%s is misaligned: its shared address needs a multiple of %zu", instruction, alignment);
}

u32 shared_address(const void* pointer) {
  if (!is_shared(pointer, 0)) fail("%p is outside shared memory", pointer);
  const Region& region = dynamic.holds(pointer, 0) ? dynamic : fixed;
  return region.address + (static_cast<const u8*>(pointer) - region.start);
}

u8* shared_pointer(u32 address, size_t bytes) {
  const Region& region = address < fixed.address ? dynamic : fixed;
  u8* pointer = region.start + address - region.address;
  if (!region.holds(pointer, bytes)) fail("shared address %#x is outside shared memory", address);
  return pointer;
}

// The copy may land at any time until it is waited for, so until then its target holds neither old bytes nor new.
void start_copy(void* to, const void* from, int bytes, int bytes_read) {
  check_shared("cp.async", to, bytes, bytes);
  if (size_t(from) % bytes) fail("cp.async is misaligned: its source %p needs a multiple of %d", from, bytes);
  Copies& own = copies[running->rank];
  Copy copy = {to, bytes, own.open_group, {}};
  note_read(from, bytes_read);
  memcpy(copy.data, from, bytes_read);
  own.in_flight.push_back(copy);
  memset(to, POISON, bytes);
}

void commit_copies() { copies[running->rank].open_group++; }

u64 copies_started() { return copies[running->rank].landed + copies[running->rank].in_flight.size(); }

void land_copies(u32 rank, u64 count) {
  Copies& own = copies[rank];
  auto copy = own.in_flight.begin();
  for (; own.landed < count; own.landed++, ++copy) memcpy(copy->to, copy->data, copy->bytes);
  own.in_flight.erase(own.in_flight.begin(), copy);
}

void wait_copies(int pending_groups) {
  const Copies& own = copies[running->rank];
  u64 count = own.landed;
  for (const Copy& copy : own.in_flight) count += copy.group < own.open_group - pending_groups;
  land_copies(running->rank, count);
}

}  // namespace emulator
