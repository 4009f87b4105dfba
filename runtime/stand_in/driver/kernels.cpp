// Launching kernels, and their attributes.
#include "device.h"

#include <algorithm>

namespace cudainstr::cpu {

static size_t dynamic_shared_limit(const CUfunc_st &kernel) {
  size_t left_by_default =
      kDefaultSharedBytes - std::min<size_t>(kDefaultSharedBytes, kernel.facts.static_shared_bytes);
  return kernel.dynamic_shared_limit.value_or(left_by_default);
}

static u64 blocks_per_sm(const CUfunc_st &kernel, u64 threads, size_t dynamic_shared) {
  if (threads == 0 || threads > kernel.facts.max_threads) return 0;
  constexpr u64 kReservedPerBlock = kSharedBytesPerSm - kMaxSharedBytes;
  u64 shared = kernel.facts.static_shared_bytes + dynamic_shared + kReservedPerBlock;
  u64 warps = (threads + kWarpThreads - 1) / kWarpThreads;
  return std::min<u64>({kBlocksPerSm, kThreadsPerSm / (warps * kWarpThreads), kSharedBytesPerSm / shared});
}

static bool is_within(Dimensions size, Dimensions limit) {
  bool is_empty = size.x == 0 || size.y == 0 || size.z == 0;
  return !is_empty && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

// Why a GPU would refuse a launch of this shape, if it would.
static CUresult check_shape(const CUfunc_st &kernel, Dimensions grid, Dimensions block, size_t shared,
                            bool cooperative) {
  if (!is_within(grid, {kMaxGridWidth, kMaxGridHeightOrDepth, kMaxGridHeightOrDepth}) ||
      !is_within(block, {kMaxBlockThreads, kMaxBlockThreads, kMaxBlockDepth}))
    return CUDA_ERROR_INVALID_VALUE;
  u64 threads = u64(block.x) * block.y * block.z, blocks = u64(grid.x) * grid.y * grid.z;
  if (threads > std::min<u64>(kMaxBlockThreads, kernel.facts.max_threads)) return CUDA_ERROR_INVALID_VALUE;
  if (shared > dynamic_shared_limit(kernel) || kernel.facts.local_bytes > kMaxLocalBytes)
    return CUDA_ERROR_INVALID_VALUE;
  if (cooperative && blocks > blocks_per_sm(kernel, threads, shared) * device().multiprocessors)
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  return CUDA_SUCCESS;
}

static bool is_given(Dimensions cluster) { return cluster.x || cluster.y || cluster.z; }

// Whether a GPU would launch the kernel in such clusters. Zeros stand for none.
static bool clusters_fit(const CUfunc_st &kernel, Dimensions grid, Dimensions cluster) {
  if (!is_given(cluster)) return !kernel.facts.needs_cluster;
  Dimensions fixed = kernel.facts.cluster;
  if (is_given(fixed) && (cluster.x != fixed.x || cluster.y != fixed.y || cluster.z != fixed.z)) return false;
  u32 most = kernel.allows_large_clusters ? request::kMaxClusterBlocks : request::kMaxPortableClusterBlocks;
  if (device().architecture < 90) most = 1;
  if (!is_within(cluster, {most, most, most}) || cluster.x * cluster.y * cluster.z > most) return false;
  return grid.x % cluster.x == 0 && grid.y % cluster.y == 0 && grid.z % cluster.z == 0;
}

// A launch gives its arguments one by one, or as a buffer among its `extra` settings.
static std::optional<std::string> pack(const CUfunc_st &kernel, void **arguments, void **extra) {
  std::string packed;
  if (kernel.parameters.empty()) return packed;
  if (arguments) {
    for (const request::Parameter &parameter : kernel.parameters) {
      packed.resize(parameter.offset);
      packed.append((const char *)*arguments++, parameter.bytes);
    }
    return packed;
  }
  const char *buffer = nullptr;
  size_t bytes = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = (const char *)extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = *(size_t *)extra[1];
  }
  size_t needed = kernel.parameters.back().offset + kernel.parameters.back().bytes;
  if (!buffer || bytes < needed) return {};
  return std::string(buffer, needed);
}

static CUresult launch(CUfunction handle, Dimensions grid, Dimensions block, unsigned shared, CUstream stream,
                       void **arguments, void **extra, bool cooperative, Dimensions cluster = {},
                       bool may_start_early = false) {
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  CUfunction kernel = function_of(handle);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  if (kernel->unreadable) refuse_to_run(*kernel->unreadable, kernel->name);
  if (CUresult refusal = check_shape(*kernel, grid, block, shared, cooperative)) return refusal;
  if (!is_given(cluster)) cluster = kernel->facts.cluster;
  if (!clusters_fit(*kernel, grid, cluster)) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  std::optional<std::string> packed = pack(*kernel, arguments, extra);
  if (!packed) return CUDA_ERROR_INVALID_VALUE;
  if (CUresult refusal = check_launch_stream(stream)) return refusal;
  // Cooperative groups keeps a grid's barrier in zeroed memory that the driver provides.
  static const char zeroes[64] = {};
  void *barrier = nullptr;
  if (cooperative && allocate(&barrier, sizeof zeroes, kManagedMemory) == CUDA_SUCCESS)
    memcpy(barrier, zeroes, sizeof zeroes);
  u64 id = kernel->facts.number;
  auto work = [=] {
    auto [number, queue] = replayed.first ? replayed : std::pair(device().next_grid++, actual_stream(stream));
    request::Launch launch = {.kernel = id,
                              .grid = grid,
                              .block = block,
                              .cluster = is_given(cluster) ? cluster : Dimensions{1, 1, 1},
                              .is_in_clusters = is_given(cluster),
                              .dynamic_shared_bytes = shared,
                              .workspace = u64(barrier),
                              .stream = u64(queue),
                              .number = number};
    run_kernels(Message(launch, *packed));
    return CUDA_SUCCESS;
  };
  return enqueue(stream, {.type = CU_GRAPH_NODE_TYPE_KERNEL,
                          .work = work,
                          .kernel = {handle, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared},
                          .may_start_early = may_start_early});
}

} // namespace cudainstr::cpu

