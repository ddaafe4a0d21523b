// The emulator's self-checks: every kernel in this folder, and the driver's ordering. Usage: check CHECKS KERNELS
//
// A fault breaks the device for good, so each check has a process of its own.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

using std::string;
typedef void* Handle;

extern "C" {
int nvrtcCreateProgram(Handle*, const char*, const char*, int, const char**, const char**);
int nvrtcCompileProgram(Handle, int, const char**);
int nvrtcGetProgramLog(Handle, char*), nvrtcGetCUBIN(Handle, char*);
int nvrtcGetProgramLogSize(Handle, size_t*), nvrtcGetCUBINSize(Handle, size_t*);
int cuInit(int), cuDevicePrimaryCtxRetain(Handle*, int), cuCtxSetCurrent(Handle);
int cuStreamCreate(Handle*, int), cuStreamSynchronize(Handle);
int cuStreamBeginCapture_v2(Handle, int), cuStreamEndCapture(Handle, Handle*);
int cuGraphInstantiateWithFlags(Handle*, Handle, size_t), cuGraphLaunch(Handle, Handle);
int cuMemAlloc_v2(char**, size_t), cuMemHostAlloc(char**, size_t, int);
int cuMemcpyAsync(char*, char*, size_t, Handle);
int cuModuleLoadData(Handle*, const char*), cuModuleGetFunction(Handle*, Handle, const char*);
int cuLaunchKernelEx(const void*, Handle, void**, void**);
}

namespace {

string checks_folder, kernels_folder;
Handle stream;
int failures;

string read(const string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

string between(const string& text, const string& start, const string& end) {
  const size_t at = text.find(start) + start.size();
  return text.substr(at, text.find(end, at) - at);
}

string compile(const string& file) {
  std::vector<const char*> names = {"expect.cuh", "panel.cuh", "common.cuh", "ptx.cuh", "hopper.cuh"}, headers;
  std::vector<string> texts;
  for (const char* name : names) texts.push_back(read(checks_folder + name) + read(kernels_folder + name));
  for (const string& text : texts) headers.push_back(text.c_str());
  const char* options[] = {"--gpu-architecture=sm_90a", "--std=c++17"};
  Handle program;
  nvrtcCreateProgram(&program, read(checks_folder + file).c_str(), file.c_str(), names.size(), headers.data(),
                     names.data());
  const bool failed = nvrtcCompileProgram(program, 2, options);
  size_t bytes;
  (failed ? nvrtcGetProgramLogSize : nvrtcGetCUBINSize)(program, &bytes);
  string output(bytes, 0);
  (failed ? nvrtcGetProgramLog : nvrtcGetCUBIN)(program, output.data());
  if (failed) puts(output.c_str()), exit(1);
  return output;
}

// `body` must succeed or, if there is a `report`, fail and print it.
void check(const string& name, const string& report, const char* order, const std::function<bool()>& body) {
  FILE* log = tmpfile();
  fflush(stdout);
  if (!fork()) {
    dup2(fileno(log), STDERR_FILENO);
    setenv("CALLA_EMULATOR_CARD", "90", true), setenv("CALLA_EMULATOR_ORDER", order, true);
    Handle context;
    cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cuStreamCreate(&stream, 1);
    _exit(!body());
  }
  int status;
  wait(&status);
  const string printed = read("/proc/self/fd/" + std::to_string(fileno(log)));
  fclose(log);
  const bool passed =
      WIFEXITED(status) && WEXITSTATUS(status) == !report.empty() && printed.find(report) != string::npos;
  printf("%s  %s (%s)\n%s", passed ? "ok    " : "FAILED", name.c_str(), order, passed ? "" : printed.c_str());
  failures += !passed;
}

// Launches a kernel twice. If its name says so, the second launch may overlap the first.
bool launch(const string& cubin, const string& name) {
  const int overlap[18] = {6, 0, 1};
  const struct {
    int grid[3], block[3], shared_bytes;
    Handle stream;
    const int* attributes;
    int attribute_count;
  } config = {{3, 1, 1}, {128, 1, 1}, 32 << 10, stream, overlap, name.ends_with("overlapping")};
  Handle module, function;
  char* memory;
  void* arguments[] = {&memory};
  if (cuMemAlloc_v2(&memory, 4096) || cuModuleLoadData(&module, cubin.data())) return false;
  cuModuleGetFunction(&function, module, name.c_str());
  for (int i = 0; i < 2; i++) {
    if (cuLaunchKernelEx(&config, function, arguments, nullptr)) return false;
  }
  return !cuStreamSynchronize(stream);
}

void check_kernels(const string& file, std::vector<const char*> orders) {
  const string cubin = compile(file);
  std::ifstream lines(checks_folder + file);
  string report;
  for (string line; getline(lines, line);) {
    if (line.starts_with("// reports: ")) report = between(line, ": ", "\n");
    if (!line.starts_with("KERNEL")) continue;
    const string head = line.substr(0, line.find("(u32*")), name = head.substr(head.rfind(' ') + 1);
    for (const char* order : orders) check(name, report, order, [&] { return launch(cubin, name); });
  }
}

bool a_graph_reads_pinned_memory_when_it_runs() {
  char *pinned, *device;
  Handle graph, executable;
  cuMemHostAlloc(&pinned, 2, 0), cuMemAlloc_v2(&device, 1);
  pinned[0] = 1, pinned[1] = 0;
  cuStreamBeginCapture_v2(stream, 1);
  cuMemcpyAsync(device, pinned, 1, stream), cuMemcpyAsync(pinned + 1, device, 1, stream);
  cuStreamEndCapture(stream, &graph), cuGraphInstantiateWithFlags(&executable, graph, 0), cuStreamSynchronize(stream);
  if (pinned[1] != 0) return false;
  pinned[0] = 2;
  return !cuGraphLaunch(executable, stream) && !cuStreamSynchronize(stream) && pinned[1] == 2;
}

bool copies_past_an_allocation() {
  char *from, *to;
  return !(cuMemAlloc_v2(&from, 100) || cuMemAlloc_v2(&to, 99) || cuMemcpyAsync(to, from, 100, stream));
}

bool the_twin_makes_the_same_descriptors() {
  const auto body = [](const string& path) { return between(read(path), "u64 panel_descriptor(", "\n}"); };
  return body(kernels_folder + "hopper.cuh") == body(checks_folder + "../include/hopper.cuh");
}

}  // namespace

int main(int, char** arguments) {
  checks_folder = arguments[1] + string("/"), kernels_folder = arguments[2] + string("/");
  for (const char* file : {"portable.cu", "hopper.cu"}) check_kernels(file, {"forward", "reverse", "random"});
  check_kernels("faulty.cu", {"forward"});
#define CHECK(body, report) check(#body, report, "forward", body)
  CHECK(a_graph_reads_pinned_memory_when_it_runs, "");
  CHECK(copies_past_an_allocation, "100 bytes do not fit at byte 0 of an allocation of 99 bytes");
  CHECK(the_twin_makes_the_same_descriptors, "");
  printf("%d failed\n", failures);
  return failures != 0;
}
