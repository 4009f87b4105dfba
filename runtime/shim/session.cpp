// Sets up recording on each device that the program uses.
#include "session.h"
#include "fatbin.h"

#include <chrono>
#include <climits>
#include <cstdio>
#include <cstring>
#include <future>
#include <memory>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>
#include <utility>

namespace cudainstr {

// A program may exit while its kernels run. They are slower when traced, so they get this long to end.
constexpr std::chrono::seconds kWaitAtExit(10);

void *find_in_runtime(const char *name) {
  if (void *function = dlsym(RTLD_NEXT, name)) return function;
  // A library that was opened with RTLD_LOCAL keeps its runtime out of the global scope.
  std::string library = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);
  if (void *runtime = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD))
    if (void *function = dlsym(runtime, name)) return function;
  fprintf(stderr, "cudainstr: %s lacks %s; run with the toolkit that built the program\n", library.c_str(),
          name);
  _exit(125);
}

int current_device() {
  int device = 0;
  REAL(cudaGetDevice)(&device);
  return device;
}

cudaError_t copy_now(const Context &context, void *to, const void *from, size_t bytes) {
  cudaError_t status = REAL(cudaMemcpyAsync)(to, from, bytes, cudaMemcpyDefault, context.stream);
  return status ? status : REAL(cudaStreamSynchronize)(context.stream);
}

static std::string describe_fault(cudaError_t status) {
  return std::string("the GPU stopped with a fault (") + REAL(cudaGetErrorString)(status) +
         (Session::get().collector.settings.mode == kProfile
              ? "), so its counters are lost; `cudainstr check` finds the cause"
              : "), so its last kernel was cut short");
}

Session &Session::get() {
  static Session *session = new Session;
  return *session;
}

void Session::add_module(void **handle, const void *wrapper) {
  auto *code = modules[handle] = new DeviceCode{wrapper, units_in(wrapper)};
  if (code->units.empty()) return;
  static char variable[] = "__cudainstr_module", kernel[] = "__cudainstr_mark_grid";
  REAL(__cudaRegisterVar)(handle, (char *)&code->shadow, variable, variable, 0, sizeof(Module), 0, 0);
  REAL(__cudaRegisterFunction)(handle, &code->mark_grid_stub, kernel, kernel, -1, 0, 0, 0, 0, 0);
  static char track[] = "__cudainstr_track";
  code->can_track = mentions(wrapper, track);
  if (code->can_track)
    REAL(__cudaRegisterFunction)(handle, &code->track_stub, track, track, -1, 0, 0, 0, 0, 0);
}

// The DeviceCode stays allocated, so that its address never stands for another module.
void Session::remove_module(void **handle) {
  auto removed = modules.extract(handle);
  for (auto &[device, context] : contexts_) {
    if (!removed || context.tracker != &removed.mapped()->track_stub) continue;
    context.tracker = nullptr;
    for (auto [other, code] : modules)
      if (code->can_track && std::count(context.attached.begin(), context.attached.end(), code))
        context.tracker = &code->track_stub;
  }
}

bool Session::check(cudaError_t status, const char *doing) {
  if (status)
    collector.tell(kGap, {}, std::string("cannot ") + doing + ": " + REAL(cudaGetErrorString)(status));
  return status == cudaSuccess;
}

Context &Session::attach() {
  auto [entry, is_new] = contexts_.try_emplace(current_device());
  Context &context = entry->second;
  if (is_new) open(context);
  for (auto [handle, code] : modules)
    if (context.recorder && !code->units.empty() &&
        !std::count(context.attached.begin(), context.attached.end(), code))
      attach_module(context, *code);
  return context;
}

