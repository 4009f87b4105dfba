#include "collector.h"
#include "../common/images.h"
#include "python.h"
#include "session.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <execinfo.h>
#include <poll.h>
#include <pthread.h>
#include <thread>

namespace cudainstr {

// Deep enough to get from a Thrust algorithm's launch back to the user's call, unoptimised, through the runtime.
constexpr int kMaxFrames = 64;
constexpr size_t kMostUnsentBytes = 1 << 14;

static u64 rank_of_process() {
  // torchrun may itself be one task of Slurm's.
  if (const char *rank = getenv("RANK"); rank && getenv("LOCAL_RANK")) return strtoull(rank, nullptr, 10);
  for (const char *name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"})
    if (const char *rank = getenv(name)) return strtoull(rank, nullptr, 10);
  return message::kNoRank;
}

bool Collector::is_listening() {
  if (tried_) return socket_ >= 0 && !is_deaf;
  tried_ = true;
  socket_ = connect_abstract(getenv(message::kSocketVariable));
  tell(message::Hello{.rank = rank_of_process()});
  auto welcome = receive_message(socket_).as<message::Welcome>();
  if (!welcome) {
    socket_ = -1;
    return false;
  }
  settings = *welcome;
  start_unnoticed_thread([this] { watch(); });

  // A forked child cannot use its parent's CUDA contexts, and must not hold the recording open.
  pthread_atfork(nullptr, nullptr, [] {
    int &socket = Session::get().collector.socket_;
    close(socket);
    socket = -1;
    // Another thread may have held it, and Python still calls the shim here.
    new (&Session::get().mutex) std::recursive_mutex;
  });
  return true;
}

void start_unnoticed_thread(std::function<void()> work) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(std::move(work)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Collector::watch() {
  pollfd hangup = {socket_, POLLRDHUP, 0};
  while (poll(&hangup, 1, -1) < 0 && errno == EINTR) {
  }
  std::lock_guard lock(controls_mutex_);
  for (Control *control : controls_) __atomic_store_n(&control->stopped, 1, __ATOMIC_RELEASE);
}

void Collector::stop_on_hangup(Control *control) {
  std::lock_guard lock(controls_mutex_);
  controls_.push_back(control);
  if (pollfd hangup = {socket_, POLLRDHUP, 0}; poll(&hangup, 1, 0) > 0) control->stopped = 1;
}

void Collector::forget(Control *control) {
  std::lock_guard lock(controls_mutex_);
  controls_.erase(std::remove(controls_.begin(), controls_.end(), control), controls_.end());
}

// A profile's size must not grow with the program's calls.
bool Collector::wants_calls_of(u32 kind) {
  bool is_in_profile = kind == message::Launch::kKind || kind == message::Fatal::kKind;
  return is_listening() && (settings.mode != message::kProfile || is_in_profile);
}

void Collector::send(const Message &sent, std::string_view frames) {
  if (socket_ < 0) return;
  int saved_errno = errno;
  append_message(unsent_, sent, frames);
  if (!send_all(socket_, unsent_.data(), unsent_.size())) socket_ = -1;
  unsent_.clear();
  errno = saved_errno;
}

void Collector::send_later(const Message &sent) {
  if (unsent_.size() < kMostUnsentBytes)
    append_message(unsent_, sent);
  else
    send(sent);
}

void Collector::send_with_caller(const Message &sent, u64 faulting_instruction) {
  if (sent.kind == message::HostFinding::kKind || sent.kind == message::Failure::kKind ||
      faulting_instruction)
    findings_told_++;
  std::optional<PythonLine> caller = python_caller();
  latest_python_call_ = caller ? caller->instruction : 0;
  if (caller) {
    tell(message::Caller{.line = caller->line}, caller->file);
    return send(sent);
  }
  // An interpreter's own debug info would only name its loop.
  if (is_under_python()) return send(sent);
  report_new_images();
  void *frames[kMaxFrames];
  int count = backtrace(frames, kMaxFrames);
  // The collector takes each for the address after a call.
  std::replace(frames, frames + count, (void *)faulting_instruction, (void *)(faulting_instruction + 1));
  send(sent, bytes_of(frames, count));
}

// Reports all images again if any has been loaded since the last time. The collector knows which are new.
void Collector::report_new_images() {
  u64 loaded_before = images_loaded_;
  visit_images([&](const dl_phdr_info &info) {
    if (info.dlpi_adds == loaded_before) return false;
    images_loaded_ = info.dlpi_adds;
    LoadedImage image(info);
    std::string path = image.path();
    if (!path.empty()) tell(message::Image{.bias = image.bias, .start = image.start, .end = image.end}, path);
    return true;
  });
}

} // namespace cudainstr

// The CPU device calls this before it ends the program. Another thread may hold the session's lock
// while it waits for that device, so the lock is not waited for.
EXPORT bool __cudainstr_fatal(const char *reason, bool name_the_caller) {
  using namespace cudainstr;
  Session &session = Session::get();
  std::unique_lock lock(session.mutex, std::try_to_lock);
  if (!session.collector.is_listening()) return false;
  if (name_the_caller)
    session.collector.tell_with_caller(message::Fatal{}, reason);
  else
    session.collector.tell(message::Fatal{}, reason);
  return true;
}
