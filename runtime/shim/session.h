// The shim's state: its link to the collector, the program's modules, and a recorder per device.
//
// `cudainstr run` preloads the shim, which stands between the program and the CUDA runtime. It makes no
// CUDA call of its own until the program needs a context, and none at all without a collector.
#pragma once

#include "checking.h"
#include "collector.h"
#include "failures.h"
#include "substitutes.h"
#include "units.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace cudainstr {

// A fat binary that the program registered.
struct DeviceCode {
  const void *wrapper = nullptr; // the one that the runtime is given
  Substitute substitute;
  FatbinWrapper substitutes_wrapper = {};
  std::vector<u64> units; // empty if it is not instrumented
  Module shadow = {};     // the host address by which the runtime knows __cudainstr_module
  char mark_grid_stub = 0, track_stub = 0;
  bool can_track = false;
  // Those in global memory, each by the host's name for it or by the pointer to a managed one.
  struct Variable {
    const void *shadow;
    const char *symbol;
    size_t size;
    void **managed_in;
  };
  std::vector<Variable> variables;
};

struct Kernel {
  DeviceCode *code;
  std::string symbol;
  const void *stub;
};

// Lets the shim call CUDA while another stream is being captured, and hides its errors from the program.
class Unnoticed {
public:
  Unnoticed() { REAL(cudaThreadExchangeStreamCaptureMode)(&mode_); }
  ~Unnoticed() {
    REAL(cudaThreadExchangeStreamCaptureMode)(&mode_);
    if (error_before_ == cudaSuccess) REAL(cudaGetLastError)();
  }

private:
  cudaError_t error_before_ = REAL(cudaPeekAtLastError)();
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct Graph {
  u32 first_grid, grid_count;
  std::vector<cudaKernelNodeParams> kernels;
};

// A CUDA context that is being recorded.
struct Context {
  bool has_attached(const DeviceCode *code) const {
    return std::find(attached.begin(), attached.end(), code) != attached.end();
  }

  u32 id = 0, ring_count = 0;
  int device = 0;
  Recorder *recorder = nullptr; // null if attaching failed
  std::string settings;         // the part of it that must never change
  Counters *counters = nullptr;
  Control *control = nullptr;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr; // the shim's own, so that it never waits for the program's work
  std::vector<const DeviceCode *> attached;
  const void *tracker = nullptr; // the kernel that changes the table of allocations
  std::vector<Change> untold;
  std::unordered_set<const void *> known_variables;
  std::unordered_map<cudaGraphExec_t, Graph> graphs;
  u32 next_replay_key = kFirstReplayKey;
  cudaEvent_t replayed = nullptr;
  bool window_opened = false, window_closed = false;
};

class Session {
public:
  // Never destroyed: the program may call CUDA from its own static destructors.
  static Session &get();

  std::recursive_mutex mutex;
  Collector collector;
  Checking checking;
  std::map<void **, DeviceCode *> modules;
  std::unordered_map<const void *, Kernel> kernels;
  std::unordered_map<const void *, std::string> variables;
  std::unordered_set<cudaError_t> faults_told; // since the last reset

  // Finds out what to register in place of `wrapper`.
  DeviceCode *choose_code(const void *wrapper);
  void add_module(void **handle, DeviceCode *);
  void remove_module(void **handle);

  // Makes the current device ready to record, and returns its context.
  Context &attach();
  void before_launch(Context &);
  void after_launch(const Context &, const LaunchShape &, u64 stream, Replay = {});
  // A number above those of all the grids that exist, and below those of all to come.
  u32 next_grid(Context &);
  bool selects_any_of_next(u64 launches) const;
  // The debugger's stops that name one of the next launches.
  std::vector<Stop *> stops_in_next(const Context &, u64 launches) const;
  // Call before the current device is reset. Returns what to unmap afterwards.
  Context detach_for_reset();
  void finish();
  // Notes a gap in the recording if the call failed.
  bool check(cudaError_t, const char *doing);

private:
  void open(Context &);
  // Maps the rings and the control block, and returns their address on the device. Null if that fails.
  char *share_rings(Context &);
  void describe(Recorder &, Context &, char *rings_on_device);
  void attach_module(Context &, const DeviceCode &);
  void mark_grid(Context &, long long *bound);
  Counters *allocate_counters(const Context &);
  // What is read back from an idle device, at its end.
  void collect(const Context &);
  void collect_counters(const Context &);
  void track_variables(Context &, const DeviceCode &);

  UnitFinder unit_finder_;
  std::map<int, Context> contexts_;
  u32 next_context_ = 0;
  u64 launches_ = 0;
  std::unordered_set<const void *> foreign_kernels_told_;
};

int current_device();
// Copies on the shim's own stream, and waits.
cudaError_t copy_now(const Context &, void *to, const void *from, size_t bytes);

} // namespace cudainstr
