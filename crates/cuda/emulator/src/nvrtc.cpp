// Stands in for NVRTC: g++ compiles the program, and the shared object is its "cubin".
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

namespace {

namespace fs = std::filesystem;

enum Result { SUCCESS = 0, COMPILATION = 6, INTERNAL_ERROR = 11 };

// nvcc too lets signed sums wrap and pointers alias, in practice, and fuses multiplies with adds.
const std::string COMPILER =
    "g++ -O2 -g1 -w -march=x86-64-v3 -fPIC -fvisibility=hidden -fno-gnu-unique -fno-exceptions -fno-rtti -fwrapv"
    " -fno-strict-aliasing -fno-math-errno -fno-threadsafe-statics -fno-extern-tls-init -fno-tree-vectorize"
    " -flax-vector-conversions -fmax-errors=8 -ftrivial-auto-var-init=pattern -fsanitize=alignment,bounds"
    " -Wa,-muse-unaligned-vector-move";

struct Program {
  std::string name, source;
  std::map<std::string, std::string> headers;
  std::string log, cubin;
};

std::string read(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void write(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
}

std::string for_shell(const std::string& word) {
  std::string text = " '";
  for (char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

// The g++ flags for one of NVRTC's options. Those that only tune the GPU's code have none.
std::string translate(const std::string& option) {
  const std::string value = option.substr(option.find('=') + 1);
  if (option.starts_with("-D") || option.starts_with("-U")) return for_shell(option);
  if (option.starts_with("--define-macro=")) return for_shell("-D" + value);
  if (option.starts_with("--std=") || option.starts_with("-std=")) return for_shell("-std=" + value);
  if (option.starts_with("--gpu-architecture=") || option.starts_with("-arch=")) {
    const int card = atoi(value.c_str() + value.find('_') + 1);
    return " -D__CUDA_ARCH__=" + std::to_string(10 * card) + (value == "sm_90a" ? " -D__CUDA_ARCH_FEAT_SM90_ALL" : "") +
           (card >= 90 ? " -fsanitize=thread --param=tsan-instrument-func-entry-exit=0" : "");  // see overlap.cpp
  }
  return "";
}

// The index just past the bracket that closes the first one at or after `from`.
size_t past_brackets(const std::string& text, size_t from) {
  size_t at = text.find('(', from);
  for (int depth = 0; at < text.size();) {
    depth += (text[at] == '(') - (text[at] == ')');
    if (at++, depth == 0) break;
  }
  return at;
}

// C++ that exports an `emulator::Kernel` for each kernel in a preprocessed program.
std::string kernel_exports(const std::string& code) {
  const std::string kernel_mark = "__attribute__((emulated_kernel))", bounds_mark = "emulated_bounds";
  std::map<std::string, std::string> bounds_of;
  for (size_t at = 0; (at = code.find(kernel_mark, at)) != code.npos;) {
    std::string word, bounds = "()";
    for (at += kernel_mark.size(); at < code.size(); at++) {
      if (code[at] == '#') {
        at = code.find('\n', at);  // a line marker
      } else if (code[at] == '(' && word == "__attribute__") {
        const size_t end = past_brackets(code, at), mark = code.find(bounds_mark, at), open = mark + bounds_mark.size();
        if (mark < end) bounds = code.substr(open, past_brackets(code, open) - open);
        at = end - 1;
      } else if (code[at] == '(') {
        break;
      } else if (!isspace(code[at])) {
        word = (isalnum(code[at - 1]) || code[at - 1] == '_' ? word : "") + code[at];
      }
    }
    bounds_of[word] = bounds;
  }
  std::string exports;
  for (const auto& [name, bounds] : bounds_of) {
    exports += "extern const auto emulated_" + name + " [[gnu::visibility(\"default\")]] = emulator::Entry<" + name +
               ">::describe" + bounds + ";\n";
  }
  return exports;
}

// Compiles in a folder of its own, so that processes may race to make the same module.
bool build(Program& program, const fs::path& home, const std::string& flags, const fs::path& module) {
  std::string name = (home / "compiling-XXXXXX").string();
  if (!mkdtemp(name.data())) throw std::system_error(errno, std::generic_category(), name);
  const fs::path folder = name;
  auto files = program.headers;
  files[program.name] = program.source;
  for (const auto& [file, text] : files) {
    const fs::path twin = home / "include" / file, path = (folder / "source" / file).lexically_normal();
    if (!path.string().starts_with(name + "/source/")) throw std::runtime_error(file + " is outside the program");
    write(path, twin.extension() == ".cuh" && fs::exists(twin) ? read(twin) : text);
  }
  const auto compile = [&](const std::string& arguments) {
    return system(
               ("cd" + for_shell(folder / "source") + " && " + COMPILER + flags + arguments + " 2>>../log").c_str()) ==
           0;
  };
  bool built = compile(" -E -x c++ -I. -include" + for_shell(home / "include/builtins.h") +
                       for_shell("./" + program.name) + " -o ../program.ii");
  if (built) {
    const std::string code = read(folder / "program.ii");
    write(folder / "program.ii", code + "# 1 \"exports.h\"\n" + kernel_exports(code) +
                                     "[[gnu::visibility(\"default\")]] thread_local char emulator_shared_marker;\n"
                                     "[[gnu::visibility(\"default\")]] const char* emulator_module_path = R\"(" +
                                     module.string() + ")\";\n");
    built = compile(" ../program.ii -o ../module.so -shared -nodefaultlibs -Wl,-z,defs -L" + for_shell(home) +
                    " -lcuda -lm -lc -lgcc");
  }
  program.log = read(folder / "log");
  if (built) fs::rename(folder / "module.so", module);
  fs::remove_all(folder);
  return built;
}

Result copy_out(const std::string& from, size_t bytes, char* to) { return memcpy(to, from.c_str(), bytes), SUCCESS; }

}  // namespace

extern "C" {

// No real NVRTC has this version, so a cache of cubins cannot take ours for a card's.
Result nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 999, SUCCESS; }

Result nvrtcCreateProgram(Program** program, const char* source, const char* name, int count, const char** headers,
                          const char** names) {
  *program = new Program{name ? name : "program.cu", source, {}, {}, {}};
  for (int i = 0; i < count; i++) (*program)->headers[names[i]] = headers[i];
  return SUCCESS;
}

Result nvrtcDestroyProgram(Program** program) { return delete *program, *program = nullptr, SUCCESS; }

Result nvrtcCompileProgram(Program* program, int count, const char** options) try {
  const char *home = getenv("CALLA_EMULATOR_BUILD"), *cache = getenv("CALLA_EMULATOR_KERNELS");
  if (!home || !cache) throw std::runtime_error("start this program through the emulator's `run` script");
  std::string flags = " -std=c++17";
  for (int i = 0; i < count; i++) flags += translate(options[i]);
  std::string inputs = flags + '\0' + program->name + '\0' + program->source;
  for (const auto& [name, text] : program->headers) inputs += '\0' + name + '\0' + text;
  const fs::path module = fs::path(cache) / ("module-" + std::to_string(std::hash<std::string>()(inputs)) + ".so");
  if (!fs::exists(module) && !build(*program, home, flags, module)) return COMPILATION;
  program->cubin = read(module);
  return SUCCESS;
} catch (const std::exception& error) {
  program->log = error.what();
  return INTERNAL_ERROR;
}

Result nvrtcGetProgramLogSize(Program* program, size_t* bytes) { return *bytes = program->log.size() + 1, SUCCESS; }
Result nvrtcGetProgramLog(Program* program, char* log) { return copy_out(program->log, program->log.size() + 1, log); }
Result nvrtcGetCUBINSize(Program* program, size_t* bytes) { return *bytes = program->cubin.size(), SUCCESS; }
Result nvrtcGetCUBIN(Program* program, char* cubin) { return copy_out(program->cubin, program->cubin.size(), cubin); }
}
