// The counters of `profile`: making room for them, and handing their sums to the collector.
#include "session.h"

#include <cstddef>

namespace cudainstr {

Counters *Session::allocate_counters(Context &context, char *rings_on_device) {
  // The CPU device has no contention to spread, and is slow to sum copies.
  constexpr u32 kSimulatedCopies = 4;
  size_t kept_offset = context.shared_bytes - sizeof(Kept);
  context.profiler.kept = (Kept *)((char *)context.control + kept_offset);
  Kept *kept = (Kept *)(rings_on_device + kept_offset);
  u32 most_copies = collector.settings.is_simulated ? kSimulatedCopies : kMostCopies;
  Counters *counters = nullptr;
  bool ready = check(allocate_own(&counters, sizeof(Counters)), "allocate the counters") &&
               check(fill(counters, 0, sizeof(Counters), context.stream), "clear the counters") &&
               check(write_now(context, &counters->kept, &kept, sizeof kept), "set up the counters") &&
               check(write_now(context, &counters->most_copies, &most_copies, sizeof most_copies),
                     "set up the counters");
  return ready ? counters : nullptr;
}

// A block's cells, each summed over its copies, and then the samples that follow the last copy.
static std::string sum_copies(const char *copies, u64 copy_count, u64 cell_count) {
  std::vector<Cell> sums(cell_count);
  for (u64 copy = 0; copy < copy_count; copy++) {
    auto *cells = (const Cell *)(copies + copy * copy_bytes(cell_count));
    for (u64 index = 0; index < cell_count; index++) {
      sums[index].requests += cells[index].requests;
      sums[index].lanes += cells[index].lanes;
      sums[index].excess += cells[index].excess;
      sums[index].ideal += cells[index].ideal;
    }
  }
  auto *samples = (const CellSample *)(copies + copy_count * copy_bytes(cell_count));
  return std::string(bytes_of(sums)).append(bytes_of(samples, cell_count));
}

// The device must be idle.
void Session::collect_counters(const Context &context) {
  if (!context.counters) return;
  Unnoticed unnoticed;
  u64 used = 0;
  if (!check(read_now(context, &used, &context.counters->pool_used, sizeof used), "read the counters"))
    return;
  std::vector<char> bytes(offsetof(Counters, pool) + std::min(used, kPoolBytes) + kMostCopies);
  auto *counters = (Counters *)bytes.data();
  if (!check(read_now(context, counters, context.counters, bytes.size()), "read the counters")) return;
  context.profiler.kept->is_superseded = true;
  if (counters->is_full)
    collector.tell_gap(
        "some functions are not counted, for lack of room; select fewer kernels with --kernel");
  for (const CounterBlock &block : counters->blocks) {
    if (block.place <= kNoPlace) continue;
    u64 first_copy = block.place / kMostCopies * kMostCopies;
    const char *copies = bytes.data() + (first_copy - u64(context.counters));
    collector.tell(message::Counts{.kernel = block.kernel, .function = block.owner, .cells = block.cells},
                   sum_copies(copies, block.place % kMostCopies + 1, block.cells));
  }
}

} // namespace cudainstr
