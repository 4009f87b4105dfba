#include "../common/images.h"
#include "graph_shapes.h"
#include "interpose.h"
#include "python.h"

#include <execinfo.h>

namespace cudainstr {

// No real event has such a handle.
constexpr u64 kEventOfHostFunction = 1ull << 62;
// A new era costs a copy to the device.
constexpr u64 kLeastWorksInEra = 16;
constexpr char kNoRoomForHistories[] =
    "the device had no room for the histories of memory, so races between streams were "
    "not looked for from then on; use a smaller input or fewer --checks";

bool is_called_from(std::initializer_list<const char *> libraries) {
  constexpr int kInnermostFrames = 12;
  void *frames[kInnermostFrames];
  int count = backtrace(frames, kInnermostFrames);
  bool is_found = false;
  visit_images([&](const dl_phdr_info &info) {
    auto is_its_name = [&](const char *name) { return strstr(info.dlpi_name, name); };
    if (std::none_of(libraries.begin(), libraries.end(), is_its_name)) return true;
    LoadedImage image(info);
    is_found = std::any_of(frames, frames + count,
                           [&](void *frame) { return image.start <= u64(frame) && u64(frame) < image.end; });
    return !is_found;
  });
  return is_found;
}

bool is_called_from_nvidias_library() {
  return is_called_from({"libcudnn", "libcublas", "libcufft", "libcusolver", "libcusparse", "libsanitizer"});
}

// Machine code does not show where it waits. NVIDIA's kernels are trusted: CUB's merge sort reads before it has waited, and
// counts on the kernel before never letting it start early.
bool is_checked_for_overlap(const void *kernel) {
  const LoadedCode &code = Session::get().code;
  return code.has_hooks(kernel) && code.known_kernel(kernel)->symbol.find("_ZN3cub") == std::string::npos &&
         !is_called_from_nvidias_library();
}

bool Streams::are_checked() const { return Session::get().checking.is_on() && checks() & kStreams; }

bool Streams::are_told() const {
  Collector &collector = Session::get().collector;
  return collector.is_listening() && (collector.settings.mode == message::kTrace || are_checked());
}

Streams::Lane Streams::lane_of(CUstream stream) {
  u64 identity = stream_identity(stream);
  if (!identity) return {identity, current_context(), u32(current_device())};
  auto [entry, is_new] = lanes_.try_emplace(identity);
  Lane &lane = entry->second;
  if (!is_new) return lane;
  lane = {identity, current_context(), 0};
  REAL(cuStreamGetCtx)(stream, &lane.context);
  InContext in_context(lane.context);
  lane.device = current_device();
  unsigned flags = 0;
  REAL(cuStreamGetFlags)(stream, &flags);
  if (are_told())
    tell_in(lane, flags & CU_STREAM_NON_BLOCKING ? message::kNonBlockingStream : message::kBlockingStream);
  return lane;
}

void Streams::tell_in(const Lane &lane, OrderingCall call, u64 object, u64 bytes) {
  Collector &collector = Session::get().collector;
  message::Ordering ordering = {call, lane.device, lane.identity, object, bytes};
  // No finding names the line of the others.
  bool may_be_named = bytes || call == message::kLaunchGraph;
  if (may_be_named || collector.settings.mode == message::kTrace)
    collector.tell_with_caller(ordering);
  else
    collector.tell_later(ordering);
}

void Streams::tell(OrderingCall call, CUstream stream, u64 object, u64 bytes) {
  if (!are_told() || is_capturing(stream)) return;
  tell_host_functions();
  tell_in(lane_of(stream), call, object, bytes);
}

void Streams::host_waited_for(CUstream stream, OrderingCall call) {
  tell(call, stream);
  Session::get().guards.lift_finished();
}

void Streams::host_waited_for_event(CUevent event) {
  tell(message::kSynchronizeEvent, nullptr, u64(event));
  Session::get().guards.lift_finished();
}

void Streams::host_waited_for_device() {
  Session &session = Session::get();
  tell(message::kSynchronizeDevice, nullptr);
  session.guards.lift_finished();
  Context *context = session.attached_context();
  if (!context || works_in_era_ < kLeastWorksInEra) return;
  works_in_era_ = 0;
  session.histories.begin_era(*context);
}

void Streams::host_waited_for_all_devices() {
  if (!are_told()) return;
  for (const Context *context : Session::get().contexts()) {
    InContext in_context(context->handle);
    tell(message::kSynchronizeDevice, nullptr);
  }
  Session::get().guards.lift_finished();
}

void Streams::waits_unseen() {
  if (!are_told()) return;
  tell(message::kWaitUnseen, nullptr);
  Session::get().guards.give_up();
}

// PyTorch sets the state of its random numbers there, and never waits for that before a replay sets it again.
void Streams::before_capture(CUstream stream) {
  if (is_under_python() && is_called_from({"libtorch_cuda"})) tell(message::kSynchronizeStream, stream);
}

u64 Streams::host_function_queued(CUstream stream) {
  u64 event = kEventOfHostFunction | ++host_functions_;
  tell(message::kRecordEvent, stream, event);
  return event;
}

void Streams::host_function_began(u64 event) {
  std::lock_guard lock(begun_mutex_);
  begun_host_functions_.push_back(event);
}

// Such a function may tell another thread that the work before it is over.
void Streams::tell_host_functions() {
  if (!host_functions_) return;
  std::unique_lock lock(begun_mutex_);
  std::vector<u64> events = std::exchange(begun_host_functions_, {});
  lock.unlock();
  for (u64 event : events) tell_in({}, message::kSynchronizeEvent, event);
}

void Streams::created(CUstream stream, unsigned flags) {
  destroyed_.erase(stream);
  // NVIDIA's libraries have streams of their own, and put them in order themselves.
  if (!are_told() || is_concurrent_ || is_called_from_nvidias_library()) return;
  (flags & CU_STREAM_NON_BLOCKING ? non_blocking_ : blocking_).insert(stream_identity(stream));
  count_streams();
}

// A blocking stream takes turns with the default stream, and so the two are as one.
void Streams::count_streams() {
  if (non_blocking_.size() + std::max(blocking_.size(), devices_with_default_work_.size()) > 1)
    begin_concurrency();
}

void Streams::begin_concurrency() {
  Histories &histories = Session::get().histories;
  if (std::exchange(is_concurrent_, true) || !are_checked() || histories.are_kept()) return;
  if (histories.has_given_up()) return tell_of_histories_given_up();
  tell_in({}, message::kFollow);
  histories.resume();
}

void Streams::tell_of_histories_given_up() {
  if (is_concurrent_) Session::get().collector.tell(message::Notice{}, kNoRoomForHistories);
}

void Streams::spend_allowance(u64 threads) {
  Histories &histories = Session::get().histories;
  if (is_concurrent_ || !are_checked() || !histories.are_kept()) return;
  spent_threads_ += std::min(std::max(threads, kLeastThreads), kAllowedThreads + 1);
  if (spent_threads_ <= kAllowedThreads) return;
  tell_in({}, message::kStopFollowing);
  histories.pause();
}

void Streams::note_work(CUstream stream, u64 threads) {
  tell_host_functions();
  Lane lane = lane_of(stream);
  works_in_era_++;
  if (is_concurrent_ && with_work_.size() > 1) return;
  if (!lane.identity) devices_with_default_work_.insert(lane.device);
  with_work_.insert(lane.identity);
  // No call makes a thread's own stream.
  if (stream == CU_STREAM_PER_THREAD && !blocking_.count(lane.identity) && !is_called_from_nvidias_library())
    blocking_.insert(lane.identity);
  count_streams();
  spend_allowance(threads);
}

static u64 threads_of(const LaunchShape &shape) {
  const auto &[grid, block] = std::pair(shape.grid, shape.block);
  return std::min<u64>(u64(grid.x) * grid.y * grid.z, UINT_MAX) * block.x * block.y * block.z;
}

void Streams::before_launch(const LaunchShape &shape, CUstream stream) {
  if (!are_told()) return;
  if (shape.is_dependent) begin_concurrency();
  note_work(stream, threads_of(shape));
}

// It may still put two other streams in order.
void Streams::note_unrecorded_launch(CUstream stream) {
  if (!lanes_.empty()) tell(message::kUnrecordedLaunch, stream);
}

// A touch that is not made in its work's turn must not take the place of others.
void Streams::touch(const Transfer &transfer, u64 mark, CUstream stream, bool is_in_turn) {
  Histories &histories = Session::get().histories;
  if (!histories.are_kept()) return;
  CUcontext context = lane_of(stream).context;
  histories.touch(transfer.from, transfer.extent, {mark, kLoad, false}, context, stream);
  histories.touch(transfer.to, transfer.extent, {mark, kStore, is_in_turn}, context, stream);
}

u64 Streams::before_transfers(const Transfers &transfers, CUstream stream) {
  if (!are_told()) return 0;
  u64 first_mark = next_mark_;
  for (const Transfer &transfer : transfers) {
    note_work(stream, transfer.extent.bytes() / kCopiedBytesPerThread);
    if (!are_checked()) continue;
    Session::get().guards.lift_at_ends_of(transfer);
    touch(transfer, next_mark_++, stream, true);
  }
  return first_mark;
}

void Streams::mark_latest(u64 mark) {
  if (are_checked()) tell_in({}, message::kMark, mark);
}

// A graph's copies get no kernel of their own. They are touched before the whole graph and after it.
u64 Streams::before_replay(const GraphShape &shape, CUstream stream) {
  if (!are_told()) return 0;
  if (shape.has_concurrency()) begin_concurrency();
  if (shape.has_unseen_order()) waits_unseen();
  if (shape.has_host_functions()) Session::get().guards.give_up();
  u64 threads = 0;
  for (const LaunchShape &kernel : shape.kernels()) threads += threads_of(kernel);
  for (const auto &[node, copy] : shape.copies()) threads += copy.extent.bytes() / kCopiedBytesPerThread;
  note_work(stream, threads);
  if (!are_checked() || shape.copies().empty() || !Session::get().histories.are_kept()) return 0;
  u64 first_mark = std::exchange(next_mark_, next_mark_ + shape.node_count());
  for (const auto &[node, copy] : shape.copies()) touch(copy, first_mark + node, stream, false);
  return first_mark;
}

void Streams::after_replay(GraphShape &shape, CUstream stream, u64 first_mark) {
  if (!are_told()) return;
  tell(message::kLaunchGraph, stream, shape.told_id(Session::get().collector));
  if (!first_mark) return;
  mark_latest(first_mark);
  for (const auto &[node, copy] : shape.copies()) touch(copy, first_mark + node, stream, false);
}

void Streams::change_lifetime(OrderingCall call, u64 start, size_t bytes, CUstream stream) {
  if (!are_told() || !bytes) return;
  if (call != message::kFreePart) note_work(stream, bytes / kCopiedBytesPerThread);
  // A tensor may outlive a stream that its framework did not make.
  if (call == message::kFreePart && (with_work_.size() < 2 || captures_under_way || destroyed_.count(stream)))
    return;
  tell_of_lifetime(call, start, bytes, stream);
}

// The shim's own stream stands for none, since it comes after nothing but what the host has waited for.
void Streams::free_at_once(u64 start, size_t bytes, const Context &context) {
  if (!are_told()) return;
  // The histories must have all that the free is held against.
  if (are_checked()) REAL(cuCtxSynchronize)();
  tell_of_lifetime(message::kFree, start, bytes, context.stream);
  host_waited_for(context.stream);
}

void Streams::tell_of_lifetime(OrderingCall call, u64 start, size_t bytes, CUstream stream) {
  Session &session = Session::get();
  if (are_checked() && !session.histories.are_kept()) return;
  tell(call, stream, start, bytes);
  if (!are_checked()) return;
  u64 mark = next_mark_++;
  mark_latest(mark);
  if (Context *context = session.attached_context()) Pools::Turn turn(*context, stream, Hooks::kNone);
  session.histories.touch({(const void *)start}, {bytes}, {mark, kStore, false}, lane_of(stream).context,
                          stream);
}

} // namespace cudainstr
