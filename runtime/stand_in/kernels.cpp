// Registering device code, and launching it.
#include "../common/images.h"
#include "device.h"

#include <algorithm>

namespace cudainstr::cpu {

struct Fatbin {
  const void *wrapper;
  std::map<u32, u64> modules;   // by context
  std::vector<void **> managed; // the pointers through which host code reaches __managed__ variables
};

struct Kernel : request::Kernel {
  std::vector<request::Parameter> parameters;
  std::optional<size_t> *dynamic_shared_limit; // its symbol's
};

// A kernel or a variable, by the host's name for it.
struct Symbol {
  Fatbin *fatbin;
  std::string name;
  std::map<u32, Message> answers; // what the simulator said of it, by context
  std::optional<size_t> dynamic_shared_limit;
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
  registry().symbols.try_emplace(host_name, Symbol{(Fatbin *)handle, name, {}, {}});
}

static u64 load(Fatbin &fatbin, const std::string &wanted) {
  if (fatbin.modules.count(current_context())) return fatbin.modules[current_context()];
  u64 address = fatbin_in(fatbin.wrapper);
  std::optional<request::Module> module;
  if (std::optional<LoadedImage> image = image_at(address))
    module = ask(request::LoadModule{.fatbin = address - image->bias}, image->path()).as<request::Module>();
  else if (const char *substitute = ((const FatbinWrapper *)fatbin.wrapper)->file_name)
    module = ask(request::LoadModule{.fatbin = 0}, substitute).as<request::Module>();
  if (!module)
    fatal("the CPU device runs only code that cudainstr built, which " + wanted +
              " is not; rebuild it, or use a GPU",
          true);
  fatbin.modules[current_context()] = module->number;
  return module->number;
}

// Asks about a symbol once in each context. Both are null if the program did not register it.
template <class Find> static std::pair<Symbol *, const Message *> find(const void *host_name) {
  std::scoped_lock lock(device().mutex, registry().mutex);
  auto entry = registry().symbols.find(host_name);
  if (entry == registry().symbols.end()) return {};
  Symbol &symbol = entry->second;
  auto [answer, is_new] = symbol.answers.try_emplace(current_context());
  if (is_new) answer->second = ask(Find{.module = load(*symbol.fatbin, symbol.name)}, symbol.name);
  return {&symbol, &answer->second};
}

std::optional<request::Range> find_variable(const void *shadow) {
  auto [symbol, answer] = find<request::FindVariable>(shadow);
  if (!symbol) return {};
  auto variable = answer->as<request::Range>();
  std::lock_guard lock(device().mutex);
  if (variable) device().allocations[variable->address] = {variable->bytes, cudaMemoryTypeDevice, false};
  return variable;
}

static std::optional<Kernel> find_kernel(const void *stub) {
  auto [symbol, answer] = find<request::FindKernel>(stub);
  if (!symbol) return {};
  auto facts = answer->as<request::Kernel>();
  if (!facts) return {};
  return Kernel{*facts, list_in<request::Parameter>(answer->text), &symbol->dynamic_shared_limit};
}

static size_t dynamic_shared_limit(const Kernel &kernel) {
  size_t left_by_default =
      kDefaultSharedBytes - std::min<size_t>(kDefaultSharedBytes, kernel.static_shared_bytes);
  return kernel.dynamic_shared_limit->value_or(left_by_default);
}

static u64 blocks_per_sm(const Kernel &kernel, u64 threads, size_t dynamic_shared) {
  if (threads == 0 || threads > kernel.max_threads) return 0;
  constexpr u64 kReservedPerBlock = kSharedBytesPerSm - kMaxSharedBytes;
  u64 shared = kernel.static_shared_bytes + dynamic_shared + kReservedPerBlock;
  u64 warps = (threads + kWarpThreads - 1) / kWarpThreads;
  return std::min<u64>({kBlocksPerSm, kThreadsPerSm / (warps * kWarpThreads), kSharedBytesPerSm / shared});
}

static bool is_within(dim3 size, dim3 limit) {
  bool is_empty = size.x == 0 || size.y == 0 || size.z == 0;
  return !is_empty && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

// Why a GPU would refuse a launch of this shape, if it would.
static cudaError_t check_shape(const Kernel &kernel, dim3 grid, dim3 block, size_t shared, bool cooperative) {
  if (!is_within(grid, {kMaxGridWidth, kMaxGridHeightOrDepth, kMaxGridHeightOrDepth}) ||
      !is_within(block, {kMaxBlockThreads, kMaxBlockThreads, kMaxBlockDepth}))
    return cudaErrorInvalidValue;
  u64 threads = u64(block.x) * block.y * block.z, blocks = u64(grid.x) * grid.y * grid.z;
  if (threads > std::min<u64>(kMaxBlockThreads, kernel.max_threads)) return cudaErrorInvalidValue;
  if (shared > dynamic_shared_limit(kernel) || kernel.local_bytes > kMaxLocalBytes)
    return cudaErrorInvalidValue;
  if (cooperative && blocks > blocks_per_sm(kernel, threads, shared) * device().multiprocessors)
    return cudaErrorCooperativeLaunchTooLarge;
  return cudaSuccess;
}

static cudaError_t launch(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
                          cudaStream_t stream, bool cooperative) {
  std::optional<Kernel> kernel = find_kernel(stub);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  if (cudaError_t refusal = check_shape(*kernel, grid, block, shared, cooperative)) return result(refusal);
  if (!kernel->parameters.empty() && !arguments) return result(cudaErrorInvalidValue);
  if (cudaError_t refusal = check_launch_stream(stream)) return result(refusal);
  std::string packed;
  for (const request::Parameter &parameter : kernel->parameters) {
    packed.resize(parameter.offset);
    packed.append((const char *)*arguments++, parameter.bytes);
  }
  // Cooperative groups keeps a grid's barrier in zeroed memory that the driver provides.
  static const char zeroes[64] = {};
  void *barrier = nullptr;
  if (cooperative && allocate(&barrier, sizeof zeroes, cudaMemoryTypeManaged) == cudaSuccess)
    memcpy(barrier, zeroes, sizeof zeroes);
  u64 id = kernel->number;
  cudaError_t status = enqueue(stream, cudaGraphNodeTypeKernel, [=] {
    auto [number, queue] = replayed.first ? replayed : std::pair(device().next_grid++, actual_stream(stream));
    request::Launch launch = {.kernel = id,
                              .grid = dimensions_of(grid),
                              .block = dimensions_of(block),
                              .dynamic_shared_bytes = shared,
                              .workspace = u64(barrier),
                              .stream = u64(queue),
                              .number = number};
    run_kernels(Message(launch, packed));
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

EXPORT void **__cudaRegisterFatBinary(void *wrapper) { return (void **)new Fatbin{wrapper, {}, {}}; }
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
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  if (configurations.empty()) return result(cudaErrorMissingConfiguration);
  Configuration top = configurations.back();
  configurations.pop_back();
  *grid = top.grid;
  *block = top.block;
  *shared = top.shared;
  *stream = top.stream;
  return cudaSuccess;
}

// A kernel's handle is its stub's address.
cudaError_t cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
  *kernel = cudaKernel_t(stub);
  return cudaSuccess;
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
  std::optional<Kernel> kernel = find_kernel(stub);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  *out = {};
  out->sharedSizeBytes = kernel->static_shared_bytes;
  out->localSizeBytes = kernel->local_bytes;
  out->maxThreadsPerBlock = kernel->max_threads;
  out->maxDynamicSharedSizeBytes = dynamic_shared_limit(*kernel);
  out->ptxVersion = kernel->target;
  out->binaryVersion = device().architecture;
  // Registers limit nothing here, and this many would limit nothing on a GPU.
  out->numRegs = 32;
  return result();
}

cudaError_t cudaFuncSetAttribute(const void *stub, cudaFuncAttribute attribute, int value) {
  std::optional<Kernel> kernel = find_kernel(stub);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return result();
  if (value < 0 || value + kernel->static_shared_bytes > kMaxSharedBytes)
    return result(cudaErrorInvalidValue);
  *kernel->dynamic_shared_limit = value;
  return result();
}

cudaError_t cudaFuncSetCacheConfig(const void *, cudaFuncCache) { return result(); }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int threads,
                                                          size_t shared) {
  std::optional<Kernel> kernel = find_kernel(stub);
  if (!kernel) return result(cudaErrorInvalidDeviceFunction);
  *blocks = blocks_per_sm(*kernel, threads, shared);
  return result();
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
                                                                   size_t shared, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared);
}
