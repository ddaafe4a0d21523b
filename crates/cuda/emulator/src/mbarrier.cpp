// Hopper's barriers in shared memory, and the copies that signal them. A copy lands when a thread waits for it.
#include <string.h>

#include <deque>
#include <map>
#include <vector>

#include "kernel.h"

namespace emulator {
namespace {

constexpr int MOST_COUNTED = (1 << 20) - 1;  // arrivals or bytes
constexpr u64 INITIALISED = 0x6d62'6172'7269'6572;

// A bulk copy or, with no `to`, the arrival that follows a thread's cp.async.
struct Signal {
  void* to;
  std::vector<u8> data;
  u32 rank;
  u64 copies;
};

struct State {
  int arrivals, missing_arrivals, missing_bytes;
  u32 parity;  // of the phase in progress
  std::deque<Signal> in_flight;
};

std::map<const u64*, State>& states = *new std::map<const u64*, State>;

State& state_of(const u64* barrier) {
  check_shared("an mbarrier", barrier, 8, 8);
  if (*barrier != INITIALISED) fail("an mbarrier is not initialised, or has been overwritten");
  return states[barrier];
}

void count(State& state, int arrivals, int bytes) {
  state.missing_arrivals -= arrivals, state.missing_bytes -= bytes;
  if (state.missing_arrivals < 0) fail("more than %d arrivals in one phase of an mbarrier", state.arrivals);
  if (state.missing_bytes > MOST_COUNTED) fail("an mbarrier expects %d bytes", state.missing_bytes);
  if (!state.missing_arrivals && !state.missing_bytes) state.parity ^= 1, state.missing_arrivals = state.arrivals;
  note_progress();
}

}  // namespace

void mbarrier_init(u64* barrier, int arrivals) {
  check_shared("an mbarrier", barrier, 8, 8);
  if (arrivals < 1 || arrivals > MOST_COUNTED) fail("an mbarrier for %d arrivals", arrivals);
  *barrier = INITIALISED;
  states[barrier] = {arrivals, arrivals, 0, 0, {}};
}

void mbarrier_arrive(u64* barrier) { count(state_of(barrier), 1, 0); }

void mbarrier_arrive_after_copies(u64* barrier) {
  state_of(barrier).in_flight.push_back({nullptr, {}, running->rank, copies_started()});
  note_progress();
}

void start_bulk_copy(void* to, const void* from, u32 bytes, u64* barrier) {
  check_shared("a bulk copy", to, bytes, 16);
  if (size_t(from) % 16 || bytes % 16) fail("a bulk copy of %u bytes from %p is misaligned", bytes, from);
  State& state = state_of(barrier);
  count(state, 0, -bytes);
  note_read(from, bytes);
  const u8* source = static_cast<const u8*>(from);
  state.in_flight.push_back({to, {source, source + bytes}, 0, 0});
  memset(to, POISON, bytes);
}

bool mbarrier_try_wait(u64* barrier, u32 parity) {
  if (parity > 1) fail("%u is not a parity", parity);
  State& state = state_of(barrier);
  for (; state.parity == parity && !state.in_flight.empty(); state.in_flight.pop_front()) {
    const Signal& signal = state.in_flight.front();
    if (signal.to)
      memcpy(signal.to, signal.data.data(), signal.data.size());
    else
      land_copies(signal.rank, signal.copies);
    count(state, !signal.to, signal.data.size());
  }
  if (state.parity != parity) note_progress();
  return state.parity != parity;
}

void end_mbarriers() {
  for (const auto& [barrier, state] : states) {
    if (state.missing_bytes) fail("the block ends with a bulk copy that no thread has waited for");
  }
  states.clear();
}

}  // namespace emulator
