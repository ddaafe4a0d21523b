// What the parts of the driver API share. Names and numbers are those of CUDA 12.0's `cuda.h`.
#pragma once
#include <functional>
#include <mutex>

#include "kernel.h"

namespace emulator {

#define FOR_EACH_ERROR(X)                                                                                  \
  X(INVALID_VALUE, 1)                                                                                      \
  X(OUT_OF_MEMORY, 2)                                                                                      \
  X(NOT_INITIALIZED, 3)                                                                                    \
  X(INVALID_DEVICE, 101)                                                                                   \
  X(INVALID_IMAGE, 200)                                                                                    \
  X(INVALID_CONTEXT, 201) X(INVALID_HANDLE, 400) X(ILLEGAL_STATE, 401) X(NOT_FOUND, 500) X(NOT_READY, 600) \
      X(LAUNCH_FAILED, 719) X(NOT_SUPPORTED, 801) X(STREAM_CAPTURE_UNSUPPORTED, 900) X(STREAM_CAPTURE_ISOLATION, 905)

enum Result {
  SUCCESS,
#define X(name, number) name = number,
  FOR_EACH_ERROR(X)
#undef X
};

// Returns from an API call unless `result` is success.
#define CHECK(result) \
  if (const Result failure = (result)) return failure

// Prints why a call is refused, since the result's name seldom says.
[[gnu::format(printf, 2, 3)]] Result refuse(Result result, const char* format, ...);

// Whether this thread has a context, and no kernel has failed.
Result usable();
// As on a card, every later call fails too.
void break_device(const char* report);
bool is_broken();

struct Stream;
using Work = std::function<void()>;

Result submit(Stream* stream, Work work);
Result finish(Stream* stream);
Result finish_all();
bool is_capturing(Stream* stream);
// Refuses the calls that would spoil a capture in progress.
Result outside_capture(const char* call);

// The device's thread outlives static destructors.
template <class T>
T& immortal() {
  static T& value = *new T();
  return value;
}

}  // namespace emulator
