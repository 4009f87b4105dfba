// Modules and libraries. The simulator reads instrumented code from its file, when a symbol is first asked for.
#include "../../common/images.h"
#include "device.h"

#include <dlfcn.h>
#include <fstream>

struct CUmod_st {
  std::string path;          // empty if the image lies in no file
  u64 fatbin;                // the address that the file gives it
  const void *handle = this; // by which the program loaded it
  std::optional<u64> number;
  std::map<std::string, CUfunction> functions;
  std::map<std::string, request::Range> variables;
};

struct CUlib_st {
  std::string path;
  u64 fatbin;
  std::map<u32, CUmodule> modules; // by the number of the context
  std::map<std::string, CUkernel> kernels;
};

namespace cudainstr::cpu {

// Empty unless a file is mapped from this address on, as the shim does with a substitute.
static std::string file_mapped_at(u64 address) {
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);)
    if (strtoull(line.c_str(), nullptr, 16) == address && line.find('/') != line.npos)
      return line.substr(line.find('/'));
  return "";
}

template <class Code> static CUresult load(Code **handle, const void *image) {
  if (!handle || !image) return CUDA_ERROR_INVALID_VALUE;
  u64 address = u64(unwrapped(image));
  if (std::optional<LoadedImage> file = image_at(address))
    *handle = new Code{file->path(), address - file->bias};
  else
    *handle = new Code{file_mapped_at(address), 0};
  return result();
}

// The shim loads a substitute from memory, so what comes as a file is not instrumented.
template <class Code> static CUresult load_file(Code **handle, const char *path) {
  if (!handle || !path) return CUDA_ERROR_INVALID_VALUE;
  if (access(path, R_OK) != 0) return CUDA_ERROR_FILE_NOT_FOUND;
  *handle = new Code{};
  return result();
}

void refuse_to_run(const CUmod_st &module, const std::string &wanted) {
  auto why_unchanged = (const char *(*)(const void *))dlsym(RTLD_DEFAULT, "__cudainstr_why_unchanged");
  std::string reason = why_unchanged ? why_unchanged(module.handle) : "";
  fatal("the CPU device runs only instrumented code, which " + wanted + " is not" +
            (reason.empty() ? "" : ", since " + reason) + "; rebuild it, or use a GPU",
        true);
}

static bool can_run(CUmod_st &module) {
  if (module.number || module.path.empty()) return module.number.has_value();
  auto loaded = ask(request::LoadModule{.fatbin = module.fatbin}, module.path).as<request::Module>();
  if (loaded) module.number = loaded->number;
  return loaded.has_value();
}

template <class Find> static Message find(CUmod_st &module, const std::string &name) {
  if (!can_run(module)) refuse_to_run(module, name);
  return ask(Find{.module = *module.number}, name);
}

CUfunction function_of(CUfunction handle) {
  if (!handle || !handle->library) return handle;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (cuLibraryGetModule(&module, handle->library) == CUDA_SUCCESS)
    cuModuleGetFunction(&function, module, handle->name.c_str());
  return function;
}

} // namespace cudainstr::cpu

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return current_context() ? load(module, image) : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
  return cuModuleLoadData(module, image);
}
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **) {
  return cuModuleLoadData(module, image);
}
CUresult cuModuleLoad(CUmodule *module, const char *path) {
  return current_context() ? load_file(module, path) : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *, void **, unsigned,
                           CUlibraryOption *, void **, unsigned) {
  return load(library, image);
}
CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *, void **, unsigned,
                               CUlibraryOption *, void **, unsigned) {
  return load_file(library, path);
}

// Graphs and pending kernels may still use the code, so it stays loaded.
CUresult cuModuleUnload(CUmodule module) { return module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }
CUresult cuLibraryUnload(CUlibrary library) { return library ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  std::lock_guard lock(device().mutex);
  // The shim may launch an instrumented twin in its place.
  if (!module->functions.count(name) && !can_run(*module))
    module->functions[name] =
        new CUfunc_st{.name = name, .facts = {.max_threads = kMaxBlockThreads}, .unreadable = module};
  if (!module->functions.count(name)) {
    Message answer = find<request::FindKernel>(*module, name);
    auto facts = answer.as<request::Kernel>();
    if (!facts) return CUDA_ERROR_NOT_FOUND;
    module->functions[name] = new CUfunc_st{nullptr, name, *facts, list_in<request::Parameter>(answer.text)};
  }
  *function = module->functions[name];
  return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  std::lock_guard lock(device().mutex);
  if (!module->variables.count(name)) {
    auto found = find<request::FindVariable>(*module, name).as<request::Range>();
    if (!found) return CUDA_ERROR_NOT_FOUND;
    module->variables[name] = *found;
    device().allocations[found->address] = {found->bytes, kDeviceMemory, false, current_context()};
  }
  if (address) *address = module->variables[name].address;
  if (bytes) *bytes = module->variables[name].bytes;
  return result();
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
  if (!library) return CUDA_ERROR_INVALID_HANDLE;
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  std::lock_guard lock(device().mutex);
  CUmodule &loaded = library->modules[current_context()->number];
  if (!loaded) loaded = new CUmod_st{library->path, library->fatbin, library};
  *module = loaded;
  return CUDA_SUCCESS;
}

// Without a context, a wrong name shows only when the kernel is used.
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  if (!library) return CUDA_ERROR_INVALID_HANDLE;
  std::lock_guard lock(device().mutex);
  CUkernel &known = library->kernels[name];
  if (!known) known = CUkernel(new CUfunc_st{library, name});
  if (current_context() && !function_of(CUfunction(known))) return CUDA_ERROR_NOT_FOUND;
  *kernel = known;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  *function = function_of(CUfunction(kernel));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name) {
  CUmodule module = nullptr;
  CUresult status = cuLibraryGetModule(&module, library);
  return status ? status : cuModuleGetGlobal(address, bytes, module, name);
}

CUresult cuLibraryGetManaged(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name) {
  return cuLibraryGetGlobal(address, bytes, library, name);
}
