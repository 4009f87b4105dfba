// Finds the host's accesses to pinned memory that a queued copy may still use, by protecting pages.
//
// The copy's engine does not go through the host's page tables. Only pages that hold nothing but the copy's bytes are protected,
// and only until the host is known to have waited for it, so a correct program never meets one. Where it could learn of the
// copy's end unseen, or run code in the stream's order, nothing is protected. A fault is reported, and the access then made.
//
// Every function here needs the session's lock, unless it says otherwise.
#pragma once

#include "transfers.h"

#include <atomic>
#include <csignal>
#include <unordered_map>

namespace cudainstr {

class Guards {
public:
  void watch(const Transfer &, u64 mark);
  // Call after the host has waited for something.
  void lift_finished();
  void lift_at_ends_of(const Transfer &);
  void lift_within(u64 start, u64 end);
  void lift_all() { lift_within(0, ~0ull); }
  void give_up();

  // A pause lasts from when a host function is queued until it has run. Its end needs no lock.
  void begin_pause();
  void end_pause() { pauses_--; }

private:
  struct Guard {
    u64 start, end, mark;
    bool does_copy_write;
  };

  void watch_end(const Region &, Extent, u64 mark, bool does_copy_write);
  bool is_worth_watching(u64 start);
  bool has_handler();
  template <class Test> void lift_if(Test);
  static void on_fault(int signal, siginfo_t *, void *machine);
  // Returns whether the access may succeed now.
  bool explain_fault(u64 address, u64 instruction);

  std::vector<Guard> guards_;
  std::atomic<int> pauses_ = 0;
  bool has_given_up_ = false, is_installed_ = false;
  struct sigaction programs_action_ = {};
  // By a copy's start: how often it was watched.
  std::unordered_map<u64, u32> watches_;
  u64 copies_ = 0, lifts_ = 0;
};

} // namespace cudainstr
