#include "twins.h"
#include "session.h"
#include "substitutes.h"

namespace cudainstr {

// What a program can set, and a launch depends on.
constexpr CUfunction_attribute kSettableAttributes[] = {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                                        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED};

static void copy_attributes(CUfunction twin, CUfunction original) {
  for (CUfunction_attribute attribute : kSettableAttributes) {
    int wanted = 0, own = 0;
    REAL(cuFuncGetAttribute)(&wanted, attribute, original);
    REAL(cuFuncGetAttribute)(&own, attribute, twin);
    if (wanted != own) REAL(cuFuncSetAttribute)(twin, attribute, wanted);
  }
}

CUfunction twin_of(CUfunction original) {
  LoadedCode &loaded = Session::get().code;
  const Kernel *kernel = loaded.known_kernel(original);
  if (!kernel || !kernel->code->twin) return original;
  Twin &twin = *kernel->code->twin;
  if (auto known = twin.kernels.find(original); known != twin.kernels.end()) return known->second;

  Unnoticed unnoticed;
  if (!twin.image.empty())
    twin.module = load_substitute(std::exchange(twin.image, {}), twin.hints, twin.failure);
  CUfunction function = nullptr;
  if (!twin.module || REAL(cuModuleGetFunction)(&function, twin.module, kernel->symbol.c_str()))
    return original;
  copy_attributes(function, original);
  loaded.add_kernel(function, twin.module, kernel->symbol.c_str(), current_context());
  return twin.kernels[original] = function;
}

} // namespace cudainstr

// The text stays valid until this is called again, with null.
EXPORT void __cudainstr_loading_triton(const char *hints) { cudainstr::hints_of_loading = hints; }
