#include "interpose.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace cudainstr {

constexpr size_t kPadding = 256, kQuarantineBytes = 256 << 20, kQuarantineCount = 16384;
// Shadow memory has a cell for each word, and covers whole vectors.
constexpr u64 kWordBytes = 4, kVectorBytes = 16;
// The shape of the launch that marks a range as written.
constexpr u32 kMarkingThreads = 256, kMostMarkingBlocks = 1024;

static Checker *checker_of(const Context &context) {
  return &((CheckingRecorder *)context.recorder)->checker;
}
static u32 checks() { return Session::get().collector.settings.checks; }

// Makes a context's device the current one for a while.
class OnDevice {
public:
  explicit OnDevice(const Context &context) { REAL(cudaSetDevice)(context.device); }
  ~OnDevice() { REAL(cudaSetDevice)(before_); }

private:
  Unnoticed unnoticed_;
  int before_ = current_device();
};

bool Checking::is_on() const {
  Collector &collector = Session::get().collector;
  return collector.is_listening() && collector.settings.mode == message::kCheck;
}

bool Checking::prepare(Context &context) {
  Session &session = Session::get();
  // The first fields of a Checker. The rest is megabytes of zeros.
  struct {
    u32 checks, arena_count;
    char *arenas;
    Segment *segments;
    int reserved_shared;
  } head = {checks(), context.ring_count, nullptr, nullptr, 0};
  static_assert(offsetof(Checker, reserved_shared) == offsetof(decltype(head), reserved_shared));
  // Code for an older architecture runs on this one too, so the hooks cannot know it when they are compiled.
  REAL(cudaDeviceGetAttribute)(&head.reserved_shared, cudaDevAttrReservedSharedMemoryPerBlock,
                               context.device);
  auto take = [&](void *place, size_t bytes) {
    return session.check(REAL(cudaMalloc)((void **)place, bytes), "allocate shadow memory");
  };
  size_t segment_bytes = sizeof(Segment) * kShards * kSegmentsPerShard;
  if (!take(&head.arenas, size_t(head.arena_count) * kChunksPerArena * chunk_bytes(checks()))) return false;
  if (checks() & kRace) {
    if (!take(&head.segments, segment_bytes)) return false;
    if (REAL(cudaMemsetAsync)(head.segments, 0, segment_bytes, context.stream) != cudaSuccess) return false;
  }
  REAL(cudaMemsetAsync)(checker_of(context), 0, sizeof(Checker), context.stream);
  return session.check(copy_now(context, checker_of(context), &head, sizeof head), "set up the checks");
}

size_t Checking::padding_for(size_t bytes, AllocationKind kind) const {
  bool can_grow = kind == message::kDevice || kind == message::kManaged || kind == message::kPinned ||
                  kind == message::kStreamOrdered;
  return is_on() && can_grow && bytes && bytes + kPadding > bytes ? kPadding : 0;
}

u64 Checking::note(std::string_view symbol) {
  notes_++;
  Session::get().collector.tell_with_caller(message::Note{.number = notes_}, symbol);
  return kHostNote | notes_;
}

void Checking::apply(Context &context, Change::Action action, const Object &object,
                     const cudaStream_t *stream) {
  if (!context.tracker) {
    context.untold.push_back({action, object});
    return;
  }
  OnDevice on_device(context);
  Change change = {action, object};
  void *arguments[] = {&change};
  dim3 grid(1), block(1);
  bool marks_cells = action == Change::kInitialise && !object.is_initialised;
  if (marks_cells) {
    block.x = kMarkingThreads;
    grid.x = std::min<u64>(object.size / (kMarkingThreads * kWordBytes) + 1, kMostMarkingBlocks);
  }
  cudaError_t status =
      REAL(cudaLaunchKernel)(context.tracker, grid, block, arguments, 0, stream ? *stream : context.stream);
  if (!status && !stream) status = REAL(cudaStreamSynchronize)(context.stream);
  // After a fault every call fails, and the fault is reported by itself.
  if (status && !REAL(cudaStreamQuery)(context.stream)) Session::get().check(status, "track an allocation");
}

void Checking::catch_up(Context &context) {
  for (const Change &change : std::exchange(context.untold, {})) apply(context, change.action, change.object);
}

