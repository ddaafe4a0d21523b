// The emulated card, its one context, and errors.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <atomic>

#include "driver.h"

namespace emulator {
namespace {

std::atomic<bool> initialised;
std::atomic<const char*> fault_report;
char the_context;
thread_local void* current_context;

[[noreturn]] void bad_setting(const char* name, const char* expected) {
  fprintf(stderr, "CUDA emulator: %s must be %s\n", name, expected);
  exit(2);
}

u64 number_setting(const char* name, u64 otherwise) {
  const char* text = getenv(name);
  if (!text) return otherwise;
  char* end;
  const long long value = strtoll(text, &end, 10);
  if (*end || value <= 0) bad_setting(name, "a positive number");
  return value;
}

Card card_from_settings() {
  Card card = {};
  card.architecture = number_setting("CALLA_EMULATOR_CARD", 86);
  if (card.architecture != 86 && card.architecture != 90) bad_setting("CALLA_EMULATOR_CARD", "86 or 90");
  card.shared_bytes = (card.architecture == 90 ? 227 : 99) << 10;
  card.multiprocessors = number_setting("CALLA_EMULATOR_SMS", 6);
  card.memory_bytes = number_setting("CALLA_EMULATOR_MEMORY_MB", 4096) << 20;
  const char* order = getenv("CALLA_EMULATOR_ORDER") ?: "forward";
  card.order = !strcmp(order, "forward") ? Order::forward : !strcmp(order, "reverse") ? Order::reverse : Order::random;
  if (card.order == Order::random && strcmp(order, "random"))
    bad_setting("CALLA_EMULATOR_ORDER", "forward, reverse or random");
  card.seed = number_setting("CALLA_EMULATOR_SEED", 1);
  return card;
}

Result check_device(int device) { return !initialised ? NOT_INITIALIZED : device ? INVALID_DEVICE : SUCCESS; }

int attribute(int which) {
  switch (which) {
    case 16: return card().multiprocessors;
    case 75: return card().architecture / 10;
    case 76: return card().architecture % 10;
    case 97: return card().shared_bytes;
    default: return -1;
  }
}

}  // namespace

const Card& card() {
  static const Card card = card_from_settings();
  return card;
}

Result refuse(Result result, const char* format, ...) {
  char reason[512];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  fprintf(stderr, "CUDA emulator: %s\n", reason);
  return result;
}

Result usable() {
  if (!current_context) return refuse(INVALID_CONTEXT, "this thread has no current context");
  return fault_report ? LAUNCH_FAILED : SUCCESS;
}

bool is_broken() { return fault_report; }

void break_device(const char* report) {
  fprintf(stderr, "CUDA emulator: %s\n", report);
  fault_report = strdup(report);
}

extern "C" {

Result cuInit(unsigned) { return card(), initialised = true, SUCCESS; }
Result cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
Result cuDeviceGet(int* device, int ordinal) { return *device = ordinal, check_device(ordinal); }

Result cuDeviceGetName(char* name, int capacity, int device) {
  snprintf(name, capacity, "CPU emulator of sm_%d (not a GPU)", card().architecture);
  return check_device(device);
}

Result cuDeviceGetAttribute(int* value, int which, int device) {
  *value = attribute(which);
  return *value < 0 ? refuse(NOT_SUPPORTED, "device attribute %d is not emulated", which) : check_device(device);
}

Result cuDevicePrimaryCtxRetain(void** context, int device) { return *context = &the_context, check_device(device); }
Result cuDevicePrimaryCtxRelease_v2(int device) { return check_device(device); }
Result cuCtxSetCurrent(void* context) { return current_context = context, SUCCESS; }

Result cuGetErrorString(Result result, const char** name) {
  if (result == LAUNCH_FAILED && fault_report) return *name = fault_report, SUCCESS;
  switch (result) {
    case SUCCESS: return *name = "CUDA_SUCCESS", SUCCESS;
#define X(error, number) \
  case error: return *name = "CUDA_ERROR_" #error, SUCCESS;
      FOR_EACH_ERROR(X)
#undef X
  }
  return *name = nullptr, INVALID_VALUE;
}
}

}  // namespace emulator
