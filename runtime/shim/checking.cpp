#include "interpose.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace cudainstr {

constexpr size_t kPadding = 256, kQuarantineBytes = 256 << 20, kQuarantineCount = 16384;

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
  return collector.is_listening() && collector.settings.mode == kCheck;
}

bool Checking::prepare(Context &context) {
  Session &session = Session::get();
  struct {
    u32 checks, arena_count;
    char *arenas;
    Segment *segments;
    int reserved_shared;
  } head = {checks(), context.ring_count};
  static_assert(offsetof(Checker, reserved_shared) == offsetof(decltype(head), reserved_shared));
  // Code for an older architecture runs on this one too, so the hooks cannot know it when they are compiled.
  REAL(cudaDeviceGetAttribute)(&head.reserved_shared, cudaDevAttrReservedSharedMemoryPerBlock,
                               context.device);
  auto take = [&](void *place, size_t bytes) {
    return session.check(REAL(cudaMalloc)((void **)place, bytes), "allocate shadow memory");
  };
  size_t segment_bytes = sizeof(Segment) * kShards * kSegmentsPerShard;
  if (!take(&head.arenas, size_t(head.arena_count) * kChunksPerArena * chunk_bytes(checks()))) return false;
  if (checks() & kRace && (!take(&head.segments, segment_bytes) ||
                           REAL(cudaMemsetAsync)(head.segments, 0, segment_bytes, context.stream)))
    return false;
  REAL(cudaMemsetAsync)(checker_of(context), 0, sizeof(Checker), context.stream);
  return session.check(copy_now(context, checker_of(context), &head, sizeof head), "set up the checks");
}

size_t Checking::padding_for(size_t bytes, AllocationKind kind) const {
  bool can_grow = kind == kDevice || kind == kManaged || kind == kPinned || kind == kStreamOrdered;
  return is_on() && can_grow && bytes && bytes + kPadding > bytes ? kPadding : 0;
}

u64 Checking::note(std::string_view symbol) {
  Session::get().collector.tell_with_caller(kNote, {++notes_}, symbol);
  return kHostNote | notes_;
}

void Checking::apply(Context &context, Change::Action action, const Object &object,
                     const cudaStream_t *stream) {
  if (!context.tracker) return context.untold.push_back({action, object});
  OnDevice on_device(context);
  Change change = {action, object};
  void *arguments[] = {&change};
  bool is_spread = action == Change::kInitialise && !object.is_initialised;
  dim3 grid(is_spread ? std::min<u64>(object.size / 1024 + 1, 1024) : 1), block(is_spread ? 256 : 1);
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
  // Its last owner was freed in a way that the shim did not see.
  for (Allocation *stale; (stale = near((const char *)start + bytes - 1)) || (stale = near(start));)
    remove(stale->object.start);
  // The host can write the other kinds at any time.
  bool is_fresh = checks() & kInit && (kind == kDevice || kind == kPitched || kind == kStreamOrdered);
  Allocation allocation = {
      {Object::kLive, !is_fresh, u64(start), bytes, 0, padding_for(bytes, kind), note(symbol), 0},
      kind,
      &context};
  if (size_t stride = cell_bytes(checks()); checks() & kRace || is_fresh) {
    u64 first_word = u64(start) / 16 * 4, cells = ((u64(start) + bytes + 15) / 16 * 4 - first_word) * stride;
    auto allocate = [&] { return REAL(cudaMalloc)(&allocation.shadow, cells); };
    cudaError_t status = allocate();
    if (status && shrink_quarantine(0)) status = allocate();
    if (Session::get().check(status, "allocate shadow memory, so an allocation is not checked for races or "
                                     "initialisation; use a smaller input or fewer --checks")) {
      REAL(cudaMemsetAsync)(allocation.shadow, 0, cells, context.stream);
      allocation.object.shadow = u64(allocation.shadow) - first_word * stride;
      if (is_fresh)
        REAL(cudaMemsetAsync)((void *)start, kPoison, bytes + allocation.object.padding,
                              kind == kStreamOrdered ? stream : context.stream);
      REAL(cudaStreamSynchronize)(context.stream);
    }
  }
  apply(context, Change::kAdd, allocation.object);
  allocations_[u64(start)] = allocation;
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
  if (Unnoticed unnoticed; allocation.shadow) REAL(cudaFree)(allocation.shadow);
}