void Session::open(Context &context) {
  Unnoticed unnoticed;
  context.id = next_context_++, context.device = current_device();
  int processors = 0;
  if (!check(REAL(cudaDeviceGetAttribute)(&processors, cudaDevAttrMultiProcessorCount, current_device()),
             "use the GPU") ||
      !check(REAL(cudaStreamCreateWithFlags)(&context.stream, cudaStreamNonBlocking), "use the GPU"))
    return;
  // Exit handlers run last to first, so this one runs while the runtime, which is up by now, still works.
  if (context.id == 0) atexit([] { Session::get().finish(); });

  const Collector::Settings &settings = collector.settings;
  u32 rings = context.ring_count = std::min<u32>(processors, kMaxRings);
  int memory = -1;
  collector.ask(kOpen, {context.id, rings}, {}, &memory);
  size_t bytes = kRingsOffset + rings * settings.ring_slots * sizeof(Slot);
  // The descriptor stays open: it is how the CPU device finds the memory.
  void *shared = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (shared == MAP_FAILED)
    return collector.tell(kGap, {}, "cannot map the trace buffer; try a smaller --ring-size");
  context.control = (Control *)shared;
  context.shared_bytes = bytes;
  collector.stop_on_hangup(context.control);

  char *mapped = nullptr;
  Recorder *on_device = nullptr;
  if (!check(REAL(cudaHostRegister)(shared, bytes, cudaHostRegisterMapped), "pin the trace buffer") ||
      !check(REAL(cudaHostGetDevicePointer)((void **)&mapped, shared, 0), "map the trace buffer") ||
      !check(REAL(cudaMalloc)((void **)&on_device,
                              checking.is_on() ? sizeof(CheckingRecorder) : sizeof(Recorder)),
             "allocate the recorder"))
    return;
  auto recorder = std::make_unique<Recorder>();
  recorder->rings = (Slot *)(mapped + kRingsOffset);
  recorder->control = (Control *)mapped;
  recorder->last_ring = rings - 1;
  recorder->ring_slots = settings.ring_slots;
  recorder->spaces = settings.spaces;
  recorder->first_block = settings.first_block;
  recorder->last_block = settings.last_block;
  recorder->stop_counts.is_debugged = settings.is_debugged;
  context.window_opened = launches_ >= settings.first_launch;
  // Grids that the device launches have negative numbers, and no launch number to select them by.
  bool selects_all = settings.first_launch == 0 && settings.last_launch == ~0ull;
  recorder->first_grid = selects_all ? LLONG_MIN : context.window_opened ? 0 : LLONG_MAX;
  recorder->last_grid = LLONG_MAX;
  recorder->selects_all = selects_all && settings.first_block == 0 && settings.last_block == UINT_MAX;
  if (settings.mode == kProfile) recorder->counters = context.counters = allocate_counters(context);
  for (Cursor &cursor : recorder->cursors) cursor.limit = settings.ring_slots;
  context.settings.assign((const char *)recorder.get(), offsetof(Recorder, first_grid));
  if (check(copy_now(context, on_device, recorder.get(), sizeof(Recorder)), "set up the recorder"))
    context.recorder = on_device;
  if (context.recorder && checking.is_on() && !checking.prepare(context)) context.recorder = nullptr;
}

void Session::attach_module(Context &context, const DeviceCode &code) {
  Unnoticed unnoticed;
  context.attached.push_back(&code);
  std::string_view units((const char *)code.units.data(), code.units.size() * sizeof(u64));
  std::vector<u64> reply = collector.ask(kModule, {u64(code.fatbin)}, units);
  if (reply.empty()) return;
  Module module = {context.recorder, nullptr, u32(reply.size() - 1), 0}, before = {};
  if (reply[0]) {
    u64 *list = nullptr;
    if (!check(REAL(cudaMalloc)((void **)&list, reply.size() * sizeof(u64)), "allocate the kernel filter") ||
        !check(copy_now(context, list, reply.data(), reply.size() * sizeof(u64)), "set the kernel filter"))
      return;
    module.kernels = list + 1;
  }
  void *variable = nullptr;
  if (!check(REAL(cudaGetSymbolAddress)(&variable, &code.shadow), "load the instrumented code")) return;
  check(copy_now(context, &before, variable, sizeof before), "read the hooks' state");
  check(copy_now(context, variable, &module, sizeof module), "switch the hooks on");
  if (checking.is_on() && code.can_track) track_variables(context, code);
  if (before.missed_grids)
    collector.tell(kGap, {},
                   std::to_string(before.missed_grids) + " launches ran before cudainstr saw any CUDA call");
}

void Session::track_variables(Context &context, const DeviceCode &code) {
  context.tracker = &code.track_stub;
  checking.catch_up(context);
  for (auto [shadow, symbol, size, managed_in] : code.variables) {
    void *address = nullptr;
    if (managed_in)
      REAL(__cudaInitModule)(managed_in), address = *(void **)shadow;
    else
      REAL(cudaGetSymbolAddress)(&address, shadow);
    checking.add(context, address, size, kSymbol, nullptr, symbol);
  }
}

void Session::mark_grid(Context &context, long long *bound) {
  Unnoticed unnoticed;
  void *arguments[] = {&bound};
  const char *stub = &context.attached.back()->mark_grid_stub;
  check(REAL(cudaLaunchKernel)(stub, dim3(1), dim3(1), arguments, 0, context.stream), "number the launches");
  REAL(cudaStreamSynchronize)(context.stream);
}

