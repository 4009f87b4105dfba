// Registering device code, and launching it.
#include "../shim/fatbin.h"
#include "device.h"

#include <link.h>

namespace cudainstr::cpu {

struct Fatbin {
  const void *wrapper;
  std::map<u32, u64> modules;   // by context
  std::vector<void **> managed; // the pointers through which host code reaches __managed__ variables
};

// A kernel or a variable, by the host's name for it.
struct Symbol {
  Fatbin *fatbin;
  std::string name;
  std::map<u32, std::vector<u64>> facts_by_context;
  std::optional<size_t> dynamic_shared_limit;

  const std::vector<u64> &facts() const { return facts_by_context.at(current_context()); }
};

// Programs register their code from static constructors, which must not open the device.
struct Registry {
  std::mutex mutex;
  std::map<const void *, Symbol> symbols;
};

static Registry &registry() {
  static Registry *symbols = new Registry;
  return *symbols;
}

static void add_symbol(void **handle, const void *host_name, const char *name) {
  std::lock_guard lock(registry().mutex);
  registry().symbols.try_emplace(host_name, Symbol{(Fatbin *)handle, name});
}

static u64 load(Fatbin &fatbin, const std::string &wanted) {
  if (fatbin.modules.count(current_context())) return fatbin.modules[current_context()];
  std::vector<u64> units = units_in(fatbin.wrapper);
  if (units.empty())
    fatal("the CPU device runs only code that cudainstr built, which " + wanted +
              " is not; rebuild it, or use a GPU",
          true);
  Dl_info place;
  link_map *image = nullptr;
  dladdr1(fatbin.wrapper, &place, (void **)&image, RTLD_DL_LINKMAP);
  char *path = realpath(image && *image->l_name ? image->l_name : "/proc/self/exe", nullptr);
  u64 module = ask(kLoadModule, units, path ? path : "").values[0];
  free(path);
  return fatbin.modules[current_context()] = module;
}

static Symbol *find(const void *host_name, Request request) {
  std::scoped_lock lock(device().mutex, registry().mutex);
  auto entry = registry().symbols.find(host_name);
  if (entry == registry().symbols.end()) return nullptr;
  Symbol &symbol = entry->second;
  auto [facts, is_new] = symbol.facts_by_context.try_emplace(current_context());
  if (is_new) facts->second = ask(request, {load(*symbol.fatbin, symbol.name)}, symbol.name).values;
  return facts->second.empty() ? nullptr : &symbol;
}

std::optional<std::pair<u64, size_t>> find_variable(const void *shadow) {
  Symbol *variable = find(shadow, kFindVariable);
  if (!variable) return {};
  std::lock_guard lock(device().mutex);
  device().allocations[variable->facts()[0]] = {variable->facts()[1], cudaMemoryTypeDevice, false};
  return {{variable->facts()[0], variable->facts()[1]}};
}

// Positions in the reply to kFindKernel. Each parameter has an offset and a size.
enum { kId, kSharedBytes, kMostThreads, kLocalBytes, kPtxVersion, kParameters };

static size_t dynamic_shared_limit(const Symbol &kernel) {
  return kernel.dynamic_shared_limit.value_or(
      kDefaultSharedBytes - std::min<size_t>(kDefaultSharedBytes, kernel.facts()[kSharedBytes]));
}

static u64 blocks_per_sm(const Symbol &kernel, u64 threads, size_t dynamic_shared) {
  if (threads == 0 || threads > kernel.facts()[kMostThreads]) return 0;
  u64 shared = kernel.facts()[kSharedBytes] + dynamic_shared + kSharedBytesPerSm - kMaxSharedBytes;
  return std::min<u64>(
      {kBlocksPerSm, kThreadsPerSm / ((threads + 31) / 32 * 32), kSharedBytesPerSm / shared});
}

static bool is_within(dim3 size, dim3 limit) {
  bool is_empty = size.x == 0 || size.y == 0 || size.z == 0;
  return !is_empty && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

// Why a GPU would refuse a launch of this shape, if it would.
static cudaError_t check_shape(const Symbol &kernel, dim3 grid, dim3 block, size_t shared, bool cooperative) {
  if (!is_within(grid, {kMaxGridWidth, kMaxGridHeightOrDepth, kMaxGridHeightOrDepth}) ||
      !is_within(block, {kMaxBlockThreads, kMaxBlockThreads, kMaxBlockDepth}))
    return cudaErrorInvalidValue;
  u64 threads = u64(block.x) * block.y * block.z, blocks = u64(grid.x) * grid.y * grid.z;
  if (threads > std::min<u64>(kMaxBlockThreads, kernel.facts()[kMostThreads])) return cudaErrorInvalidValue;
  if (shared > dynamic_shared_limit(kernel) || kernel.facts()[kLocalBytes] > kMaxLocalBytes)
    return cudaErrorInvalidValue;
  if (cooperative && blocks > blocks_per_sm(kernel, threads, shared) * device().multiprocessors)
    return cudaErrorCooperativeLaunchTooLarge;
  return cudaSuccess;
}

static cudaError_t launch(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
                          cudaStream_t stream, bool cooperative) {
  Symbol *kernel = find(stub, kFindKernel);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  if (cudaError_t refusal = check_shape(*kernel, grid, block, shared, cooperative)) return result(refusal);
  bool has_parameters = kernel->facts().size() > kParameters;
  if (has_parameters && !arguments) return result(cudaErrorInvalidValue);
  if (cudaError_t refusal = check_launch_stream(stream)) return result(refusal);
  std::string packed;
  for (size_t fact = kParameters; fact < kernel->facts().size(); fact += 2) {
    packed.resize(kernel->facts()[fact]);
    packed.append((const char *)*arguments++, kernel->facts()[fact + 1]);
  }
  // Cooperative groups keeps a grid's barrier in zeroed memory that the driver provides.
  static const char zeroes[64] = {};
  void *barrier = nullptr;
  if (cooperative && allocate(&barrier, sizeof zeroes, cudaMemoryTypeManaged) == cudaSuccess)
    memcpy(barrier, zeroes, sizeof zeroes);
  u64 id = kernel->facts()[kId];
  cudaError_t status = enqueue(stream, cudaGraphNodeTypeKernel, [=] {
    auto [number, queue] = replayed.first ? replayed : std::pair(device().next_grid++, actual_stream(stream));
    run_kernels(
        kLaunch,
        {id, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, u64(barrier), u64(queue), number},
        packed);
    return cudaSuccess;
  });
  if (cudaGraph_t graph = actual_stream(stream)->capture)
    graph->nodes.back().kernel = {(void *)stub, grid, block, unsigned(shared)};
  return status;
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  void *stream;
};

// A stack, since a launch's arguments may themselves launch.
static thread_local std::vector<Configuration> configurations;

} // namespace cudainstr::cpu

EXPORT void **__cudaRegisterFatBinary(void *wrapper) { return (void **)new Fatbin{wrapper}; }
EXPORT void __cudaRegisterFatBinaryEnd(void **) {}

EXPORT void __cudaUnregisterFatBinary(void **handle) {
  std::lock_guard lock(registry().mutex);
  auto &symbols = registry().symbols;
  for (auto entry = symbols.begin(); entry != symbols.end();)
    entry = entry->second.fatbin == (Fatbin *)handle ? symbols.erase(entry) : std::next(entry);
}

EXPORT void __cudaRegisterFunction(void **handle, const char *stub, char *, const char *name, int, uint3 *,
                                   uint3 *, dim3 *, dim3 *, int *) {
  add_symbol(handle, stub, name);
}

EXPORT void __cudaRegisterVar(void **handle, char *shadow, char *, const char *name, int, size_t, int, int) {
  add_symbol(handle, shadow, name);
}

EXPORT void __cudaRegisterManagedVar(void **handle, void **pointer, char *, const char *name, int, size_t,
                                     int, int) {
  add_symbol(handle, pointer, name);
  ((Fatbin *)handle)->managed.push_back(pointer);
}

EXPORT char __cudaInitModule(void **handle) {
  for (void **pointer : ((Fatbin *)handle)->managed) cudaGetSymbolAddress(pointer, pointer);
  return true;
}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  return configurations.push_back({grid, block, shared, stream}), 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  if (configurations.empty()) return result(cudaErrorMissingConfiguration);
  Configuration top = configurations.back();
  configurations.pop_back();
  *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream;
  return cudaSuccess;
}

