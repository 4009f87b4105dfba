// Which of a script's launches are recorded: those inside its regions, but for an autotuner's trials.
//
// An autotuner must time kernels as they ship. It would otherwise choose differently, and keep that in its cache.
//
// Every function here needs the session's lock.
#pragma once

#include "collector.h"

#include <set>
#include <string>

namespace cudainstr {

// What this thread is doing, in the order of `Tuning` in python/_cudainstr/shim.py.
enum class Tuning : u32 { kNot, kTiming, kTimingAfterOneCheck };
inline thread_local Tuning tuning = Tuning::kNot;

// XLA tunes in threads of its own, while a thread of Python's waits for it to compile.
bool is_tuning();

std::string counted_launches(u64 count);

class Regions {
public:
  // From now on, nothing is recorded outside a region.
  void begin_using() { are_used_ = true; }
  void enter(const std::string &name);
  void leave() { depth_--; }
  bool is_outside() const { return are_used_ && depth_ == 0; }
  // Whether the launches that this thread is about to make are recorded. Those that are not are counted.
  bool admit(u64 launches);
  void tell_what_was_left_out(Collector &) const;

private:
  bool are_used_ = false;
  int depth_ = 0;
  std::set<std::string> entered_;
  u64 launches_outside_ = 0, trials_ = 0;
};

} // namespace cudainstr
