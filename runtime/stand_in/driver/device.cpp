// The link to the simulator, errors, and the device's description.
#include "device.h"
#include "../../common/images.h"

#include <algorithm>
#include <cstdio>
#include <dlfcn.h>
#include <sys/mman.h>
#include <utility>

namespace cudainstr::cpu {

CUresult result(CUresult status) { return status ? status : device().sticky; }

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
  state->second_mapping = map(0, 0, hidden + state->part_bytes, PROT_READ | PROT_WRITE);
  close(memory);
  pthread_atfork(nullptr, nullptr, [] { close(std::exchange(device().socket, -1)); });
  return state;
}

Device &device() {
  static Device *state = open_device();
  return *state;
}

static CUresult describe(CUresult code, const char *ErrorText::*part, const char **text) {
#define ERROR(name, in_runtime, meaning) {name, #name, meaning},
  static const ErrorText errors[] = {SHARED_ERRORS(ERROR)};
#undef ERROR
  *text = nullptr;
  for (const ErrorText &error : errors)
    if (error.code == code) *text = error.*part;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static int attribute_of_device(CUdevice_attribute attribute) {
  switch (attribute) {
#define IS(name) case CU_DEVICE_ATTRIBUTE_##name
    // clang-format off
  IS(COMPUTE_CAPABILITY_MAJOR): return device().architecture / 10;
  IS(COMPUTE_CAPABILITY_MINOR): return device().architecture % 10;
  IS(MULTIPROCESSOR_COUNT): return device().multiprocessors;
  IS(WARP_SIZE): return kWarpThreads;
  IS(MAX_THREADS_PER_BLOCK): IS(MAX_BLOCK_DIM_X): IS(MAX_BLOCK_DIM_Y): return kMaxBlockThreads;
  IS(MAX_BLOCK_DIM_Z): return kMaxBlockDepth;
  IS(MAX_GRID_DIM_X): return kMaxGridWidth;
  IS(MAX_GRID_DIM_Y): IS(MAX_GRID_DIM_Z): return kMaxGridHeightOrDepth;
  IS(MAX_THREADS_PER_MULTIPROCESSOR): return kThreadsPerSm;
  IS(MAX_BLOCKS_PER_MULTIPROCESSOR): return kBlocksPerSm;
  IS(MAX_SHARED_MEMORY_PER_BLOCK): return kDefaultSharedBytes;
  IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN): return kMaxSharedBytes;
  IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR): return kSharedBytesPerSm;
  IS(RESERVED_SHARED_MEMORY_PER_BLOCK): return device().reserved_shared_bytes;
  IS(MAX_REGISTERS_PER_BLOCK): IS(MAX_REGISTERS_PER_MULTIPROCESSOR): return 65536;
  IS(TOTAL_CONSTANT_MEMORY): return 64 << 10;
  IS(MAX_PITCH): return 0x7fffffff;
  IS(TEXTURE_ALIGNMENT): return 512;
  IS(UNIFIED_ADDRESSING): IS(MANAGED_MEMORY): IS(CONCURRENT_MANAGED_ACCESS): IS(CAN_MAP_HOST_MEMORY):
  IS(CONCURRENT_KERNELS): IS(COOPERATIVE_LAUNCH): IS(HOST_REGISTER_SUPPORTED): IS(MEMORY_POOLS_SUPPORTED):
  IS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM): IS(STREAM_PRIORITIES_SUPPORTED): IS(ASYNC_ENGINE_COUNT):
  IS(GPU_OVERLAP): return 1;
  IS(CLUSTER_LAUNCH): IS(TENSOR_MAP_ACCESS_SUPPORTED): return device().architecture >= 90;
  // Programs rank devices by clock rate and divide by it, so it is not zero.
  IS(CLOCK_RATE): IS(MEMORY_CLOCK_RATE): return 1000;
  // The rest are features that this device lacks, and zero says so.
  default: return 0;
    // clang-format on
#undef IS
  }
}

static int device_count() {
  static const char *asked = getenv("CUDAINSTR_CPU_DEVICES");
  return std::clamp(asked ? atoi(asked) : 1, 1, kMaxDevices);
}

bool exists(CUdevice ordinal) { return ordinal >= 0 && ordinal < device_count(); }

static CUresult check_ordinal(int ordinal) {
  return exists(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

} // namespace cudainstr::cpu

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult code, const char **name) { return describe(code, &ErrorText::name, name); }
CUresult cuGetErrorString(CUresult code, const char **text) {
  return describe(code, &ErrorText::meaning, text);
}

CUresult cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int *count) {
  *count = device_count();
  return CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice *handle, int ordinal) {
  *handle = ordinal;
  return check_ordinal(ordinal);
}
CUresult cuDeviceGetName(char *name, int room, CUdevice ordinal) {
  snprintf(name, room, "cudainstr CPU device (simulated)");
  return check_ordinal(ordinal);
}
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice ordinal) {
  *bytes = device().part_bytes;
  return check_ordinal(ordinal);
}
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal) {
  *uuid = {{char(ordinal + 1)}};
  return exists(ordinal) ? result() : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
  *value = attribute_of_device(attribute);
  return check_ordinal(ordinal);
}
CUresult cuDeviceCanAccessPeer(int *can, CUdevice, CUdevice peer) {
  *can = 0;
  return check_ordinal(peer);
}

// This gives the newest version of a function, which is the one that the toolkit's header declares.
CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult *outcome) {
  static void *self = [] {
    Dl_info library = {};
    dladdr((void *)&device_count, &library);
    return dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }();
  *function = nullptr;
  for (const char *version : {"_v4", "_v3", "_v2", ""})
    if (!*function) *function = dlsym(self, (std::string(name) + version).c_str());
  if (outcome) *outcome = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

// NVIDIA's own runtime asks for these undocumented tables before anything else. Its compilers only try them.
CUresult cuGetExportTable(const void **, const CUuuid *) {
  std::optional<LoadedImage> caller = image_at(u64(__builtin_return_address(0)));
  for (const char *compiler : {"libnvrtc", "libnvJitLink"})
    if (caller && caller->path().find(compiler) != std::string::npos) return CUDA_ERROR_NOT_SUPPORTED;
  fatal("this program has the CUDA runtime linked in statically, which needs a GPU; for the CPU device, "
        "build it with `nvcc -cudart shared`",
        false);
}

extern "C" void cudainstr_lacks(const char *name) {
  fatal(std::string("the CPU device lacks ") + name + "; run this program on a GPU", true);
}
