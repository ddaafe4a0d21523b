// Turns whatever goes wrong in a kernel into a report of its name, block, thread and source line.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "kernel.h"

namespace emulator {

const Launch* launch;
volatile u64 blocks_started;

namespace {

constexpr int PATIENCE_SECONDS = 20;  // of processor time, for one block
constexpr int MOST_FRAMES = 16;

sigjmp_buf escape;
struct sigaction earlier_actions[NSIG];
pid_t device_thread;
char cause[512], report[4096];
void* frames[MOST_FRAMES];
int frame_count;

[[gnu::format(printf, 1, 2)]] void append(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(report + strlen(report), sizeof report - strlen(report), format, values);
  va_end(values);
}

void append_source_lines(void* frame) {
  Dl_info symbol;
  link_map *owner, *module;
  dlinfo(launch->module, RTLD_DI_LINKMAP, &module);
  if (!dladdr1(frame, &symbol, reinterpret_cast<void**>(&owner), RTLD_DL_LINKMAP) || owner != module) return;
  char text[4096];
  // One byte back is within the call that would return there.
  snprintf(text, sizeof text, "addr2line -i -s -e '%s' %#zx", launch->module_path, size_t(frame) - module->l_addr - 1);
  FILE* lines = popen(text, "r");
  if (!lines) return;
  while (fscanf(lines, "%255s%*[^\n]", text) == 1) {
    if (!strstr(text, ".h:")) append("\n  at %s", text);
  }
  pclose(lines);
}

void on_signal(int signal, siginfo_t* info, void* context) {
  if (gettid() != device_thread || !launch) {
    // Not ours: the instruction will fault again, into the handler that was there before.
    if (signal != SIGVTALRM) sigaction(signal, &earlier_actions[signal], nullptr);
    return;
  }
  if (signal == SIGVTALRM) {
    static u64 blocks_seen;
    if (blocks_seen == blocks_started)
      fail("still running after %d s; does it wait for another block?", PATIENCE_SECONDS);
    blocks_seen = blocks_started;
    return;
  }
  char place[256] = "";
  if (signal == SIGSEGV) describe_address(info->si_addr, place, sizeof place);
  snprintf(cause, sizeof cause, "%s%s", signal == SIGSEGV ? "an access out of bounds, " : strsignal(signal), place);
  frame_count = backtrace(frames, MOST_FRAMES);
  // This frame is no return address, so it must not be stepped back from.
  const greg_t at = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  for (void*& frame : frames) frame = static_cast<u8*>(frame) + (greg_t(frame) == at);
  siglongjmp(escape, 1);
}

void watch_this_thread() {
  device_thread = gettid();
  backtrace(frames, 1);  // loads the unwinder now, outside any handler
  const stack_t stack = {map_guarded(256 << 10), 0, 256 << 10};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  static constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGVTALRM};
  for (int signal : SIGNALS) sigaction(signal, &action, &earlier_actions[signal]);

  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID, event.sigev_signo = SIGVTALRM, event._sigev_un._tid = device_thread;
  timer_t timer;
  const itimerspec period = {{PATIENCE_SECONDS, 0}, {PATIENCE_SECONDS, 0}};
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0) timer_settime(timer, 0, &period, nullptr);
}

}  // namespace

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(cause, sizeof cause, format, values);
  va_end(values);
  frame_count = backtrace(frames, MOST_FRAMES);
  siglongjmp(escape, 1);
}

void fail_in(Thread& thread, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(cause, sizeof cause, format, values);
  va_end(values);
  frames[0] = thread.context.resume;
  frame_count = &thread == running ? backtrace(frames, MOST_FRAMES) : 1;
  running = &thread;
  siglongjmp(escape, 1);
}

const char* run_guarded(const Launch& next) {
  if (!device_thread) watch_this_thread();
  if (!sigsetjmp(escape, 0)) {
    blocks_started = blocks_started + 1;
    launch = &next;
    run_grid();
    launch = nullptr;
    return nullptr;
  }
  report[0] = 0;
  append("kernel %s, block (%u, %u, %u)", launch->name, block_index.x, block_index.y, block_index.z);
  if (running) append(", thread (%u, %u, %u)", running->index.x, running->index.y, running->index.z);
  append(": %s", cause);
  for (int i = 0; i < frame_count; i++) append_source_lines(frames[i]);
  launch = nullptr, running = nullptr;
  return report;
}

u64 nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}

// g++ calls these from the checks that -fsanitize adds to kernels.

struct CheckedAccess {
  const char* file;
  u32 line, column;
  const void* type;
  u8 log_alignment;
};

extern "C" void __ubsan_handle_type_mismatch_v1(const CheckedAccess* access, const void* pointer) {
  // A card keeps local arrays in registers, which have no alignment.
  if (!is_on_stack(pointer)) fail("misaligned access: %p needs a multiple of %d", pointer, 1 << access->log_alignment);
}

extern "C" void __ubsan_handle_out_of_bounds(const void*, size_t index) {
  fail("array index %d is out of bounds", int(index));
}

}  // namespace emulator
