#include "interpose.h"

#include <sys/mman.h>
#include <ucontext.h>

namespace cudainstr {

// Protecting takes longer than many a copy. So only a copy's start is watched, and in a long run only some copies.
constexpr u64 kMostGuardedPages = 16, kMostGuards = 64;
constexpr u64 kWatchedBuffers = 64, kWatchesOfBuffer = 4, kCopiesPerLaterWatch = 127;

template <class Test> void Guards::lift_if(Test is_lifted) {
  auto lift = [&](const Guard &guard) {
    if (!is_lifted(guard)) return false;
    mprotect((void *)guard.start, guard.end - guard.start, PROT_READ | PROT_WRITE);
    lifts_++;
    return true;
  };
  guards_.erase(std::remove_if(guards_.begin(), guards_.end(), lift), guards_.end());
}

void Guards::lift_within(u64 start, u64 end) {
  lift_if([&](const Guard &guard) { return guard.start < end && start < guard.end; });
}

// The driver may make a small copy with the host's own loads and stores.
void Guards::lift_at_ends_of(const Transfer &transfer) {
  for (const Region &end : {transfer.to, transfer.from})
    if (end.start) lift_within(u64(end.start), u64(end.start) + transfer.extent.span_in(end));
}

void Guards::lift_finished() {
  if (guards_.empty()) return;
  std::vector<u64> marks;
  for (const Guard &guard : guards_) marks.push_back(guard.mark);
  Message answer = Session::get().collector.ask(message::FindFinished{}, bytes_of(marks));
  if (answer.as<message::Finished>()) marks = list_in<u64>(answer.text);
  lift_if([&](const Guard &guard) { return std::count(marks.begin(), marks.end(), guard.mark) > 0; });
}

void Guards::give_up() {
  has_given_up_ = true;
  lift_all();
}

void Guards::begin_pause() {
  pauses_++;
  lift_all();
}

bool Guards::is_worth_watching(u64 start) {
  if (++copies_ % kCopiesPerLaterWatch == 0) return true;
  return (watches_.size() < kWatchedBuffers || watches_.count(start)) && watches_[start]++ < kWatchesOfBuffer;
}

// False if the program has put a handler of its own in place of it.
bool Guards::has_handler() {
  struct sigaction action = {};
  if (std::exchange(is_installed_, true))
    return !sigaction(SIGSEGV, nullptr, &action) && action.sa_sigaction == on_fault;
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  // A program that handles the overflow of its stack has another stack for that.
  sigaction(SIGSEGV, nullptr, &programs_action_);
  action.sa_flags |= programs_action_.sa_flags & SA_ONSTACK;
  return !sigaction(SIGSEGV, &action, nullptr);
}

void Guards::watch(const Transfer &transfer, u64 mark) {
  Session &session = Session::get();
  // A debugger would stop at each fault.
  if (!session.streams.are_checked() || session.collector.settings.is_debugged || has_given_up_ || pauses_)
    return;
  watch_end(transfer.to, transfer.extent, mark, true);
  watch_end(transfer.from, transfer.extent, mark, false);
}

void Guards::watch_end(const Region &region, Extent extent, u64 mark, bool does_copy_write) {
  static const u64 page = getpagesize();
  const Object *object = Session::get().checking.pinned_object_at(region.start);
  if (!object || guards_.size() == kMostGuards) return;
  // What lies between rows is not the copy's, and an allocation's padding is nobody's.
  u64 end = u64(region.start) + (extent.span_in(region) == extent.bytes() ? extent.bytes() : extent.width);
  if (end == object->start + object->size) end += object->padding;
  u64 start = (u64(region.start) + page - 1) / page * page;
  end = std::min(end / page * page, start + kMostGuardedPages * page);
  if (start >= end || !is_worth_watching(start) || !has_handler()) return;
  lift_within(start, end);
  if (!mprotect((void *)start, end - start, does_copy_write ? PROT_NONE : PROT_READ))
    guards_.push_back({start, end, mark, does_copy_write});
}

bool Guards::explain_fault(u64 address, u64 instruction) {
  auto holds_it = [&](const Guard &guard) { return guard.start <= address && address < guard.end; };
  auto guard = std::find_if(guards_.begin(), guards_.end(), holds_it);
  if (guard == guards_.end()) {
    // Another thread may have lifted its guard meanwhile.
    static thread_local u64 lifts_at_last_fault = 0;
    return std::exchange(lifts_at_last_fault, lifts_) != lifts_;
  }
  Guard met = *guard;
  lift_within(address, address + 1);
  // NVIDIA's code has its own ways to learn of a copy's end.
  bool is_by_driver = Call::current || is_called_from_nvidias_library();
  if (!is_by_driver)
    Session::get().collector.tell_of_fault(message::HostAccess{met.mark, address, met.does_copy_write},
                                           instruction);
  return true;
}

static u64 instruction_in(const ucontext_t &machine) {
#if defined(__x86_64__)
  return machine.uc_mcontext.gregs[REG_RIP];
#else
  return machine.uc_mcontext.pc;
#endif
}

void Guards::on_fault(int signal, siginfo_t *fault, void *machine) {
  int saved_errno = errno;
  Guards &guards = Session::get().guards;
  std::lock_guard lock(Session::get().mutex);
  bool is_own = fault->si_code == SEGV_ACCERR &&
                guards.explain_fault(u64(fault->si_addr), instruction_in(*(ucontext_t *)machine));
  if (!is_own) {
    // The access faults again, and then goes where it would have gone.
    guards.give_up();
    sigaction(signal, &guards.programs_action_, nullptr);
    if (fault->si_code <= 0) raise(signal);
  }
  errno = saved_errno;
}

} // namespace cudainstr
