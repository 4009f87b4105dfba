// Finishes the recording of a Python process that ends without its exit handlers, as worker processes do.
#include "session.h"

#include <csignal>
#include <semaphore.h>
#include <thread>

namespace cudainstr {

// The program's threads may hold the session for ever, and a terminated process must end all the same.
constexpr unsigned kSecondsToFinish = 15;

static sem_t terminated;

static void end_by_the_signal() {
  signal(SIGTERM, SIG_DFL);
  kill(getpid(), SIGTERM);
}

static void finish_once_terminated() {
  while (sem_wait(&terminated)) {
  }
  std::thread([] {
    sleep(kSecondsToFinish);
    end_by_the_signal();
  }).detach();
  // The lock is kept, so that nothing is launched after the end.
  Session::get().mutex.lock();
  Session::get().finish();
  end_by_the_signal();
}

// A pool of workers sends them SIGTERM when it is closed. A program's own handler stays.
void finish_when_terminated() {
  struct sigaction action = {};
  sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  sem_init(&terminated, false, 0);
  start_unnoticed_thread(finish_once_terminated);
  static pid_t owner = getpid();
  // A forked child has the handler, but not the thread.
  action.sa_handler = [](int) { getpid() == owner ? void(sem_post(&terminated)) : end_by_the_signal(); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

} // namespace cudainstr

using namespace cudainstr;

// Python calls this before `os._exit`.
EXPORT void __cudainstr_finish() { Session::get().finish(); }
