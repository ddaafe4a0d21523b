// Runs a grid one block at a time, with a fiber for each thread.
//
// A lane runs until it needs other lanes, and a warp until it needs other warps. That spreads threads as far apart as
// the kernel's barriers allow, so a missing one shows as a wrong result.
#include <numeric>

#include "kernel.h"

namespace emulator {

Thread* running;
uint3 block_index, block_size, grid_size;

namespace {

constexpr size_t STACK_BYTES = 128 << 10;
constexpr int BARRIERS = 16;

// Sets of lanes.
struct Warp {
  u32 alive, ready;
  u32 gathered;  // at a collective that lacks other lanes
  u32 aside;     // yielded
};

struct Barrier {
  int expected, arrived, votes;
  u32 waiting_warps;
};

Thread threads[MOST_THREADS];
u8* stacks[MOST_THREADS];
const char* awaited_by[MOST_THREADS];
Warp warps[MOST_THREADS / 32];
Barrier barriers[BARRIERS];
int warp_count, live_warps;
Warp* current;  // null when any warp may be next
bool progressed;
Context host;
Order order;
u64 random_state;

u32 random_number() {
  random_state = random_state * 6364136223846793005 + 1442695040888963407;
  return random_state >> 33;
}

int pick(u32 bits) {
  if (order == Order::forward) return __builtin_ctz(bits);
  if (order == Order::reverse) return 31 - __builtin_clz(bits);
  const u32 later = bits & WHOLE_WARP << random_number() % 32;
  return __builtin_ctz(later ? later : bits);
}

u32 warps_with(u32 Warp::* lanes) {
  u32 found = 0;
  for (int warp = 0; warp < warp_count; warp++) found |= u32(warps[warp].*lanes != 0) << warp;
  return found;
}

Thread* threads_of(const Warp& warp) { return threads + (&warp - warps) * 32; }

[[noreturn]] void report_deadlock() {
  if (const u32 split = warps_with(&Warp::gathered)) {
    const Warp& warp = warps[__builtin_ctz(split)];
    Thread& thread = threads_of(warp)[__builtin_ctz(warp.gathered)];
    u32 absent = thread.mask & warp.alive;
    for_each_bit(warp.gathered, [&](int lane) {
      const Thread& other = threads_of(warp)[lane];
      if (other.collective == thread.collective && other.mask == thread.mask) absent &= ~(1u << lane);
    });
    if (absent & ~warp.aside)
      fail_in(thread, "deadlock: lanes %#010x never reach this %s", absent, thread.collective->name);
  }
  if (const u32 waiting = warps_with(&Warp::aside)) {
    const Warp& warp = warps[__builtin_ctz(waiting)];
    Thread& thread = threads_of(warp)[__builtin_ctz(warp.aside)];
    fail_in(thread, "deadlock: waiting for %s (so are warps %#x)", awaited_by[thread.rank], waiting);
  }
  const Warp& warp = warps[__builtin_ctz(warps_with(&Warp::alive))];
  Thread& thread = threads_of(warp)[__builtin_ctz(warp.alive)];
  const int id = operands_of<Arrival>(thread).barrier;
  fail_in(thread, "deadlock: only %d threads reach barrier %d", barriers[id].arrived, id);
}

[[gnu::noinline]] Warp* choose_warp() {
  if (!warps_with(&Warp::ready)) {
    if (!progressed || !warps_with(&Warp::aside)) report_deadlock();
    progressed = false;
    for (Warp& warp : warps) warp.ready = warp.aside, warp.aside = 0;
  }
  return &warps[pick(warps_with(&Warp::ready))];
}

inline Context* next_thread() {
  if (!current || !current->ready) current = choose_warp();
  const int lane = pick(current->ready);
  current->ready &= ~(1u << lane);
  running = threads_of(*current) + lane;
  return &running->context;
}

// Completes the collective that `waiter` is at, if its other lanes are there too.
[[gnu::noinline]] void try_to_complete(Warp& warp, const Thread& waiter) {
  const u32 lanes = waiter.mask & warp.alive;
  if (lanes & ~warp.gathered) return;
  Thread* first = threads_of(warp);
  const Collective& collective = *waiter.collective;
  for (u32 rest = lanes; rest; rest &= rest - 1) {
    Thread& other = first[__builtin_ctz(rest)];
    if (other.collective != &collective || other.mask != waiter.mask) return;
    if (collective.aligned && other.line != waiter.line) {
      fail_in(other, "divergent %s: lanes of one warp are on lines %d and %d", collective.name, other.line,
              waiter.line);
    }
  }
  warp.gathered &= ~lanes;
  warp.ready |= lanes;
  progressed = true;
  collective.complete(first, lanes);
  if (order == Order::random && random_number() % 8 == 0) current = nullptr;
}

void release_if_full(Barrier& barrier) {
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : 32 * live_warps)) return;
  for_each_bit(barrier.waiting_warps, [&](int index) {
    Warp& warp = warps[index];
    for_each_bit(warp.alive, [&](int lane) { operands_of<Arrival>(threads_of(warp)[lane]).votes = barrier.votes; });
    warp.ready = warp.alive;
  });
  barrier = {};
  current = nullptr;
}

