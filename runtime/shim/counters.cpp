// The counters of `profile`: making room for them, and handing their sums to the collector.
#include "session.h"

#include <cstddef>

namespace cudainstr {

Counters *Session::allocate_counters(const Context &context) {
  Counters *counters = nullptr;
  bool ready =
      check(REAL(cudaMalloc)((void **)&counters, sizeof(Counters)), "allocate the counters") &&
      check(REAL(cudaMemsetAsync)(counters, 0, sizeof(Counters), context.stream), "clear the counters");
  return ready ? counters : nullptr;
}

// The device must be idle.
void Session::collect_counters(const Context &context) {
  if (!context.counters) return;
  Unnoticed unnoticed;
  u64 used = 0;
  if (!check(copy_now(context, &used, &context.counters->pool_used, sizeof used), "read the counters"))
    return;
  std::vector<char> bytes(offsetof(Counters, pool) + std::min(used, kPoolBytes) + kMostCopies);
  auto *counters = (Counters *)bytes.data();
  if (!check(copy_now(context, counters, context.counters, bytes.size()), "read the counters")) return;
  if (counters->is_full)
    collector.tell(kGap, {},
                   "some functions are not counted, for lack of room; select fewer kernels with --kernel");
  for (const CounterBlock &block : counters->blocks) {
    if (block.place <= kNoPlace) continue;
    const char *copy = (const char *)counters + ((block.place & -kMostCopies) - u64(context.counters));
    std::vector<u64> sums(block.cells * sizeof(Cell) / sizeof(u64));
    for (u64 count = block.place % kMostCopies + 1; count--; copy += copy_bytes(block.cells))
      for (size_t word = 0; word < sums.size(); word++) sums[word] += ((const u64 *)copy)[word];
    std::string text((const char *)sums.data(), sums.size() * sizeof(u64));
    collector.tell(kCounts, {block.kernel, block.owner, block.cells},
                   text.append(copy, block.cells * sizeof(CellSample)));
  }
}

} // namespace cudainstr
