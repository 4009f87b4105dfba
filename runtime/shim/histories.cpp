#include "interpose.h"

namespace cudainstr {

constexpr u32 kTouchingThreads = 256, kMostTouchingBlocks = 2048;
// With more touches waiting than this, a module is loaded for their sake.
constexpr size_t kMostUntoldTouches = 4096;

static HistoryTables &tables_of(const Context &context) { return checker_of(context)->histories; }

void Histories::switch_device(const Context &context) {
  if (!context.recorder) return;
  InContext in_context(context.handle);
  u32 word = (checks() & ~kStreams) | (are_kept() ? kFollowing : 0);
  write_now(context, &checker_of(context)->checks, &word, sizeof word);
}

void Histories::pause() {
  is_paused_ = true;
  for (const Context *context : Session::get().contexts()) switch_device(*context);
}

void Histories::resume() {
  is_paused_ = false;
  for (auto &[start, range] : ranges_)
    if (are_kept() && range.runs.empty() && !give_cells(start, range)) give_up();
  for (const Context *context : Session::get().contexts()) switch_device(*context);
}

void Histories::give_up() {
  Session &session = Session::get();
  has_given_up_ = true;
  session.streams.tell_of_histories_given_up();
  for (const Context *context : session.contexts()) switch_device(*context);
  for (auto &[start, range] : ranges_) take_cells(range);
}

bool Histories::make_room(size_t bytes) {
  size_t free = 0, total = 0;
  if (!cell_bytes_ || REAL(cuMemGetInfo)(&free, &total) || bytes > free + cell_bytes_) return false;
  give_up();
  return true;
}

bool Histories::list_page(Context &context, u64 page, u64 cells) {
  HistoriesInContext &own = context.histories;
  std::optional<u32> chosen;
  for (u32 probe = 0; probe < kHistoryPageProbes; probe++) {
    u32 slot = history_page_slot(page, probe);
    auto holder = own.pages.find(slot);
    bool is_end = holder == own.pages.end();
    if (!is_end && holder->second == page) {
      chosen = slot;
      break;
    }
    if (!chosen && (is_end || !own.runs.count(holder->second))) chosen = slot;
    if (is_end) break;
  }
  if (!chosen) return false;
  own.pages[*chosen] = page;
  HistoryTables::Page entry = {page, cells};
  return !REAL(cuMemcpyHtoDAsync)(CUdeviceptr(&tables_of(context).pages[*chosen]), &entry, sizeof entry,
                                  context.stream);
}

// Null if there is no room.
std::shared_ptr<HistoryRun> Histories::make_run(Context &context, u64 first_page, u64 end_page) {
  auto run = std::make_shared<HistoryRun>(HistoryRun{&context, first_page, end_page, 0});
  if (allocate_own((void **)&run->memory, run->bytes())) return nullptr;
  cell_bytes_ += run->bytes();
  for (u64 page = first_page; page < end_page; page++) context.histories.runs[page] = run;
  return run;
}

bool Histories::give_cells(u64 start, Range &range) {
  Context &context = *range.context;
  InContext in_context(context.handle);
  auto &runs = context.histories.runs;
  u64 end_page = ((range.end - 1) >> kHistoryPageShift) + 1;
  for (u64 page = start >> kHistoryPageShift; page < end_page; page = range.runs.back()->end_page) {
    u64 end_of_new = page;
    while (end_of_new < end_page && !runs.count(end_of_new)) end_of_new++;
    std::shared_ptr<HistoryRun> run =
        end_of_new > page ? make_run(context, page, end_of_new) : runs[page].lock();
    if (!run) return false;
    range.runs.push_back(run);
    // The rest of a new run is cleared too, since a variable that is not tracked may lie there.
    u64 run_start = run->first_page << kHistoryPageShift, run_end = run->end_page << kHistoryPageShift;
    u64 from = end_of_new > page ? run_start : std::max(start & ~3ull, run_start);
    u64 to = end_of_new > page ? run_end : std::min((range.end + 3) & ~3ull, run_end);
    fill((const void *)run->cell_of(from), 0, (to - from) * kHistoryBytesPerByte, context.stream);
    for (u64 listed = page; listed < end_of_new; listed++)
      if (!list_page(context, listed, run->cell_of(0))) return false;
  }
  REAL(cuStreamSynchronize)(context.stream);
  return true;
}

void Histories::take_cells(Range &range) {
  Context &context = *range.context;
  for (const std::shared_ptr<HistoryRun> &run : std::exchange(range.runs, {})) {
    if (run.use_count() > 1) continue;
    InContext in_context(context.handle);
    for (u64 page = run->first_page; page < run->end_page; page++) {
      list_page(context, page, 0);
      context.histories.runs.erase(page);
    }
    cell_bytes_ -= run->bytes();
    // Waiting for the kernels that use them would spoil a capture, so they are then left as they are.
    if (captures_under_way) continue;
    REAL(cuCtxSynchronize)();
    REAL(cuMemFree)(run->memory);
  }
}

void Histories::add(Context &context, u64 start, size_t bytes) {
  Streams &streams = Session::get().streams;
  if (!streams.are_checked() || !bytes) return;
  streams.allocated(bytes);
  remove(start);
  Range &range = ranges_[start] = {start + bytes, &context, {}};
  if (are_kept() && !give_cells(start, range)) give_up();
}

void Histories::remove(u64 start) {
  auto range = ranges_.find(start);
  if (range == ranges_.end()) return;
  take_cells(range->second);
  ranges_.erase(range);
}

void Histories::forget(const Context &context) {
  cell_bytes_ -= (context.histories.runs.size() << kHistoryPageShift) * kHistoryBytesPerByte;
  for (auto range = ranges_.begin(); range != ranges_.end();)
    range = range->second.context == &context ? ranges_.erase(range) : std::next(range);
}

static void launch_touch(const Context &context, TouchedRows rows, CUstream stream) {
  u32 threads = std::min<u64>(rows.words(), kTouchingThreads);
  u32 blocks = std::min<u64>((rows.words() + threads - 1) / threads, kMostTouchingBlocks);
  // This fails only if the program's own call will, which then is reported.
  launch_own(context.histories.toucher, blocks, threads, &rows, stream);
}

void Histories::touch(const Region &region, Extent extent, Toucher toucher, CUcontext streams_context,
                      CUstream stream) {
  auto after = ranges_.upper_bound(u64(region.start));
  if (after == ranges_.begin() || u64(region.start) >= std::prev(after)->second.end || !extent.bytes())
    return;
  Context &context = *std::prev(after)->second.context;
  bool is_in_turn = context.handle == streams_context;
  TouchedRows rows = {u64(region.start), extent.width, extent.height,
                      extent.depth,      region.pitch, region.slice_pitch,
                      u32(toucher.mark), toucher.op,   toucher.overwrites && is_in_turn};
  InContext in_context(context.handle);
  if (context.histories.toucher) return launch_touch(context, rows, is_in_turn ? stream : context.stream);
  context.histories.untold.push_back(rows);
  if (context.histories.untold.size() == kMostUntoldTouches) Session::get().own_module(context);
}

void Histories::catch_up(Context &context) {
  if (!context.histories.toucher || context.histories.untold.empty()) return;
  for (const TouchedRows &rows : std::exchange(context.histories.untold, {}))
    launch_touch(context, rows, context.stream);
  REAL(cuStreamSynchronize)(context.stream);
}

void Histories::begin_era(Context &context) {
  if (!Session::get().streams.are_checked() || !are_kept() || !context.recorder) return;
  Unnoticed unnoticed;
  context.histories.era++;
  write_now(context, &tables_of(context).era, &context.histories.era, sizeof context.histories.era);
}

} // namespace cudainstr