u32 Session::next_grid(Context &context) {
  long long grid = 0;
  if (context.attached.empty()) return grid;
  mark_grid(context, &context.recorder->marked_grid);
  Unnoticed unnoticed;
  copy_now(context, &grid, &context.recorder->marked_grid, sizeof grid);
  return grid;
}

bool Session::selects_any_of_next(u64 count) const {
  return launches_ + count > collector.settings.first_launch && launches_ <= collector.settings.last_launch;
}

std::vector<Stop *> Session::stops_in_next(const Context &context, u64 count) const {
  std::vector<Stop *> found;
  if (collector.settings.is_debugged && context.recorder)
    for (Stop &stop : context.control->stops.slots)
      if (stop.number && stop.launch >= launches_ && stop.launch - launches_ < count) found.push_back(&stop);
  return found;
}

void Session::before_launch(Context &context) {
  if (context.attached.empty()) return;
  if (launches_ >= collector.settings.first_launch && !std::exchange(context.window_opened, true))
    mark_grid(context, &context.recorder->first_grid);
  if (launches_ > collector.settings.last_launch && !std::exchange(context.window_closed, true))
    mark_grid(context, &context.recorder->last_grid);
}

void Session::after_launch(const Context &context, const void *stub, dim3 grid, dim3 block, size_t shared,
                           u64 stream, Replay replay) {
  launches_++;
  auto kernel = kernels.find(stub);
  bool known = kernel != kernels.end(), instrumented = known && !kernel->second.code->units.empty();
  // A profile's size must not grow with the launches, which the device counts.
  if (collector.settings.mode == kProfile && (instrumented || !foreign_kernels_told_.insert(stub).second))
    return;
  collector.tell_with_caller(kLaunch,
                             {context.id, u64(current_device()), instrumented, grid.x, grid.y, grid.z,
                              block.x, block.y, block.z, shared, stream, replay.first_key, replay.grid_count},
                             known ? kernel->second.symbol : "<loaded at run time>");
  if (u64(grid.x) * grid.y * grid.z > 1ull << 32)
    collector.tell(kGap, {}, "a grid has more than 2^32 blocks, and only the first 2^32 are recorded");
}

// Whether the recorder is as it was set up, and the collector comes to the end of every ring.
static bool is_intact(const Context &context) {
  constexpr std::chrono::seconds kPatience(3);
  Unnoticed unnoticed;
  auto recorder = std::make_unique<Recorder>();
  if (!context.recorder || copy_now(context, recorder.get(), context.recorder, sizeof(Recorder))) return true;
  volatile Control *control = context.control;
  for (u32 ring = 0; ring < context.ring_count; ring++) {
    volatile Control::Tail &tail = control->tails[ring];
    for (u32 idle = tail.idle_seconds; tail.slots_freed != recorder->cursors[ring].head && !control->stopped;
         usleep(100))
      if (tail.idle_seconds - idle >= kPatience.count()) return false;
  }
  return control->stopped || !memcmp(recorder.get(), context.settings.data(), context.settings.size());
}

void Session::collect(const Context &context) {
  collect_counters(context), checking.collect(context);
  if (!collector.settings.is_debugged && !is_intact(context))
    collector.tell(kGap, {}, "records are lost, because a stray store by the program hit the trace buffer");
}

Context Session::detach_for_reset() {
  int device = current_device();
  auto entry = contexts_.extract(device);
  if (!entry) return {};
  if (cudaError_t status = REAL(cudaDeviceSynchronize)())
    collector.tell(kGap, {}, describe_fault(status));
  else
    collect(entry.mapped());
  checking.forget(entry.mapped());
  collector.forget(entry.mapped().control);
  collector.tell(kClose, {entry.mapped().id, u64(device)});
  return entry.mapped();
}

void Session::finish() {
  std::lock_guard lock(mutex);
  if (!collector.is_listening()) return;
  for (auto &entry : contexts_) {
    if (!entry.second.recorder) continue;
    std::packaged_task<cudaError_t()> synchronize([device = entry.first] {
      cudaError_t status = REAL(cudaSetDevice)(device);
      return status ? status : REAL(cudaDeviceSynchronize)();
    });
    std::future<cudaError_t> status = synchronize.get_future();
    std::thread(std::move(synchronize)).detach();
    if (status.wait_for(kWaitAtExit) != std::future_status::ready)
      collector.tell(kGap, {},
                     "the program exited while a kernel was still running; synchronise before exiting");
    else if (cudaError_t error = status.get(); error && error != cudaErrorCudartUnloading)
      collector.tell(kGap, {}, describe_fault(error));
    else if (!REAL(cudaSetDevice)(entry.first))
      collect(entry.second);
  }
  collector.tell(kGoodbye, {});
}

} // namespace cudainstr
