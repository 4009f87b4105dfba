// The compilers and linkers that a program runs itself: cuLink, NVRTC and nvJitLink.
//
// What they make has only machine code, so the collector is told of the PTX that went in. The program gets what it
// would without the shim, which keeps instrumented code out of its own caches. The toolkit may lack these libraries'
// headers, so their functions are declared here. They all return zero for success.
#include "images.h"
#include "interpose.h"

#include <elf.h>

using namespace cudainstr;

namespace {

struct LinkInput {
  int type; // as nvJitLink numbers them
  std::string bytes;
};

struct Link {
  std::vector<std::string> options;
  std::vector<LinkInput> inputs;
};

// The links that are under way, by their handles.
class Links {
public:
  static Links &get() {
    static Links *links = new Links;
    return *links;
  }

  void open(const void *handle, std::vector<std::string> options = {}) {
    std::lock_guard lock(mutex_);
    links_[handle] = {std::move(options), {}};
  }

  void add(const void *handle, int type, std::string_view bytes) {
    std::lock_guard lock(mutex_);
    links_[handle].inputs.push_back({type, std::string(bytes)});
  }

  void add_file(const void *handle, int type, const char *path) {
    std::string_view file = map_file(path);
    add(handle, type, file);
    unmap_file(file);
  }

  Link take(const void *handle) {
    std::lock_guard lock(mutex_);
    auto entry = links_.extract(handle);
    return entry ? std::move(entry.mapped()) : Link();
  }

private:
  std::mutex mutex_;
  std::unordered_map<const void *, Link> links_;
};

// nvJitLink has these for each version of its interface.
struct JitLinker {
  int (*create)(void **handle, u32 count, const char **options);
  int (*add_data)(void *handle, int type, const void *data, size_t bytes, const char *name);
  int (*complete)(void *handle);
  int (*ptx_size)(void *handle, size_t *bytes);
  int (*get_ptx)(void *handle, char *text);
  int (*destroy)(void **handle);
};

} // namespace

template <class Status, class Note> static Status if_done(Status status, Note note) {
  if (status == 0) note();
  return status;
}

static void tell_link(const void *cubin, const Link &link) {
  std::vector<std::string_view> inputs;
  for (const LinkInput &input : link.inputs) inputs.push_back(input.bytes);
  if (!inputs.empty()) tell_inputs(whole_image(cubin), inputs);
}

// clang-format off
#define INTERPOSE_LINKER(version) \
  INTERPOSE(cuLinkCreate##version, (unsigned count, CUjit_option *options, void **values, CUlinkState *link), \
            if_done(real(count, options, values, link), [&] { Links::get().open(*link); })) \
  INTERPOSE(cuLinkAddData##version, \
            (CUlinkState link, CUjitInputType type, void *data, size_t bytes, const char *name, unsigned count, CUjit_option *options, void **values), \
            if_done(real(link, type, data, bytes, name, count, options, values), [&] { Links::get().add(link, 0, {(const char *)data, bytes}); })) \
  INTERPOSE(cuLinkAddFile##version, \
            (CUlinkState link, CUjitInputType type, const char *path, unsigned count, CUjit_option *options, void **values), \
            if_done(real(link, type, path, count, options, values), [&] { Links::get().add_file(link, 0, path); }))
#undef cuLinkCreate
#undef cuLinkAddData
#undef cuLinkAddFile
INTERPOSE_LINKER()
INTERPOSE_LINKER(_v2)
INTERPOSE(cuLinkComplete, (CUlinkState link, void **cubin, size_t *bytes),
          if_done(real(link, cubin, bytes), [&] { if (cubin) tell_link(*cubin, Links::get().take(link)); }))
INTERPOSE(cuLinkDestroy, (CUlinkState link), if_done(real(link), [&] { Links::get().take(link); }))
// clang-format on

EXPORT int nvrtcGetCUBIN(void *program, char *cubin) {
  static auto get_cubin = (int (*)(void *, char *))find_in_library("libnvrtc", "nvrtcGetCUBIN");
  static auto get_size = (int (*)(void *, size_t *))find_in_library("libnvrtc", "nvrtcGetCUBINSize");
  static auto get_ptx = (int (*)(void *, char *))find_in_library("libnvrtc", "nvrtcGetPTX");
  static auto ptx_size = (int (*)(void *, size_t *))find_in_library("libnvrtc", "nvrtcGetPTXSize");
  return if_done(get_cubin(program, cubin), [&] {
    size_t cubin_bytes = 0, ptx_bytes = 0;
    if (get_size(program, &cubin_bytes) || !cubin_bytes || ptx_size(program, &ptx_bytes) || !ptx_bytes)
      return;
    std::string ptx(ptx_bytes, 0);
    if (get_ptx(program, ptx.data()) == 0) tell_inputs(whole_image(cubin), {ptx});
  });
}

