// Modules, which are the shared objects of nvrtc.cpp, and launches.
#include <dlfcn.h>
#include <elf.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "driver.h"

namespace emulator {
namespace {

constexpr u32 MOST_ARGUMENT_BYTES = 4096;
enum { FUNCTION_DYNAMIC_SHARED = 8, FUNCTION_CARVEOUT = 9 };
enum { LAUNCH_IGNORED = 0, LAUNCH_DEPENDENT = 6 };

struct Module;

struct Function {
  std::string name;
  const Kernel* kernel;
  const Module* module;
  u32 most_dynamic_shared;
};

struct Module {
  void* library;
  const char* path;
  std::mutex lock;
  std::map<std::string, Function> functions;
};

struct LaunchAttribute {
  u32 id;
  alignas(8) u8 value[64];
};

struct LaunchConfig {
  uint3 grid, block;
  u32 shared_bytes;
  Stream* stream;
  const LaunchAttribute* attributes;
  u32 attribute_count;

  bool overlaps() const {
    const auto allows = [](const LaunchAttribute& one) { return one.id == LAUNCH_DEPENDENT && one.value[0]; };
    return std::any_of(attributes, attributes + attribute_count, allows);
  }
};

// A launch's own copy of its arguments.
struct Arguments {
  struct alignas(64) Line {
    u8 bytes[64];
  };
  std::vector<std::vector<Line>> values;
  std::vector<void*> pointers;

  Arguments(const Kernel& kernel, void** from) {
    for (const u32* bytes = kernel.argument_bytes; *bytes; bytes++) {
      pointers.push_back(memcpy(values.emplace_back(*bytes / sizeof(Line) + 1).data(), *from++, *bytes));
    }
  }
};

Result check_launch(const Function& function, const LaunchConfig& config) {
  const char* name = function.name.c_str();
  const uint3 grid = config.grid, block = config.block;
  const u64 threads = u64(block.x) * block.y * block.z;
  if (!threads || threads > function.kernel->most_threads || threads > MOST_THREADS || block.z > 64) {
    return refuse(INVALID_VALUE, "%s is launched with %llu threads, and allows 1 to %u", name, threads,
                  function.kernel->most_threads);
  }
  if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y >> 16 || grid.z >> 16) {
    return refuse(INVALID_VALUE, "%s is launched on a grid of %u x %u x %u", name, grid.x, grid.y, grid.z);
  }
  if (config.shared_bytes > function.most_dynamic_shared) {
    return refuse(INVALID_VALUE, "%s is launched with %u bytes of shared memory, and allows %u", name,
                  config.shared_bytes, function.most_dynamic_shared);
  }
  u32 argument_bytes = 0;
  for (const u32* bytes = function.kernel->argument_bytes; *bytes; bytes++) argument_bytes += *bytes;
  if (argument_bytes > MOST_ARGUMENT_BYTES)
    return refuse(INVALID_VALUE, "%s has %u bytes of arguments", name, argument_bytes);
  for (u32 i = 0; i < config.attribute_count; i++) {
    const LaunchAttribute& attribute = config.attributes[i];
    if (attribute.id != LAUNCH_IGNORED && attribute.id != LAUNCH_DEPENDENT) {
      return refuse(NOT_SUPPORTED, "launch attribute %u of %s is not emulated", attribute.id, name);
    }
  }
  if (config.overlaps() && card().architecture < 90) {
    return refuse(NOT_SUPPORTED, "%s is a programmatic dependent launch, which needs sm_90", name);
  }
  return SUCCESS;
}

}  // namespace

extern "C" {

Result cuModuleLoadData(Module** module, const Elf64_Ehdr* image) {
  CHECK(usable());
  if (memcmp(image->e_ident, ELFMAG, SELFMAG) || image->e_machine != EM_X86_64) {
    return refuse(INVALID_IMAGE, "this module was not compiled by the emulator");
  }
  // The loader knows a library by its path, so each load spells it differently.
  static std::atomic<u64> loads;
  std::string path = "/proc/self/fd/";
  for (u64 number = ++loads; number; number /= 2) path += number % 2 ? "./" : ".//";
  const int file = memfd_create("module", MFD_CLOEXEC);
  const ssize_t bytes = image->e_shoff + image->e_shnum * image->e_shentsize;
  void* library =
      write(file, image, bytes) == bytes ? dlopen((path + std::to_string(file)).c_str(), RTLD_NOW) : nullptr;
  close(file);
  if (!library) return refuse(INVALID_IMAGE, "%s", dlerror());
  *module = new Module{library, *static_cast<const char**>(dlsym(library, "emulator_module_path")), {}, {}};
  return SUCCESS;
}

Result cuModuleUnload(Module* module) {
  CHECK(finish_all());
  dlclose(module->library);
  return delete module, SUCCESS;
}

Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
  const auto* kernel = static_cast<const Kernel*>(dlsym(module->library, (std::string("emulated_") + name).c_str()));
  if (!kernel) return NOT_FOUND;
  const std::lock_guard held(module->lock);
  *function = &module->functions.try_emplace(name, name, kernel, module, 48 << 10).first->second;
  return usable();
}

Result cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (attribute == FUNCTION_CARVEOUT) return usable();
  if (attribute != FUNCTION_DYNAMIC_SHARED)
    return refuse(NOT_SUPPORTED, "function attribute %d is not emulated", attribute);
  if (u32(value) > card().shared_bytes) {
    return refuse(INVALID_VALUE, "%s asks for %d bytes of shared memory, and the card has %u", function->name.c_str(),
                  value, card().shared_bytes);
  }
  return function->most_dynamic_shared = value, usable();
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** arguments, void** extra) {
  if (extra) return refuse(NOT_SUPPORTED, "arguments must come as kernelParams");
  CHECK(check_launch(*function, *config));
  const auto own = std::make_shared<Arguments>(*function->kernel, arguments);
  const Launch next = {function->name.c_str(),    function->kernel,     function->module->path,
                       function->module->library, config->grid,         config->block,
                       config->shared_bytes,      own->pointers.data(), config->overlaps()};
  return submit(config->stream, [next, own] {
    if (const char* report = run_guarded(next)) break_device(report);
  });
}
}

}  // namespace emulator