// A kernel's handle is its stub's address.
cudaError_t cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
  return *kernel = cudaKernel_t(stub), cudaSuccess;
}
EXPORT cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
  return cudaGetKernel(kernel, stub);
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
  return launch(stub, grid, block, arguments, shared, stream, false);
}

EXPORT cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                                      size_t shared, cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, shared, stream, false);
}

cudaError_t cudaLaunchCooperativeKernel(const void *stub, dim3 grid, dim3 block, void **arguments,
                                        size_t shared, cudaStream_t stream) {
  return launch(stub, grid, block, arguments, shared, stream, true);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *stub, void **arguments) {
  if (!config) return result(cudaErrorInvalidValue);
  bool cooperative = false;
  for (auto *attribute = config->attrs; attribute != config->attrs + config->numAttrs; attribute++) {
    cooperative |= attribute->id == cudaLaunchAttributeCooperative && attribute->val.cooperative;
    if (attribute->id == cudaLaunchAttributeClusterDimension) cudainstr_lacks("clusters of blocks");
  }
  return launch(stub, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes, config->stream,
                cooperative);
}

// The twins for per-thread default streams. A launch there is allowed where one in the legacy stream is not.
#define LAUNCH_PER_THREAD(name, Function)                                                                    \
  EXPORT cudaError_t name##_ptsz(Function kernel, dim3 grid, dim3 block, void **arguments, size_t shared,    \
                                 cudaStream_t stream) {                                                      \
    return name(kernel, grid, block, arguments, shared, stream ? stream : cudaStreamPerThread);              \
  }
