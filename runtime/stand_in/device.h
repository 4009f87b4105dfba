// The stand-in CUDA runtime of the CPU device: its state, and its link to the simulator in cudainstr.
//
// Work runs when it is issued. A kernel that waits for the host or for another stream stays pending, and what
// must come after it waits. The functions that are not defined here stop the run with their name.
#pragma once

#include "../../abi/request.h"
#include "../common/socket.h"

#pragma GCC visibility push(default)
#include "../common/runtime.h"
// Their header is a package of its own, which a toolkit may lack.
extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();
#pragma GCC visibility pop

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

struct CUstream_st {
  unsigned long long id;
  unsigned flags;
  int priority;
  cudaGraph_t capture = nullptr;
  std::optional<int> device; // none for a default stream, which every device has
  bool is_destroyed = false;
};

struct CUgraphNode_st {
  cudaGraphNodeType type;
  std::function<cudaError_t()> work;
  cudaKernelNodeParams kernel;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
  std::vector<cudaStream_t> streams; // those that capture into it
  bool is_invalidated = false;       // by a call that a capture does not allow
};

namespace cudainstr::cpu {

// The limits of compute capability 9.0, of which the simulator knows some too.
using request::kMaxBlockThreads, request::kMaxGridHeightOrDepth, request::kMaxLocalBytes,
    request::kMaxSharedBytes;
constexpr u32 kThreadsPerSm = 2048, kBlocksPerSm = 32, kWarpThreads = 32;
constexpr u32 kMaxBlockDepth = 64, kMaxGridWidth = 0x7fffffff;
constexpr size_t kDefaultSharedBytes = 48 << 10, kSharedBytesPerSm = 228 << 10;

struct Allocation {
  size_t size;
  cudaMemoryType type;
  bool is_releasable;
};

struct Device : request::Description {
  Device(request::Description description, int link) : request::Description(description), socket(link) {}

  std::recursive_mutex mutex;
  char *device_memory = nullptr; // a second mapping, through which copies reach what the host must not touch
  std::map<u64, Allocation> allocations;
  std::vector<u64> pending;          // the streams of kernels that have not ended
  std::vector<cudaGraph_t> captures; // those under way
  std::string printed;
  cudaError_t fault = cudaSuccess;  // a kernel's, before the program has waited for it
  cudaError_t sticky = cudaSuccess; // and after
  u32 resets = 0;
  std::atomic<u64> next_grid = 1;
  int socket;
};

Device &device();

// Several devices share one memory, and each has its own copy of the program's modules.
constexpr int kMaxDevices = 16;
inline thread_local int current_ordinal = 0;
inline u32 current_context() { return device().resets * kMaxDevices + current_ordinal; }

// src/abi/request.rs says what each request is answered by.
Message ask(const Message &);
template <class Body> Message ask(const Body &body, std::string_view text = {}) {
  return ask(Message(body, text));
}
[[noreturn]] void fatal(const std::string &reason, bool name_the_caller);

// Every call returns through this, which keeps the thread's last error.
cudaError_t result(cudaError_t status = cudaSuccess);

// The grid number and the stream of the graph node that this thread is running, if any.
inline thread_local std::pair<u64, cudaStream_t> replayed;

// Runs `work` in the order of `stream`, or makes it a node if the stream is being captured.
cudaError_t enqueue(cudaStream_t stream, cudaGraphNodeType, std::function<cudaError_t()> work);
// Waits for `stream`, or for all with kAllStreams; shows what kernels printed, and their faults.
cudaError_t synchronize(cudaStream_t stream);
inline const cudaStream_t kAllStreams = (cudaStream_t)-1;
cudaStream_t actual_stream(cudaStream_t);
// Why a kernel cannot be launched in this stream now, if it cannot.
cudaError_t check_launch_stream(cudaStream_t);
// Sends a launch or an advance, and goes on until the kernels have ended or all wait.
void run_kernels(const Message &first = Message(request::Advance{}, {}));

cudaError_t allocate(void **address, size_t bytes, cudaMemoryType);
// A variable's address and size, from the host's name for it.
std::optional<request::Range> find_variable(const void *shadow);

} // namespace cudainstr::cpu

// Stops the run. The stubs that src/build/host_libraries/stand_in.rs writes call it.
extern "C" [[noreturn]] void cudainstr_lacks(const char *name);
