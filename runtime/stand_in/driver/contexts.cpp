// Contexts, and each thread's stack of them.
#include "device.h"

namespace cudainstr::cpu {

// Plain data, since programs call CUDA from destructors that run after those of thread-local objects.
constexpr int kMostNestedContexts = 64;
static thread_local CUcontext context_stack[kMostNestedContexts];
static thread_local int context_depth = 0;

CUcontext current_context() { return context_depth ? context_stack[context_depth - 1] : nullptr; }

static std::atomic<u32> contexts_made;
static std::atomic<int> contexts_held;

static CUcontext primary_context(CUdevice ordinal) {
  static CUctx_st primaries[kMaxDevices];
  primaries[ordinal].device = ordinal;
  if (!primaries[ordinal].number) primaries[ordinal].number = ++contexts_made;
  return &primaries[ordinal];
}

static void reset(CUcontext context) {
  synchronize(kAllStreams);
  Device &state = device();
  std::lock_guard lock(state.mutex);
  release_memory_of(context);
  context->number = ++contexts_made;
  // The simulator knows no contexts, so it starts afresh only when no other can be using it.
  if (contexts_held > 1 && !state.fault) return;
  ask(request::Reset{});
  state.fault = CUDA_SUCCESS;
  state.sticky = CUDA_SUCCESS;
}

static void hold(CUcontext context) {
  std::lock_guard lock(device().mutex);
  if (context->holders++ == 0) contexts_held++;
}

static CUresult let_go(CUcontext context) {
  std::lock_guard lock(device().mutex);
  if (!context || context->holders == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context->holders > 0) return CUDA_SUCCESS;
  reset(context);
  contexts_held--;
  return CUDA_SUCCESS;
}

static CUresult create_context(CUcontext *context, unsigned flags, CUdevice ordinal) {
  if (!exists(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  *context = new CUctx_st{ordinal, ++contexts_made, 0, flags};
  hold(*context);
  return cuCtxPushCurrent(*context);
}

static std::map<CUlimit, size_t> &limits() {
  static auto *values = new std::map<CUlimit, size_t>{{CU_LIMIT_STACK_SIZE, 1024},
                                                      {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20},
                                                      {CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20}};
  return *values;
}

} // namespace cudainstr::cpu

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned flags, CUdevice ordinal) {
  return create_context(context, flags, ordinal);
}
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice ordinal) {
  return create_context(context, flags, ordinal);
}
#endif

// Other threads may still name a destroyed context, so it stays allocated.
CUresult cuCtxDestroy(CUcontext context) {
  if (context && context == current_context()) context_depth--;
  return let_go(context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
  if (!exists(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  *context = primary_context(ordinal);
  hold(*context);
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return exists(ordinal) ? let_go(primary_context(ordinal)) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  if (!exists(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  if (primary_context(ordinal)->holders) reset(primary_context(ordinal));
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *is_active) {
  if (!exists(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = primary_context(ordinal)->flags;
  *is_active = primary_context(ordinal)->holders > 0;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  if (!exists(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  primary_context(ordinal)->flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!context || context_depth == kMostNestedContexts) return CUDA_ERROR_INVALID_VALUE;
  context_stack[context_depth++] = context;
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *context) {
  if (!context_depth) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = current_context();
  context_depth--;
  return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
  if (context_depth) context_depth--;
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current_context();
  return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice *ordinal) {
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  *ordinal = current_ordinal();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCacheConfig(CUfunc_cache) { return result(); }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
  *value = limits()[limit];
  return result();
}
CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  if (limit == CU_LIMIT_MALLOC_HEAP_SIZE) ask(request::SetHeap{.bytes = value});
  limits()[limit] = value;
  return result();
}