LAUNCH_PER_THREAD(cudaLaunchKernel, const void *)
LAUNCH_PER_THREAD(cudaLaunchCooperativeKernel, const void *)
LAUNCH_PER_THREAD(__cudaLaunchKernel, cudaKernel_t)

EXPORT cudaError_t cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t *config, const void *stub,
                                            void **arguments) {
  if (!config || config->stream) return cudaLaunchKernelExC(config, stub, arguments);
  cudaLaunchConfig_t per_thread = *config;
  per_thread.stream = cudaStreamPerThread;
  return cudaLaunchKernelExC(&per_thread, stub, arguments);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, const void *stub) {
  Symbol *kernel = find(stub, kFindKernel);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  *out = {};
  out->sharedSizeBytes = kernel->facts()[kSharedBytes];
  out->localSizeBytes = kernel->facts()[kLocalBytes];
  out->maxThreadsPerBlock = kernel->facts()[kMostThreads];
  out->maxDynamicSharedSizeBytes = dynamic_shared_limit(*kernel);
  out->ptxVersion = kernel->facts()[kPtxVersion];
  out->binaryVersion = device().architecture;
  // Registers limit nothing here, and this many would limit nothing on a GPU.
  out->numRegs = 32;
  return result();
}

cudaError_t cudaFuncSetAttribute(const void *stub, cudaFuncAttribute attribute, int value) {
  Symbol *kernel = find(stub, kFindKernel);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return result();
  if (value < 0 || value + kernel->facts()[kSharedBytes] > kMaxSharedBytes)
    return result(cudaErrorInvalidValue);
  return kernel->dynamic_shared_limit = value, result();
}

cudaError_t cudaFuncSetCacheConfig(const void *, cudaFuncCache) { return result(); }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int threads,
                                                          size_t shared) {
  Symbol *kernel = find(stub, kFindKernel);
  return kernel ? (*blocks = blocks_per_sm(*kernel, threads, shared), result())
                : result(cudaErrorInvalidDeviceFunction);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
                                                                   size_t shared, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared);
}