void Checking::report(Verdict verdict, const void *address, size_t bytes, const Allocation *allocation) {
  Object object = allocation ? allocation->object : Object{};
  if (!(checks() & kBounds)) return;
  Session::get().collector.tell_with_caller(
      kHostFinding, {verdict, u64(address), bytes, object.start, object.size, object.made, object.freed});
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
  bool is_of_its_kind = allocation->kind != kSymbol && allocation->kind != kRegistered &&
                        (allocation->kind == kPinned) == is_host;
  if (object.start != u64(start) || object.state != Object::kLive || !is_of_its_kind)
    return report(kInvalidFree, start, 0, allocation), refuse();
  object.state = Object::kFreed, object.freed = note();
  apply(*allocation->context, Change::kMarkFreed, object, stream);
  quarantine_.emplace_back(object.start,
                           [=] { return is_host ? REAL(cudaFreeHost)(start) : REAL(cudaFree)(start); });
  quarantined_bytes_ += object.size;
  // The newest stays whatever its size. Letting go waits for the device, so it is done in batches.
  if (quarantined_bytes_ - object.size > kQuarantineBytes || quarantine_.size() > kQuarantineCount)
    shrink_quarantine(std::max<size_t>(object.size, std::min(quarantined_bytes_, kQuarantineBytes) / 2));
  return cudaSuccess;
}

bool Checking::shrink_quarantine(size_t most_bytes) {
  bool has_freed = false;
  for (; quarantined_bytes_ > most_bytes; quarantine_.pop_front(), has_freed = true) {
    auto &[start, release] = quarantine_.front();
    OnDevice on_device(*allocations_[start].context);
    REAL(cudaDeviceSynchronize)();
    quarantined_bytes_ -= allocations_[start].object.size;
    remove(start);
    release();
  }
  return has_freed;
}

void Checking::unregister(void *start) {
  if (Allocation *allocation = near(start); allocation && allocation->kind == kRegistered)
    remove(allocation->object.start);
}

bool Checking::may_copy(const void *start, size_t bytes) {
  const Allocation *allocation = bytes ? near(start) : nullptr;
  if (!allocation || allocation->kind == kRegistered) return true;
  const Object &object = allocation->object;
  if (object.state == Object::kLive && bytes <= object.size &&
      u64(start) - object.start <= object.size - bytes)
    return true;
  return report(object.state == Object::kLive ? kOutOfBounds : kUseAfterFree, start, bytes, allocation),
         false;
}

void Checking::written(const void *start, size_t bytes, const void *source) {
  Allocation *to = bytes ? near(start) : nullptr, *from = near(source);
  // What is copied from memory that is not all written carries its poison along, which then decides.
  if (!to || to->object.is_initialised || !to->shadow || (from && !from->object.is_initialised)) return;
  Object range = to->object;
  range.start = u64(start), range.size = bytes;
  to->object.is_initialised = range.is_initialised = bytes == to->object.size;
  apply(*to->context, Change::kInitialise, range);
}

void Checking::change_part(const void *start, size_t bytes, bool is_freed) {
  Allocation *pool = near(start);
  if (!pool) return;
  Object part = {Object::kLive, pool->object.is_initialised, u64(start), bytes};
  (is_freed ? part.freed : part.made) = note();
  // Kernels that were launched before may still use the part.
  if (OnDevice on_device(*pool->context); is_freed) REAL(cudaDeviceSynchronize)();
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
  for (u64 index = 0; index < kMaxFindings; index++)
    if (findings[index].key)
      session.collector.tell(kFindingCount, {context.id, index, findings[index].count});
  if (shortages & kOfObjects)
    session.collector.tell(kGap, {}, "some allocations are not checked, since too many were live at once");
  if (shortages & kOfFindings)
    session.collector.tell(kGap, {}, "some findings are lost, since there were too many different ones");
  if (shortages & kOfBlockState)
    session.collector.tell(
        kGap, {}, "some blocks had no room for their shadow memory, and are checked for bounds alone");
}

void Checking::forget(const Context &context) {
  auto is_its = [&](const auto &entry) { return allocations_[entry.first].context == &context; };
  for (const auto &entry : quarantine_)
    quarantined_bytes_ -= is_its(entry) ? allocations_[entry.first].object.size : 0;
  quarantine_.erase(std::remove_if(quarantine_.begin(), quarantine_.end(), is_its), quarantine_.end());
  for (auto entry = allocations_.begin(); entry != allocations_.end();)
    entry = is_its(*entry) ? allocations_.erase(entry) : std::next(entry);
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
