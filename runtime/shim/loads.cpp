// The driver's functions that load device code, and find kernels in it.
#include "interpose.h"
#include "substitutes.h"

using namespace cudainstr;

// A library is loaded into a context only when it is used there, which is too late to take the original instead.
static CUresult try_in_context(CUlibrary library) {
  if (!current_context()) return CUDA_SUCCESS;
  Unnoticed unnoticed;
  CUmodule module;
  CUresult status = REAL(cuLibraryGetModule)(&module, library);
  if (status != CUDA_SUCCESS) REAL(cuLibraryUnload)(library);
  return status;
}

// `load_image` loads the image that it is given, and `load_original` makes the program's own call.
template <class Handle, class LoadImage, class LoadOriginal>
static CUresult load(Handle *handle, DeviceCode code, LoadImage load_image, LoadOriginal load_original) {
  constexpr bool is_library = std::is_same_v<Handle, CUlibrary>;
  CUresult status = CUDA_SUCCESS;
  if (!code.substitute_path.empty()) {
    status = load_image(code.image.data());
    if constexpr (is_library)
      if (status == CUDA_SUCCESS) status = try_in_context(*handle);
    if (status != CUDA_SUCCESS)
      code = {.reason = std::string("its instrumented form does not load: ") + error_text(status)};
  }
  if (code.substitute_path.empty()) status = load_original();
  if (status != CUDA_SUCCESS) return status;
  code.handle = *handle;
  code.context = is_library ? nullptr : current_context();
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  session.code.add(std::move(code));
  return status;
}

template <class Handle, class LoadImage>
static CUresult load_data(Handle *handle, const void *image, LoadImage load_image) {
  return load(handle, examine_image(image), load_image, [&] { return load_image(image); });
}

template <class Unload> static CUresult unload(const void *handle, Unload call) {
  {
    Session &session = Session::get();
    std::lock_guard lock(session.mutex);
    const DeviceCode *code = session.code.find(handle);
    if (CUmodule twin = code && code->twin ? code->twin->module : nullptr) {
      session.unload(twin);
      REAL(cuModuleUnload)(twin);
    }
    session.unload(handle);
    forget_files();
  }
  return call();
}

// Unlike `on_success`, this starts no recording.
template <class Note> static CUresult on_found(CUresult status, Note note) {
  if (status != CUDA_SUCCESS) return status;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  note(session.code);
  return status;
}

// The CPU device asks this before it ends a program whose code it cannot run. As in __cudainstr_fatal, the lock is
// not waited for.
EXPORT const char *__cudainstr_why_unchanged(const void *handle) {
  Session &session = Session::get();
  std::unique_lock lock(session.mutex, std::try_to_lock);
  const DeviceCode *code = lock ? session.code.find(handle) : nullptr;
  return code ? code->why_unchanged().c_str() : "";
}

#define LIBRARY_OPTIONS                                                                                      \
  CUjit_option *jit, void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values,         \
      unsigned count

// clang-format off
INTERPOSE_PROBE(cuModuleLoadData, (CUmodule *module, const void *image),
                load_data(module, image, [&](const void *chosen) { return real(module, chosen); }))
INTERPOSE_PROBE(cuModuleLoadFatBinary, (CUmodule *module, const void *image),
                load_data(module, image, [&](const void *chosen) { return real(module, chosen); }))
INTERPOSE_PROBE(cuModuleLoadDataEx, (CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values),
                load_data(module, image, [&](const void *chosen) { return real(module, chosen, count, options, values); }))
INTERPOSE_PROBE(cuModuleLoad, (CUmodule *module, const char *path),
                load(module, examine_file(path),
                     [&](const void *image) { return REAL(cuModuleLoadData)(module, image); },
                     [&] { return real(module, path); }))
INTERPOSE_PROBE(cuLibraryLoadData, (CUlibrary *library, const void *image, LIBRARY_OPTIONS),
                load_data(library, image, [&](const void *chosen) {
                  return real(library, chosen, jit, jit_values, jit_count, options, values, count);
                }))
INTERPOSE_PROBE(cuLibraryLoadFromFile, (CUlibrary *library, const char *path, LIBRARY_OPTIONS),
                load(library, examine_file(path),
                     [&](const void *image) { return REAL(cuLibraryLoadData)(library, image, jit, jit_values, jit_count, options, values, count); },
                     [&] { return real(library, path, jit, jit_values, jit_count, options, values, count); }))

INTERPOSE_PROBE(cuModuleUnload, (CUmodule module), unload(module, [&] { return real(module); }))
INTERPOSE_PROBE(cuLibraryUnload, (CUlibrary library), unload(library, [&] { return real(library); }))

INTERPOSE_PROBE(cuLibraryGetModule, (CUmodule *module, CUlibrary library),
                on_found(real(module, library), [&](LoadedCode &code) { code.add_module_of(library, *module); }))
INTERPOSE_PROBE(cuLibraryGetKernel, (CUkernel *kernel, CUlibrary library, const char *symbol),
                on_found(real(kernel, library, symbol), [&](LoadedCode &code) { code.add_kernel(*kernel, library, symbol, nullptr); }))
INTERPOSE_PROBE(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *symbol),
                on_found(real(function, module, symbol), [&](LoadedCode &code) { code.add_kernel(*function, module, symbol, current_context()); }))
INTERPOSE_PROBE(cuKernelGetFunction, (CUfunction *function, CUkernel kernel),
                on_found(real(function, kernel), [&](LoadedCode &code) { code.add_function_of(kernel, *function); }))
// clang-format on
