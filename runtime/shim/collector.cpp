// The shim's end of the socket.
#include "session.h"
#include "socket.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <execinfo.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <thread>

namespace cudainstr {

// Deep enough to get from a Thrust algorithm's launch back to the user's call, unoptimised.
constexpr int kMaxFrames = 48;

static u64 mpi_rank_plus_one() {
  for (const char *name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"})
    if (const char *rank = getenv(name)) return strtoull(rank, nullptr, 10) + 1;
  return 0;
}

bool Collector::is_listening() {
  if (tried_) return socket_ >= 0;
  tried_ = true;
  socket_ = connect_abstract(getenv(kSocketVariable));
  std::vector<u64> reply = ask(kHello, {mpi_rank_plus_one()});
  if (reply.size() * sizeof(u64) != sizeof settings) return socket_ = -1, false;
  memcpy(&settings, reply.data(), sizeof settings);

  // The program's signals must not be delivered to a thread that it does not know of.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([this] { watch(); }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);

  // A forked child cannot use its parent's CUDA contexts, and must not hold the recording open.
  pthread_atfork(nullptr, nullptr, [] {
    int &socket = Session::get().collector.socket_;
    close(socket);
    socket = -1;
  });
  return true;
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

void Collector::send(MessageKind kind, std::initializer_list<u64> values, std::string_view text,
                     void *const *frames, u32 count) {
  if (socket_ < 0) return;
  MessageHeader header = {kind, u32(values.size()), count, u32(text.size())};
  std::string message((const char *)&header, sizeof header);
  message.append((const char *)values.begin(), values.size() * sizeof(u64));
  message.append((const char *)frames, count * sizeof(u64)).append(text);
  int saved_errno = errno;
  if (!send_all(socket_, message.data(), message.size())) socket_ = -1;
  errno = saved_errno;
}

void Collector::tell(MessageKind kind, std::initializer_list<u64> values, std::string_view text) {
  send(kind, values, text, nullptr, 0);
}

void Collector::tell_with_caller(MessageKind kind, std::initializer_list<u64> values, std::string_view text) {
  bool is_in_profile = kind == kLaunch || kind == kFatal;
  if (!is_listening() || (settings.mode == kProfile && !is_in_profile)) return;
  report_new_images();
  void *frames[kMaxFrames];
  send(kind, values, text, frames, backtrace(frames, kMaxFrames));
}

std::vector<u64> Collector::ask(MessageKind kind, std::initializer_list<u64> values, std::string_view text,
                                int *passed_fd) {
  if (kind != kHello) report_new_images();
  tell(kind, values, text);
  MessageHeader reply = {};
  if (socket_ < 0 || !receive_all(socket_, &reply, sizeof reply, passed_fd)) return {};
  std::vector<u64> words(reply.value_count);
  if (!receive_all(socket_, words.data(), words.size() * sizeof(u64))) words.clear();
  return words;
}

void Collector::report_new_images() {
  struct Walk {
    Collector *collector;
    u64 known;
  } walk = {this, images_loaded_};
  auto report = [](dl_phdr_info *image, size_t, void *data) {
    auto [collector, known] = *(Walk *)data;
    if (image->dlpi_adds == known) return 1;
    collector->images_loaded_ = image->dlpi_adds;
    u64 start = ~0ull, end = 0;
    for (auto *segment = image->dlpi_phdr; segment != image->dlpi_phdr + image->dlpi_phnum; segment++) {
      if (segment->p_type != PT_LOAD) continue;
      start = std::min<u64>(start, segment->p_vaddr);
      end = std::max<u64>(end, segment->p_vaddr + segment->p_memsz);
    }
    if (char *path = realpath(*image->dlpi_name ? image->dlpi_name : "/proc/self/exe", nullptr)) {
      collector->tell(kImage, {image->dlpi_addr, image->dlpi_addr + start, image->dlpi_addr + end}, path);
      free(path);
    }
    return 0;
  };
  dl_iterate_phdr(report, &walk);
}

} // namespace cudainstr

// The CPU device's runtime calls this before it ends the program. Another thread may hold the session's lock
// while it waits for that runtime, so the lock is not waited for.
EXPORT bool __cudainstr_fatal(const char *reason, bool name_the_caller) {
  using namespace cudainstr;
  Session &session = Session::get();
  std::unique_lock lock(session.mutex, std::try_to_lock);
  if (!session.collector.is_listening()) return false;
  name_the_caller ? session.collector.tell_with_caller(kFatal, {}, reason)
                  : session.collector.tell(kFatal, {}, reason);
  return true;
}
