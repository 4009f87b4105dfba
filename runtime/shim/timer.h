// The run of `profile --time` in which nothing is instrumented, and each launch is timed between two events.
//
// Every function here needs the session's lock.
#pragma once

#include "collector.h"

#include <deque>
#include <map>

namespace cudainstr {

struct Kernel;

bool is_timing();

// Of one context, which must be the current one.
class Timer {
public:
  // Call these around a launch.
  void start(CUfunction, const Kernel *, CUstream);
  void stop(const std::string &symbol, CUstream);
  void note_untimed(std::string_view why, u64 launches) { untimed_[std::string(why)] += launches; }
  // The device must be idle.
  void tell(Collector &);

private:
  struct Pending {
    CUevent start, stop;
    message::Timed *sum;
  };

  CUevent record(CUstream);
  void delay(CUstream);
  void add_finished();

  CUevent started_ = nullptr;
  CUfunction delay_ = nullptr;
  std::deque<Pending> pending_;
  std::vector<CUevent> spare_;
  std::map<std::string, message::Timed> sums_;
  std::map<std::string, u64> untimed_;
};

} // namespace cudainstr