void Checking::add(Context &context, const void *start, size_t bytes, AllocationKind kind,
                   cudaStream_t stream, std::string_view symbol) {
  if (!is_on() || !context.recorder || !start || !bytes) return;
  Unnoticed unnoticed;
  remove_stale(start, bytes);
  // The host can write the other kinds at any time.
  bool is_fresh = checks() & kInit &&
                  (kind == message::kDevice || kind == message::kPitched || kind == message::kStreamOrdered);
  Object object = {};
  object.state = Object::kLive;
  object.is_initialised = !is_fresh;
  object.start = u64(start);
  object.size = bytes;
  object.padding = padding_for(bytes, kind);
  object.made = note(symbol);
  Allocation allocation = {object, kind, &context, nullptr};

  bool needs_shadow = checks() & kRace || is_fresh;
  if (needs_shadow && give_shadow(allocation)) {
    cudaStream_t first_user = kind == message::kStreamOrdered ? stream : context.stream;
    if (is_fresh) REAL(cudaMemsetAsync)((void *)start, kPoison, bytes + object.padding, first_user);
    REAL(cudaStreamSynchronize)(context.stream);
  }
  apply(context, Change::kAdd, allocation.object);
  allocations_[object.start] = allocation;
}

// Whatever lies at either end of a new allocation was freed in a way that the shim did not see.
void Checking::remove_stale(const void *start, size_t bytes) {
  const void *last = (const char *)start + bytes - 1;
  for (const void *end : {last, start})
    while (Allocation *stale = near(end)) remove(stale->object.start);
}

bool Checking::give_shadow(Allocation &allocation) {
  Object &object = allocation.object;
  u64 first_word = object.start / kVectorBytes * kVectorBytes / kWordBytes;
  u64 end_word = (object.start + object.size + kVectorBytes - 1) / kVectorBytes * kVectorBytes / kWordBytes;
  u64 bytes = (end_word - first_word) * cell_bytes(checks());
  cudaError_t status = REAL(cudaMalloc)(&allocation.shadow, bytes);
  if (status != cudaSuccess && shrink_quarantine(0)) status = REAL(cudaMalloc)(&allocation.shadow, bytes);
  if (!Session::get().check(status, "allocate shadow memory, so an allocation is not checked for races or "
                                    "initialisation; use a smaller input or fewer --checks"))
    return false;
  REAL(cudaMemsetAsync)(allocation.shadow, 0, bytes, allocation.context->stream);
  object.shadow = u64(allocation.shadow) - first_word * cell_bytes(checks());
  return true;
}

Checking::Allocation *Checking::near(const void *address) {
  auto after = allocations_.upper_bound(u64(address));
  if (after == allocations_.begin()) return nullptr;
  Allocation &before = std::prev(after)->second;
  return u64(address) - before.object.start < before.object.size + before.object.padding ? &before : nullptr;
}

void Checking::remove(u64 start) {
  Allocation allocation = allocations_.extract(start).mapped();
  apply(*allocation.context, Change::kRemove, allocation.object);
  Unnoticed unnoticed;
  if (allocation.shadow) REAL(cudaFree)(allocation.shadow);
}

void Checking::report(Verdict verdict, const void *address, size_t bytes, const Allocation *allocation) {
  Object object = allocation ? allocation->object : Object{};
  if (!(checks() & kBounds)) return;
  Session::get().collector.tell_with_caller(message::HostFinding{.verdict = verdict,
                                                                 .padding = 0,
                                                                 .address = u64(address),
                                                                 .size = bytes,
                                                                 .object_start = object.start,
                                                                 .object_size = object.size,
                                                                 .made = object.made,
                                                                 .freed = object.freed});
  call_has_finding = true;
}

cudaError_t Checking::free(void *start, bool is_host, const cudaStream_t *stream,
                           std::function<cudaError_t()> release) {
  Allocation *allocation = near(start);
  if (!allocation) {
    cudaError_t status = release();
    if (status == cudaErrorInvalidValue) report(kInvalidFree, start, 0, nullptr);
    return status;
  }
  Object &object = allocation->object;
  bool is_of_its_kind = allocation->kind != message::kSymbol && allocation->kind != message::kRegistered &&
                        (allocation->kind == message::kPinned) == is_host;
  if (object.start != u64(start) || object.state != Object::kLive || !is_of_its_kind) {
    report(kInvalidFree, start, 0, allocation);
    return refuse();
  }
  object.state = Object::kFreed;
  object.freed = note();
  apply(*allocation->context, Change::kMarkFreed, object, stream);
  quarantine_.push_back(object.start);
  quarantined_bytes_ += object.size;
  // The newest stays whatever its size. Letting go waits for the device, so it is done in batches.
  if (quarantined_bytes_ - object.size > kQuarantineBytes || quarantine_.size() > kQuarantineCount)
    shrink_quarantine(std::max<size_t>(object.size, std::min(quarantined_bytes_, kQuarantineBytes) / 2));
  return cudaSuccess;
}

