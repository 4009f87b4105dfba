#include "regions.h"
#include "python.h"
#include "session.h"

namespace cudainstr {

constexpr size_t kMostNamedRegions = 8;

static std::atomic<int> compilations_under_way = 0;

bool is_tuning() { return tuning != Tuning::kNot || (compilations_under_way && !is_thread_of_python()); }

void Regions::enter(const std::string &name) {
  depth_++;
  if (entered_.size() <= kMostNamedRegions) entered_.insert(name);
}

bool Regions::admit(u64 launches) {
  if (is_outside()) {
    launches_outside_ += launches;
    return false;
  }
  if (!is_tuning()) return true;
  trials_ += launches;
  return false;
}

std::string counted_launches(u64 count) {
  return count == 1 ? "1 launch" : std::to_string(count) + " launches";
}

void Regions::tell_what_was_left_out(Collector &collector) const {
  if (trials_)
    collector.tell(message::Notice{}, "left out: " + counted_launches(trials_) + " that an autotuner timed");
  if (!launches_outside_) return;
  std::string names;
  for (const std::string &name : entered_) names += (names.empty() ? "`" : ", `") + name + "`";
  if (entered_.size() > kMostNamedRegions) names += " and perhaps more";
  std::string where = entered_.empty()
                          ? ", since no region was entered"
                          : (entered_.size() == 1 ? " outside the region " : " outside the regions ") + names;
  collector.tell(message::Notice{},
                 "left out: " + counted_launches(launches_outside_) + where + "; --ignore-regions takes all");
}

} // namespace cudainstr

using namespace cudainstr;

EXPORT void __cudainstr_use_regions() {
  std::lock_guard lock(Session::get().mutex);
  Session::get().regions.begin_using();
}

EXPORT void __cudainstr_enter_region(const char *name) {
  std::lock_guard lock(Session::get().mutex);
  Session::get().regions.enter(name);
}

EXPORT void __cudainstr_leave_region() {
  std::lock_guard lock(Session::get().mutex);
  Session::get().regions.leave();
}

// Returns what it was before.
EXPORT Tuning __cudainstr_set_tuning(Tuning now) { return std::exchange(tuning, now); }

EXPORT void __cudainstr_count_compilations(int change) { compilations_under_way += change; }
