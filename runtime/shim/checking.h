// The host's half of `check`: it pads and tracks allocations, holds freed ones back, and checks frees and copies.
// Every function here needs the session's lock.
#pragma once
#include "../../hooks/check/checks.h"
#include "protocol.h"
#include "runtime.h"

#include <deque>
#include <functional>
#include <map>
#include <string_view>

namespace cudainstr {

struct Context;

class Checking {
public:
  bool is_on() const;
  // Fills in what follows the recorder on the device.
  bool prepare(Context &);
  // What to ask the runtime for beyond the program's own bytes, so that an overrun meets no neighbour.
  size_t padding_for(size_t bytes, AllocationKind) const;
  void add(Context &, const void *start, size_t bytes, AllocationKind, cudaStream_t = nullptr,
           std::string_view symbol = {});
  // `release` frees it for real. `stream` is given if the free is in that stream's order.
  cudaError_t free(void *start, bool is_host, const cudaStream_t *stream,
                   std::function<cudaError_t()> release);
  void unregister(void *start);
  // Frees what is held back, oldest first, until so few bytes are left. Returns whether it freed any.
  bool shrink_quarantine(size_t most_bytes);
  // False, with a finding, if the range leaves its allocation or that is freed.
  bool may_copy(const void *start, size_t bytes);
  void written(const void *start, size_t bytes, const void *source);
  void change_part(const void *start, size_t bytes, bool is_freed);
  // Hands over the counts of findings. The device must be idle.
  void collect(const Context &);
  void forget(const Context &);
  // Tells a device of the changes that came before it had instrumented code to make them with.
  void catch_up(Context &);

private:
  struct Allocation {
    Object object;
    AllocationKind kind;
    Context *context;
    void *shadow;
  };

  Allocation *near(const void *address);
  u64 note(std::string_view symbol = {});
  void apply(Context &, Change::Action, const Object &, const cudaStream_t *stream = nullptr);
  void remove(u64 start);
  void report(Verdict, const void *address, size_t bytes, const Allocation *);

  std::map<u64, Allocation> allocations_;
  std::deque<std::pair<u64, std::function<cudaError_t()>>> quarantine_;
  size_t quarantined_bytes_ = 0;
  u64 notes_ = 0;
};

} // namespace cudainstr