// A barrier counts whole warps, however many of their lanes have exited.
void complete_barrier(Thread* first, u32 lanes) {
  const Arrival& arrival = operands_of<Arrival>(first[__builtin_ctz(lanes)]);
  if (u32(arrival.barrier) >= BARRIERS || arrival.threads % 32) {
    fail("there is no barrier %d for %d threads", arrival.barrier, arrival.threads);
  }
  Barrier& barrier = barriers[arrival.barrier];
  if (barrier.arrived && barrier.expected != arrival.threads) {
    fail("barrier %d is for both %d and %d threads", arrival.barrier, barrier.expected, arrival.threads);
  }
  barrier.expected = arrival.threads;
  barrier.arrived += 32;
  for_each_bit(lanes, [&](int lane) { barrier.votes += operands_of<Arrival>(first[lane]).vote; });
  if (arrival.waits) {
    barrier.waiting_warps |= 1u << first->rank / 32;
    warps[first->rank / 32].ready = 0;
  }
  release_if_full(barrier);
}

[[noreturn]] void thread_main() {
  launch->kernel->call(launch->arguments);
  Thread& self = *running;
  Warp& warp = warps[self.rank / 32];
  warp.alive &= ~(1u << self.rank % 32);
  progressed = true;
  // Nothing waits for a thread that has exited.
  for_each_bit(warp.gathered, [&](int lane) { try_to_complete(warp, threads_of(warp)[lane]); });
  if (!warp.alive && --live_warps) {
    for (Barrier& barrier : barriers) release_if_full(barrier);
  }
  switch_context(&self.context, live_warps ? next_thread() : &host);
  __builtin_unreachable();
}

uint3 unflatten(u64 rank, uint3 size) {
  return {u32(rank % size.x), u32(rank / size.x % size.y), u32(rank / size.x / size.y)};
}

void run_block(u32 thread_count) {
  for (Warp& warp : warps) warp = {};
  for (Barrier& barrier : barriers) barrier = {};
  for (u32 rank = 0; rank < thread_count; rank++) {
    // Staggered, or the tops of a warp's stacks would fight over one set of the cache.
    void** top = reinterpret_cast<void**>(stacks[rank] + STACK_BYTES - rank % 32 * 384) - 1;
    *top = nullptr;  // the return address, where backtraces end
    threads[rank].context = {reinterpret_cast<void*>(thread_main), top, nullptr};
    warps[rank / 32].ready = warps[rank / 32].alive |= 1u << rank % 32;
  }
  live_warps = warp_count;
  current = nullptr;
  begin_shared();
  begin_block_overlap();
  switch_context(&host, next_thread());
  running = nullptr;
  end_shared();
  end_mbarriers();
  end_warpgroups(warp_count);
}

}  // namespace

const Collective BARRIER = {"barrier", complete_barrier, true};

Context* arrive(const Collective& collective, u32 mask, void* operands, int line) {
  Thread& self = *running;
  const u32 lane = 1u << self.rank % 32;
  if (!(mask & lane)) fail("this lane is not in the mask %#010x of its %s", mask, collective.name);
  self.collective = &collective, self.operands = operands, self.mask = mask, self.line = line;
  current->gathered |= lane;
  if (!(mask & current->alive & ~current->gathered)) try_to_complete(*current, self);
  return next_thread();
}

Context* step_aside(const char* awaited) {
  awaited_by[running->rank] = awaited;
  progressed |= !awaited;
  current->aside |= 1u << running->rank % 32;
  return next_thread();
}

void note_progress() { progressed = true; }

bool is_on_stack(const void* pointer) {
  return size_t(static_cast<const u8*>(pointer) - stacks[running->rank]) < STACK_BYTES;
}

void run_grid() {
  grid_size = launch->grid, block_size = launch->block;
  order = card().order;
  random_state += card().seed;
  const u32 thread_count = block_size.x * block_size.y * block_size.z;
  warp_count = (thread_count + 31) / 32;
  for (u32 rank = 0; rank < thread_count; rank++) {
    if (!stacks[rank]) stacks[rank] = map_guarded(STACK_BYTES);
    threads[rank].rank = rank;
    threads[rank].index = unflatten(rank, block_size);
  }
  lay_out_shared();
  begin_overlap();

  // A stride that shares no factor with the count visits every block.
  const u64 blocks = u64(grid_size.x) * grid_size.y * grid_size.z;
  u64 stride = order == Order::forward ? 1 : order == Order::reverse ? blocks - 1 : random_number();
  while (std::gcd(stride, blocks) != 1) stride++;
  u64 rank = order == Order::forward ? 0 : order == Order::reverse ? blocks - 1 : random_number() % blocks;
  for (u64 done = 0; done < blocks; done++, rank = (rank + stride) % blocks) {
    block_index = unflatten(rank, grid_size);
    blocks_started = blocks_started + 1;
    run_block(thread_count);
  }
}

}  // namespace emulator