static void *find_in_jit_linker(const std::string &name, const char *version) {
  return find_in_library("libnvJitLink", ("__nvJitLink" + name + version).c_str());
}

// Link-time optimisation has PTX only at its end, so the link is made once more and stopped there. Empty if that fails.
static std::string optimised_ptx(const Link &link, const char *version) {
  auto find = [&](auto &function, const char *name) {
    function = decltype(+function)(find_in_jit_linker(name, version));
  };
  JitLinker linker;
  find(linker.create, "Create");
  find(linker.add_data, "AddData");
  find(linker.complete, "Complete");
  find(linker.ptx_size, "GetLinkedPtxSize");
  find(linker.get_ptx, "GetLinkedPtx");
  find(linker.destroy, "Destroy");

  std::vector<const char *> options = {"-ptx"};
  for (const std::string &option : link.options) options.push_back(option.c_str());
  void *handle = nullptr;
  if (linker.create(&handle, options.size(), options.data())) return "";
  bool is_whole = true;
  for (const LinkInput &input : link.inputs)
    is_whole =
        is_whole && !linker.add_data(handle, input.type, input.bytes.data(), input.bytes.size(), "input");
  size_t bytes = 0;
  is_whole = is_whole && !linker.complete(handle) && !linker.ptx_size(handle, &bytes);
  std::string ptx(is_whole ? bytes : 0, 0);
  if (is_whole && linker.get_ptx(handle, ptx.data())) ptx.clear();
  linker.destroy(&handle);
  return ptx;
}

static void tell_jit_link(const void *cubin, void *handle, const char *version) {
  Link link = Links::get().take(handle);
  bool is_optimised = std::count(link.options.begin(), link.options.end(), "-lto");
  std::string ptx = is_optimised ? optimised_ptx(link, version) : "";
  if (!ptx.empty()) link.inputs = {{0, std::move(ptx)}};
  tell_link(cubin, link);
}

#define JIT_LINKER_FUNCTION(name, version, parameters, ...)                                                  \
  EXPORT int __nvJitLink##name##version parameters {                                                         \
    static auto real = (int(*) parameters)find_in_jit_linker(#name, #version);                               \
    return __VA_ARGS__;                                                                                      \
  }

// clang-format off
#define INTERPOSE_JIT_LINKER(version) \
  JIT_LINKER_FUNCTION(Create, version, (void **link, u32 count, const char **options), \
                      if_done(real(link, count, options), [&] { Links::get().open(*link, {options, options + count}); })) \
  JIT_LINKER_FUNCTION(AddData, version, (void *link, int type, const char *data, size_t bytes, const char *name), \
                      if_done(real(link, type, data, bytes, name), [&] { Links::get().add(link, type, {data, bytes}); })) \
  JIT_LINKER_FUNCTION(AddFile, version, (void *link, int type, const char *path), \
                      if_done(real(link, type, path), [&] { Links::get().add_file(link, type, path); })) \
  JIT_LINKER_FUNCTION(GetLinkedCubin, version, (void *link, void *cubin), \
                      if_done(real(link, cubin), [&] { tell_jit_link(cubin, link, #version); })) \
  JIT_LINKER_FUNCTION(Destroy, version, (void **link), forget_link(link, real))
// clang-format on

static int forget_link(void **handle, int (*destroy)(void **)) {
  if (handle) Links::get().take(*handle);
  return destroy(handle);
}

// A program calls the functions of the toolkit that built it.
#if CUDA_VERSION >= 13000
INTERPOSE_JIT_LINKER(_13_0)
INTERPOSE_JIT_LINKER(_13_1)
INTERPOSE_JIT_LINKER(_13_2)
#else
INTERPOSE_JIT_LINKER(_12_6)
INTERPOSE_JIT_LINKER(_12_8)
INTERPOSE_JIT_LINKER(_12_9)
#endif

// Python calls this for a compiler that it runs as a command.
EXPORT void __cudainstr_made_from(const char *cubin, size_t bytes, const char *ptx) {
  if (bytes >= sizeof(Elf64_Ehdr)) tell_inputs(whole_image(cubin), {ptx});
}
