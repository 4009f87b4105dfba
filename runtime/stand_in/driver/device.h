// The stand-in CUDA driver of the CPU device: its state, and its link to the simulator in cudainstr.
//
// Work runs when it is issued. A kernel that waits for the host or for another stream stays pending, and what
// must come after it waits. The functions that are not defined here stop the run with their name.
#pragma once

#include "../../../abi/request.h"
#include "../../common/exports.h"
#include "../../common/socket.h"
#include "../errors.h"
#include "../per_thread.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

// Edges have had types since CUDA 12.3.
#if CUDA_VERSION < 12030
struct CUgraphEdgeData {
  unsigned char from_port, to_port, type, reserved[5];
};
constexpr unsigned char CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1;
constexpr CUresult CUDA_ERROR_LOSSY_QUERY = CUresult(402);
#endif

struct CUctx_st {
  int device;
  cudainstr::u32 number; // changes when it is reset, so that libraries are loaded afresh
  int holders = 0;
  unsigned flags = 0;
};

// A kernel of a module, or a CUkernel, which has only a library and a name.
struct CUfunc_st {
  CUlibrary library;
  std::string name;
  cudainstr::request::Kernel facts;
  std::vector<cudainstr::request::Parameter> parameters;
  std::optional<size_t> dynamic_shared_limit;
  CUmodule unreadable = nullptr; // its module, if that is not instrumented
  bool allows_large_clusters = false;
};

namespace cudainstr::cpu {

// Nodes go by their index in their graph, which holds for a copy of it too.
using NodeSet = std::set<size_t>;

struct Edge {
  size_t from, to;
  CUgraphEdgeData data;
};

} // namespace cudainstr::cpu

struct CUstream_st {
  unsigned long long id;
  unsigned flags;
  int priority;
  CUgraph capture = nullptr;
  std::optional<int> device;   // none for a default stream, which every device has
  CUcontext context = nullptr; // null for a default stream
  bool is_destroyed = false;
  cudainstr::cpu::NodeSet last_nodes; // those that its next captured node depends on
};

// A piece of work in a stream or a graph. Its type says which of its descriptions is filled in.
struct CUgraphNode_st {
  CUgraphNodeType type;
  std::function<CUresult()> work; // none if it only orders others
  CUDA_KERNEL_NODE_PARAMS kernel = {};
  bool may_start_early = false; // as a programmatic dependent of the kernel before it
  CUDA_MEMCPY3D copy = {};
  CUDA_MEMSET_NODE_PARAMS fill = {};
  CUevent event = nullptr;
  CUdeviceptr address = 0; // of what it allocates or frees
  size_t bytes = 0;
  std::shared_ptr<CUgraph_st> child;
  size_t index = 0;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
  std::vector<cudainstr::cpu::Edge> edges;
  std::vector<CUstream> streams; // those that capture into it
  cudainstr::u64 capture_number = 0;
  bool is_invalidated = false; // by a call that a capture does not allow
};

namespace cudainstr::cpu {

// The limits of compute capability 9.0, of which the simulator knows some too.
using request::kMaxBlockThreads, request::kMaxGridHeightOrDepth, request::kMaxLocalBytes,
    request::kMaxSharedBytes;
constexpr u32 kThreadsPerSm = 2048, kBlocksPerSm = 32, kWarpThreads = 32;
constexpr u32 kMaxBlockDepth = 64, kMaxGridWidth = 0x7fffffff;
constexpr size_t kDefaultSharedBytes = 48 << 10, kSharedBytesPerSm = 228 << 10;

enum MemoryKind { kDeviceMemory, kHostMemory, kManagedMemory };

struct Allocation {
  size_t size;
  MemoryKind type;
  bool is_releasable;
  CUcontext context;
};

struct Device : request::Description {
  Device(request::Description description, int link) : request::Description(description), socket(link) {}

  std::recursive_mutex mutex;
  char *second_mapping = nullptr; // of the arena, through which copies reach what the host must not touch
  std::map<u64, Allocation> allocations;
  std::vector<u64> pending;      // the streams of kernels that have not ended
  std::vector<CUgraph> captures; // those under way
  std::string printed;
  CUresult fault = CUDA_SUCCESS;  // a kernel's, before the program has waited for it
  CUresult sticky = CUDA_SUCCESS; // and after
  std::atomic<u64> next_grid = 1;
  int socket;
};

Device &device();

// Several devices share one memory.
constexpr int kMaxDevices = 16;
bool exists(CUdevice);
// Null if this thread has none.
CUcontext current_context();
inline int current_ordinal() { return current_context() ? current_context()->device : 0; }

// src/abi/request.rs says what each request is answered by.
Message ask(const Message &);
template <class Body> Message ask(const Body &body, std::string_view text = {}) {
  return ask(Message(body, text));
}
[[noreturn]] void fatal(const std::string &reason, bool name_the_caller);

// Every call returns through this, since after a fault they all fail.
CUresult result(CUresult status = CUDA_SUCCESS);

// The grid number and the stream of the graph node that this thread is running, if any.
inline thread_local std::pair<u64, CUstream> replayed;

// Runs the node's work in the order of `stream`, or adds the node to its graph if the stream is being captured.
CUresult enqueue(CUstream stream, const CUgraphNode_st &);
// Waits until no kernel that `stream` must follow is pending.
void wait_for(CUstream stream);
// Waits for `stream`, or for all with kAllStreams; shows what kernels printed, and their faults.
CUresult synchronize(CUstream stream);
inline const CUstream kAllStreams = (CUstream)-1;
CUstream actual_stream(CUstream);
// Why a kernel cannot be launched in this stream now, if it cannot.
CUresult check_launch_stream(CUstream);
// Sends a launch or an advance, and goes on until the kernels have ended or all wait.
void run_kernels(const Message &first = Message(request::Advance{}, {}));

// Adds a node to the graph into which `stream` is being captured.
void capture(CUstream stream, CUgraphNode_st);
// Makes the stream's next node depend on `nodes` too, unless the capture with this number has ended.
CUresult join_capture(CUstream, u64 number, const NodeSet &nodes);
// Copies child graphs too.
std::shared_ptr<CUgraph_st> clone(const CUgraph_st &);

CUresult allocate(void **address, size_t bytes, MemoryKind);
// Frees all that was allocated or registered in a context.
void release_memory_of(CUcontext);
// The allocation that holds the address, and its start.
std::optional<std::pair<u64, Allocation>> allocation_at(u64 address);
// Fills rows of `width` elements, each of which is the low bytes of `value`.
CUresult fill(CUdeviceptr, size_t pitch, u32 value, size_t element_bytes, size_t width, size_t height,
              CUstream);
// What a CUfunction or a CUkernel stands for in the current context. Null if nothing.
CUfunction function_of(CUfunction);
[[noreturn]] void refuse_to_run(const CUmod_st &, const std::string &wanted);

} // namespace cudainstr::cpu

using namespace cudainstr;
using namespace cudainstr::cpu;
