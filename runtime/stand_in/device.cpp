// The link to the simulator, errors, and the device's description.
#include "device.h"

#include <algorithm>
#include <cstdio>
#include <sys/mman.h>
#include <utility>

namespace cudainstr::cpu {

static thread_local cudaError_t last_error = cudaSuccess;

cudaError_t result(cudaError_t status) {
  if (status == cudaSuccess) status = device().sticky;
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

void fatal(const std::string &reason, bool name_the_caller) {
  fflush(nullptr);
  auto tell_collector = (bool (*)(const char *, bool))dlsym(RTLD_DEFAULT, "__cudainstr_fatal");
  if (!tell_collector || !tell_collector(reason.c_str(), name_the_caller))
    fprintf(stderr, "cudainstr: error: %s\n", reason.c_str());
  _exit(kOwnFailure);
}

static Message exchange(int socket, const Message &question, int *passed_fd = nullptr) {
  Message answer;
  if (send_message(socket, question)) answer = receive_message(socket, passed_fd);
  if (!answer.kind)
    fatal("the CPU device has gone; it lives only as long as the cudainstr that started the program", false);
  if (answer.as<request::Fatal>()) fatal(answer.text, false);
  return answer;
}

Message ask(const Message &question) {
  std::lock_guard lock(device().mutex);
  return exchange(device().socket, question);
}

static Device *open_device() {
  int socket = connect_abstract(getenv(request::kSocketVariable));
  int memory = -1;
  Message answer = exchange(socket, Message(request::Hello{}, {}), &memory);
  Device *state = new Device(answer.as<request::Description>().value(), socket);
  auto map = [&](u64 address, u64 offset, u64 bytes, int access) {
    void *start = mmap((void *)address, bytes, access, MAP_SHARED | (address ? MAP_FIXED_NOREPLACE : 0),
                       memory, offset);
    if (start == MAP_FAILED)
      fatal(std::string("cannot map the CPU device's memory: ") + strerror(errno), false);
    return (char *)start;
  };
  // Host code that follows a device pointer crashes, as it does with a GPU.
  u64 hidden = request::kPartsHiddenFromHost * state->part_bytes;
  map(state->arena, 0, hidden, PROT_NONE);
  map(state->arena + hidden, hidden, state->part_bytes, PROT_READ | PROT_WRITE);
  state->device_memory = map(0, 0, hidden, PROT_READ | PROT_WRITE);
  close(memory);
  pthread_atfork(nullptr, nullptr, [] { close(std::exchange(device().socket, -1)); });
  return state;
}

Device &device() {
  static Device *state = open_device();
  return *state;
}

struct ErrorText {
  cudaError_t code;
  const char *name, *meaning;
};

static ErrorText describe(cudaError_t code) {
#define ERROR(name, meaning)                                                                                 \
  {                                                                                                          \
    name, #name, meaning                                                                                     \
  }
  static const ErrorText texts[] = {
      ERROR(cudaSuccess, "no error"),
      ERROR(cudaErrorInvalidValue, "invalid argument"),
      ERROR(cudaErrorMemoryAllocation, "out of memory"),
      ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
      ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
      ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
      ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
      ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
      ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
      ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
      ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
      ERROR(cudaErrorNotReady, "device not ready"),
      ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
      ERROR(cudaErrorAssert, "device-side assert triggered"),
      ERROR(cudaErrorHostMemoryAlreadyRegistered,
            "part or all of the requested memory range is already mapped"),
      ERROR(cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"),
      ERROR(cudaErrorMisalignedAddress, "misaligned address"),
      ERROR(cudaErrorInvalidPc, "invalid program counter"),
      ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
      ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
      ERROR(cudaErrorNotSupported, "operation not supported"),
      ERROR(cudaErrorMissingConfiguration, "__global__ function call is not configured"),
      ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
      ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
      ERROR(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
      ERROR(cudaErrorStreamCaptureImplicit,
            "operation would make the legacy stream depend on a capturing blocking stream"),
      ERROR(cudaErrorUnknown, "unknown error"),
  };
#undef ERROR
  for (const ErrorText &text : texts)
    if (text.code == code) return text;
  return {code, "unrecognized error code", "unrecognized error code"};
}

static cudaDeviceProp properties() {
  cudaDeviceProp p = {};
  strcpy(p.name, "cudainstr CPU device (simulated)");
  p.major = device().architecture / 10;
  p.minor = device().architecture % 10;
  p.totalGlobalMem = device().part_bytes;
  p.totalConstMem = 64 << 10;
  p.multiProcessorCount = device().multiprocessors;
  p.warpSize = kWarpThreads;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = kMaxBlockThreads;
  p.maxThreadsDim[2] = kMaxBlockDepth;
  p.maxGridSize[0] = kMaxGridWidth;
  p.maxGridSize[1] = p.maxGridSize[2] = kMaxGridHeightOrDepth;
  p.maxThreadsPerMultiProcessor = kThreadsPerSm;
  p.maxBlocksPerMultiProcessor = kBlocksPerSm;
  p.sharedMemPerBlock = kDefaultSharedBytes;
  p.sharedMemPerBlockOptin = kMaxSharedBytes;
  p.sharedMemPerMultiprocessor = kSharedBytesPerSm;
  p.reservedSharedMemPerBlock = device().reserved_shared_bytes;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.memPitch = 0x7fffffff;
  p.textureAlignment = 512;
  p.unifiedAddressing = p.managedMemory = p.concurrentManagedAccess = p.canMapHostMemory =
      p.concurrentKernels = 1;
  p.cooperativeLaunch = p.hostRegisterSupported = p.canUseHostPointerForRegisteredMem =
      p.memoryPoolsSupported = 1;
  p.streamPrioritiesSupported = p.asyncEngineCount = 1;
  return p;
}

static int device_count() {
  static const char *asked = getenv("CUDAINSTR_CPU_DEVICES");
  return std::clamp(asked ? atoi(asked) : 1, 1, kMaxDevices);
}

static bool exists(int ordinal) { return ordinal >= 0 && ordinal < device_count(); }

static cudaError_t check_ordinal(int ordinal) {
  return result(exists(ordinal) ? cudaSuccess : cudaErrorInvalidDevice);
}

static std::map<cudaLimit, size_t> limits = {
    {cudaLimitStackSize, 1024}, {cudaLimitPrintfFifoSize, 1 << 20}, {cudaLimitMallocHeapSize, 8 << 20}};
static unsigned device_flags = 0;

} // namespace cudainstr::cpu

using namespace cudainstr;
using namespace cudainstr::cpu;

cudaError_t cudaPeekAtLastError() { return last_error ? last_error : device().sticky; }
cudaError_t cudaGetLastError() {
  return last_error ? std::exchange(last_error, cudaSuccess) : device().sticky;
}
const char *cudaGetErrorName(cudaError_t code) { return describe(code).name; }
const char *cudaGetErrorString(cudaError_t code) { return describe(code).meaning; }

cudaError_t cudaGetDeviceCount(int *count) {
  *count = device_count();
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int *ordinal) {
  *ordinal = current_ordinal;
  return cudaSuccess;
}
cudaError_t cudaChooseDevice(int *ordinal, const cudaDeviceProp *) { return cudaGetDevice(ordinal); }
cudaError_t cudaSetDevice(int ordinal) {
  if (exists(ordinal)) current_ordinal = ordinal;
  return check_ordinal(ordinal);
}
cudaError_t cudaInitDevice(int ordinal, unsigned, unsigned) { return check_ordinal(ordinal); }
cudaError_t cudaSetDeviceFlags(unsigned flags) {
  device_flags = flags;
  return result();
}
cudaError_t cudaGetDeviceFlags(unsigned *flags) {
  *flags = device_flags;
  return result();
}
cudaError_t cudaDriverGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaRuntimeGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int ordinal) {
  *out = properties();
  return check_ordinal(ordinal);
}
cudaError_t cudaDeviceCanAccessPeer(int *can, int, int peer) {
  *can = 0;
  return check_ordinal(peer);
}
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return result(); }
cudaError_t cudaProfilerStart() { return result(); }
cudaError_t cudaProfilerStop() { return result(); }
cudaError_t cudaDeviceGetLimit(size_t *value, cudaLimit limit) {
  *value = limits[limit];
  return result();
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  if (limit == cudaLimitMallocHeapSize) ask(request::SetHeap{.bytes = value});
  limits[limit] = value;
  return result();
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int ordinal) {
  cudaDeviceProp p = properties();
  const std::map<cudaDeviceAttr, size_t> known = {
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, p.reservedSharedMemPerBlock},
      {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
      {cudaDevAttrMaxRegistersPerMultiprocessor, p.regsPerMultiprocessor},
      {cudaDevAttrTotalConstantMemory, p.totalConstMem},
      {cudaDevAttrMaxPitch, p.memPitch},
      {cudaDevAttrTextureAlignment, p.textureAlignment},
      {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
      {cudaDevAttrManagedMemory, p.managedMemory},
      {cudaDevAttrConcurrentManagedAccess, p.concurrentManagedAccess},
      {cudaDevAttrCanMapHostMemory, p.canMapHostMemory},
      {cudaDevAttrConcurrentKernels, p.concurrentKernels},
      {cudaDevAttrCooperativeLaunch, p.cooperativeLaunch},
      {cudaDevAttrHostRegisterSupported, p.hostRegisterSupported},
      {cudaDevAttrCanUseHostPointerForRegisteredMem, p.canUseHostPointerForRegisteredMem},
      {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
      {cudaDevAttrStreamPrioritiesSupported, p.streamPrioritiesSupported},
      {cudaDevAttrAsyncEngineCount, p.asyncEngineCount},
      {cudaDevAttrGpuOverlap, 1},
      // Programs rank devices by clock rate and divide by it, so it is not zero.
      {cudaDevAttrClockRate, 1000},
      {cudaDevAttrMemoryClockRate, 1000},
  };
  // The rest are features that this device lacks, and zero says so.
  *value = known.count(attribute) ? known.at(attribute) : 0;
  return exists(ordinal) ? cudaSuccess : check_ordinal(ordinal);
}

cudaError_t cudaDeviceReset() {
  synchronize(kAllStreams);
  Device &state = device();
  std::lock_guard lock(state.mutex);
  for (auto &[address, allocation] : std::exchange(state.allocations, {})) {
    if (allocation.is_releasable)
      ask(request::Release{.address = address});
    else
      ask(request::Unregister{.address = address});
  }
  ask(request::Reset{});
  state.resets++;
  last_error = state.fault = state.sticky = cudaSuccess;
  return cudaSuccess;
}

extern "C" void cudainstr_lacks(const char *name) {
  fatal(std::string("the CPU device lacks ") + name + "; run this program on a GPU", true);
}
