// Calls the `cudainstr_on_end` of a user's own hook, while its device variables can still be read.
#include "session.h"

namespace cudainstr {

static void (*users_ending)();

// Its CUDA calls are no part of the program, and are not recorded.
void call_users_ending() {
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (!users_ending || session.contexts().empty() || REAL(cuCtxSynchronize)()) return;
  Collector::is_deaf = true;
  users_ending();
  Collector::is_deaf = false;
}

} // namespace cudainstr

// hooks/include/cudainstr.h calls this before `main`.
EXPORT void __cudainstr_call_at_end(void (*function)()) { cudainstr::users_ending = function; }
