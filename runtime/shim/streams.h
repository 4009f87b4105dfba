// Tells the collector of the calls that order work, and decides when the device keeps the histories of memory.
//
// crates/citrace/src/analysis/streams/timeline.rs works out the order. Histories cost time, so they are kept only once the
// program has two streams that could run side by side. A stream may be made after work that it then races with, so they
// are also kept from the start for as long as that costs next to nothing.
//
// Every function here needs the session's lock, unless it says otherwise. A stream is never null for the per-thread one.
#pragma once

#include "failures.h"
#include "transfers.h"

#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace cudainstr {

class GraphShape;
using message::OrderingCall;

class Streams {
public:
  bool are_told() const;
  bool are_checked() const;
  // Two pieces of work may have been unordered.
  bool is_concurrent() const { return is_concurrent_; }
  void begin_concurrency();

  void created(CUstream, unsigned flags);
  void destroyed(CUstream stream) { destroyed_.insert(stream); }
  CUcontext context_of(CUstream stream) { return lane_of(stream).context; }
  u32 device_of(CUstream stream) { return lane_of(stream).device; }

  // A capture's calls are left out, since they order nothing until its graph is launched.
  void tell(OrderingCall, CUstream, u64 object = 0, u64 bytes = 0);
  void host_waited_for(CUstream, OrderingCall = message::kSynchronizeStream);
  void host_waited_for_event(CUevent);
  void host_waited_for_device();
  void host_waited_for_all_devices();
  void waits_unseen();
  void before_capture(CUstream);

  // Returns the event that stands for it.
  u64 host_function_queued(CUstream);
  // This needs no lock, since its holder may be waiting for that very function.
  void host_function_began(u64 event);

  void before_launch(const LaunchShape &, CUstream);
  void note_unrecorded_launch(CUstream);
  // Returns the first one's mark.
  u64 before_transfers(const Transfers &, CUstream);
  void mark_latest(u64 mark);
  // The same for a graph's nodes.
  u64 before_replay(const GraphShape &, CUstream);
  void after_replay(GraphShape &, CUstream, u64 first_mark);
  // `call` is kAllocate, kFree or kFreePart.
  void change_lifetime(OrderingCall, u64 start, size_t bytes, CUstream);
  // Of stream-ordered memory, by a call that names no stream and waits for none.
  void free_at_once(u64 start, size_t bytes, const Context &);
  void tell_of_histories_given_up();
  void allocated(size_t bytes) { spend_allowance(bytes / kAllocatedBytesPerThread); }

private:
  // The allowance at the start is counted in threads, and other work is weighed against those.
  static constexpr u64 kAllowedThreads = 1 << 16, kLeastThreads = 256;
  static constexpr u64 kCopiedBytesPerThread = 16, kAllocatedBytesPerThread = 256;

  // What is known of a stream.
  struct Lane {
    u64 identity;
    CUcontext context;
    u32 device;
  };

  Lane lane_of(CUstream);
  void tell_in(const Lane &, OrderingCall, u64 object = 0, u64 bytes = 0);
  void tell_host_functions();
  void note_work(CUstream, u64 threads);
  void count_streams();
  void spend_allowance(u64 threads);
  void tell_of_lifetime(OrderingCall, u64 start, size_t bytes, CUstream);
  void touch(const Transfer &, u64 mark, CUstream, bool is_in_turn);

  std::unordered_map<u64, Lane> lanes_;
  std::unordered_set<CUstream> destroyed_;
  // By their identities. The first two have only the program's own, and not those of libraries.
  std::unordered_set<u64> blocking_, non_blocking_, with_work_;
  std::set<u32> devices_with_default_work_;
  bool is_concurrent_ = false;
  u64 spent_threads_ = 0, next_mark_ = 1, host_functions_ = 0, works_in_era_ = 0;

  std::mutex begun_mutex_;
  std::vector<u64> begun_host_functions_;
};

// Whether a dependent launch of this kernel is held to its waits for the kernel before.
bool is_checked_for_overlap(const void *kernel);

// Whether one of the innermost callers is in a library whose path has one of these. It needs no lock.
bool is_called_from(std::initializer_list<const char *> libraries);
bool is_called_from_nvidias_library();

} // namespace cudainstr
