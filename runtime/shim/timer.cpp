#include "timer.h"
#include "session.h"

namespace cudainstr {

// Asking whether events have happened takes time too, so it is done for so many at once.
constexpr size_t kPendingLaunches = 256;

// It ends after 60,000 cycles, by when the host has queued the launch and both its events.
constexpr char kDelayKernel[] = R"(
.version 6.0
.target sm_70
.address_size 64
.visible .entry delay() {
  .reg .u32 start, passed;
  .reg .pred is_early;
  mov.u32 start, %clock;
again:
  mov.u32 passed, %clock;
  sub.u32 passed, passed, start;
  setp.lt.u32 is_early, passed, 60000;
  @is_early bra again;
  ret;
})";

bool is_timing() {
  static bool is_set = getenv(message::kTimingVariable);
  return is_set;
}

CUevent Timer::record(CUstream stream) {
  CUevent event = nullptr;
  if (spare_.empty()) {
    REAL(cuEventCreate)(&event, CU_EVENT_DEFAULT);
  } else {
    event = spare_.back();
    spare_.pop_back();
  }
  REAL(cuEventRecord)(event, stream);
  return event;
}

// A GPU that waits for the host would reach the first event at once, and the time would include the host's call.
void Timer::delay(CUstream stream) {
  CUmodule module = nullptr;
  if (!delay_ && REAL(cuModuleLoadData)(&module, kDelayKernel) == CUDA_SUCCESS)
    REAL(cuModuleGetFunction)(&delay_, module, "delay");
  if (delay_) REAL(cuLaunchKernel)(delay_, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

void Timer::start(CUfunction function, const Kernel *kernel, CUstream stream) {
  Unnoticed unnoticed;
  // Code that is loaded lazily would be loaded between the events.
  if (kernel && !kernel->context) REAL(cuKernelGetFunction)(&function, CUkernel(function));
  if (kernel) REAL_AS(CUresult (*)(CUfunction), cuFuncLoad)(function);
  if (pending_.size() >= kPendingLaunches) add_finished();
  delay(stream);
  if (started_) spare_.push_back(started_);
  started_ = record(stream);
}

void Timer::stop(const std::string &symbol, CUstream stream) {
  Unnoticed unnoticed;
  pending_.push_back({std::exchange(started_, nullptr), record(stream), &sums_[symbol]});
}

void Timer::add_finished() {
  using Elapsed = CUresult (*)(float *, CUevent, CUevent);
  for (; !pending_.empty(); pending_.pop_front()) {
    auto [start, stop, sum] = pending_.front();
    float milliseconds = 0;
    // A header may rename it to a version that an older driver lacks.
    static auto elapsed = (Elapsed)find_in_driver("cuEventElapsedTime");
    if (elapsed(&milliseconds, start, stop)) return;
    sum->launches++;
    sum->nanoseconds += u64(milliseconds * 1e6);
    spare_.insert(spare_.end(), {start, stop});
  }
}

void Timer::tell(Collector &collector) {
  add_finished();
  for (const auto &[symbol, sum] : std::exchange(sums_, {}))
    if (sum.launches) collector.tell(sum, symbol);
  pending_.clear();
  for (const auto &[why, launches] : std::exchange(untimed_, {}))
    collector.tell(message::Notice{}, "not timed: " + counted_launches(launches) + " " + why);
}

} // namespace cudainstr