bool Checking::shrink_quarantine(size_t most_bytes) {
  bool has_freed = false;
  while (quarantined_bytes_ > most_bytes) {
    Allocation oldest = allocations_[quarantine_.front()];
    quarantine_.pop_front();
    quarantined_bytes_ -= oldest.object.size;
    OnDevice on_device(*oldest.context);
    REAL(cudaDeviceSynchronize)();
    remove(oldest.object.start);
    if (oldest.kind == message::kPinned)
      REAL(cudaFreeHost)((void *)oldest.object.start);
    else
      REAL(cudaFree)((void *)oldest.object.start);
    has_freed = true;
  }
  return has_freed;
}

void Checking::unregister(void *start) {
  if (Allocation *allocation = near(start); allocation && allocation->kind == message::kRegistered)
    remove(allocation->object.start);
}

bool Checking::may_copy(const void *start, size_t bytes) {
  const Allocation *allocation = bytes ? near(start) : nullptr;
  if (!allocation || allocation->kind == message::kRegistered) return true;
  const Object &object = allocation->object;
  if (object.state == Object::kLive && bytes <= object.size &&
      u64(start) - object.start <= object.size - bytes)
    return true;
  report(object.state == Object::kLive ? kOutOfBounds : kUseAfterFree, start, bytes, allocation);
  return false;
}

void Checking::written(const void *start, size_t bytes, const void *source) {
  Allocation *to = bytes ? near(start) : nullptr;
  if (!to || to->object.is_initialised || !to->shadow) return;
  Allocation *from = near(source);
  // What is copied from memory that is not all written carries its poison along, which then decides.
  if (from && !from->object.is_initialised) return;
  Object range = to->object;
  range.start = u64(start);
  range.size = bytes;
  range.is_initialised = bytes == to->object.size;
  to->object.is_initialised = range.is_initialised;
  apply(*to->context, Change::kInitialise, range);
}

void Checking::change_part(const void *start, size_t bytes, bool is_freed) {
  Allocation *pool = near(start);
  if (!pool) return;
  Object part = {};
  part.state = Object::kLive;
  part.is_initialised = pool->object.is_initialised;
  part.start = u64(start);
  part.size = bytes;
  if (is_freed)
    part.freed = note();
  else
    part.made = note();
  // Kernels that were launched before may still use the part.
  if (is_freed) {
    OnDevice on_device(*pool->context);
    REAL(cudaDeviceSynchronize)();
  }
  apply(*pool->context, is_freed ? Change::kFreePart : Change::kAddPart, part);
}

void Checking::collect(const Context &context) {
  if (!is_on() || !context.recorder) return;
  Session &session = Session::get();
  Unnoticed unnoticed;
  std::vector<Checker::Count> findings(kMaxFindings);
  u32 shortages = 0;
  session.check(copy_now(context, findings.data(), checker_of(context)->findings, sizeof(Checker::findings)),
                "read the counts of findings");
  session.check(copy_now(context, &shortages, &checker_of(context)->shortages, sizeof shortages),
                "read the counts of findings");
  for (u32 index = 0; index < kMaxFindings; index++)
    if (findings[index].key)
      session.collector.tell(
          message::FindingCount{.context = context.id, .index = index, .count = findings[index].count});
  if (shortages & kOfObjects)
    session.collector.tell_gap("some allocations are not checked, since too many were live at once");
  if (shortages & kOfFindings)
    session.collector.tell_gap("some findings are lost, since there were too many different ones");
  if (shortages & kOfBlockState)
    session.collector.tell_gap(
        "some blocks had no room for their shadow memory, and are checked for bounds alone");
}

void Checking::forget(const Context &context) {
  auto is_its = [&](u64 start) { return allocations_[start].context == &context; };
  for (u64 start : quarantine_)
    if (is_its(start)) quarantined_bytes_ -= allocations_[start].object.size;
  quarantine_.erase(std::remove_if(quarantine_.begin(), quarantine_.end(), is_its), quarantine_.end());
  for (auto entry = allocations_.begin(); entry != allocations_.end();)
    entry = is_its(entry->first) ? allocations_.erase(entry) : std::next(entry);
}

} // namespace cudainstr

EXPORT void __cudainstr_pool_allocated(const void *part, size_t bytes) {
  cudainstr::on_success(
      cudaSuccess, [&](cudainstr::Session &session) { session.checking.change_part(part, bytes, false); });
}

EXPORT void __cudainstr_pool_freed(const void *part) {
  cudainstr::on_success(cudaSuccess,
                        [&](cudainstr::Session &session) { session.checking.change_part(part, 0, true); });
}