CUresult cuLaunchKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **arguments, void **extra) {
  return launch(kernel, {gx, gy, gz}, {bx, by, bz}, shared, stream, arguments, extra, false);
}

CUresult cuLaunchCooperativeKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                   unsigned by, unsigned bz, unsigned shared, CUstream stream,
                                   void **arguments) {
  return launch(kernel, {gx, gy, gz}, {bx, by, bz}, shared, stream, arguments, nullptr, true);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra) {
  if (!config) return CUDA_ERROR_INVALID_VALUE;
  bool cooperative = false, may_start_early = false;
  Dimensions cluster = {};
  for (auto *attribute = config->attrs; attribute != config->attrs + config->numAttrs; attribute++) {
    cooperative |= attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute->value.cooperative;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      may_start_early = attribute->value.programmaticStreamSerializationAllowed;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      cluster = {attribute->value.clusterDim.x, attribute->value.clusterDim.y, attribute->value.clusterDim.z};
  }
  return launch(kernel, {config->gridDimX, config->gridDimY, config->gridDimZ},
                {config->blockDimX, config->blockDimY, config->blockDimZ}, config->sharedMemBytes,
                config->hStream, arguments, extra, cooperative, cluster, may_start_early);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
  CUfunction kernel = function_of(handle);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = kernel->facts.static_shared_bytes; break;
  case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = kernel->facts.local_bytes; break;
  case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = kernel->facts.max_threads; break;
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = dynamic_shared_limit(*kernel); break;
  case CU_FUNC_ATTRIBUTE_PTX_VERSION: *value = kernel->facts.target; break;
  case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *value = device().architecture; break;
  case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: *value = kernel->facts.needs_cluster; break;
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: *value = kernel->facts.cluster.x; break;
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT: *value = kernel->facts.cluster.y; break;
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH: *value = kernel->facts.cluster.z; break;
  case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: *value = kernel->allows_large_clusters; break;
  // Registers limit nothing here, and this many would limit nothing on a GPU.
  case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 32; break;
  default: *value = 0;
  }
  return result();
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  CUfunction kernel = function_of(handle);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    if (value < 0 || value + kernel->facts.static_shared_bytes > kMaxSharedBytes)
      return CUDA_ERROR_INVALID_VALUE;
    kernel->dynamic_shared_limit = value;
    break;
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH: kernel->facts.cluster.x = value; break;
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT: kernel->facts.cluster.y = value; break;
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH: kernel->facts.cluster.z = value; break;
  case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: kernel->allows_large_clusters = value; break;
  default: break;
  }
  return result();
}

#if CUDA_VERSION >= 12040
CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *bytes) {
  CUfunction kernel = function_of(handle);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  if (index >= kernel->parameters.size()) return CUDA_ERROR_INVALID_VALUE;
  *offset = kernel->parameters[index].offset;
  if (bytes) *bytes = kernel->parameters[index].bytes;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *bytes) {
  return cuFuncGetParamInfo(CUfunction(kernel), index, offset, bytes);
}
#endif

CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return result(); }

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction handle, int threads,
                                                     size_t shared) {
  CUfunction kernel = function_of(handle);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  *blocks = blocks_per_sm(*kernel, threads, shared);
  return result();
}
