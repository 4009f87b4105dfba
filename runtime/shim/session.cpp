// Sets up recording on each device that the program uses.
//
// A device is attached when the program first allocates or launches on it: it gets a recorder and rings, and each
// instrumented module is pointed at that recorder. Kernels know themselves only by their grid numbers, so where
// --launch or a debugger names a launch, a marking kernel runs just before or after it and notes its own number.
// Launches that bypass the runtime's functions are not counted.
#include "session.h"
#include "../../abi/symbols.h"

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
// A record holds its block in 32 bits.
constexpr u64 kMostRecordedBlocks = 1ull << 32;

void *find_in_runtime(const char *name) {
  if (void *function = dlsym(RTLD_NEXT, name)) return function;
  // A library that was opened with RTLD_LOCAL keeps its runtime out of the global scope.
  std::string library = "libcudart.so." + std::to_string(CUDART_VERSION / 1000);
  if (void *runtime = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD))
    if (void *function = dlsym(runtime, name)) return function;
  fprintf(stderr, "cudainstr: %s lacks %s; run with the toolkit that built the program\n", library.c_str(),
          name);
  _exit(kOwnFailure);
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
         (Session::get().collector.settings.mode == message::kProfile
              ? "), so its counters are lost; `cudainstr check` finds the cause"
              : "), so its last kernel was cut short");
}

Session &Session::get() {
  static Session *session = new Session;
  return *session;
}

static void register_kernel(void **handle, char *stub, const char *symbol) {
  constexpr int kNoThreadLimit = -1;
  REAL(__cudaRegisterFunction)(handle, stub, (char *)symbol, symbol, kNoThreadLimit, 0, 0, 0, 0, 0);
}

DeviceCode *Session::choose_code(const void *wrapper) {
  auto *code = new DeviceCode;
  code->wrapper = wrapper;
  for (const message::FoundUnit &unit : unit_finder_.units_in(wrapper)) {
    code->units.push_back(unit.id);
    code->can_track = unit.can_track;
  }
  if (!code->units.empty()) return code;
  code->substitute = substitute_for_fatbin((const void *)fatbin_in(wrapper));
  const Substitute &substitute = code->substitute;
  if (!substitute.start) return code;
  code->substitutes_wrapper = {((const FatbinWrapper *)wrapper)->magic, 1, substitute.start, substitute.path.c_str()};
  code->wrapper = &code->substitutes_wrapper;
  code->units.push_back(substitute.facts.unit);
  code->can_track = substitute.facts.can_track;
  return code;
}

void Session::add_module(void **handle, DeviceCode *code) {
  modules[handle] = code;
  if (code->units.empty()) return;
  // The program's host code does not know of what the hooks add, so the runtime has to be told.
  REAL(__cudaRegisterVar)(handle, (char *)&code->shadow, (char *)kModuleVariable, kModuleVariable, 0,
                          sizeof(Module), 0, 0);
  register_kernel(handle, &code->mark_grid_stub, kMarkingKernel);
  if (code->can_track) register_kernel(handle, &code->track_stub, kTrackingKernel);
}

// The DeviceCode stays allocated, so that its address never stands for another module.
void Session::remove_module(void **handle) {
  unit_finder_.forget();
  auto removed = modules.extract(handle);
  if (!removed) return;
  for (auto &[device, context] : contexts_) {
    if (context.tracker != &removed.mapped()->track_stub) continue;
    context.tracker = nullptr;
    for (auto [other, code] : modules)
      if (code->can_track && context.has_attached(code)) context.tracker = &code->track_stub;
  }
}

bool Session::check(cudaError_t status, const char *doing) {
  if (status) collector.tell_gap(std::string("cannot ") + doing + ": " + REAL(cudaGetErrorString)(status));
  return status == cudaSuccess;
}

Context &Session::attach() {
  auto [entry, is_new] = contexts_.try_emplace(current_device());
  Context &context = entry->second;
  if (is_new) open(context);
  for (const std::string &problem : std::exchange(unit_finder_.problems, {}))
    collector.tell_gap("cannot look for instrumented code: " + problem);
  for (auto [handle, code] : modules)
    if (context.recorder && !code->units.empty() && !context.has_attached(code))
      attach_module(context, *code);
  return context;
}

void Session::open(Context &context) {
  Unnoticed unnoticed;
  context.id = next_context_++;
  context.device = current_device();
  int processors = 0;
  if (!check(REAL(cudaDeviceGetAttribute)(&processors, cudaDevAttrMultiProcessorCount, current_device()),
             "use the GPU") ||
      !check(REAL(cudaStreamCreateWithFlags)(&context.stream, cudaStreamNonBlocking), "use the GPU"))
    return;
  // Exit handlers run last to first, so this one runs while the runtime, which is up by now, still works.
  if (context.id == 0) atexit([] { Session::get().finish(); });

  context.ring_count = std::min<u32>(processors, kMaxRings);
  char *rings_on_device = share_rings(context);
  if (!rings_on_device) return;
  Recorder *on_device = nullptr;
  size_t bytes = checking.is_on() ? sizeof(CheckingRecorder) : sizeof(Recorder);
  if (!check(REAL(cudaMalloc)((void **)&on_device, bytes), "allocate the recorder")) return;

  auto recorder = std::make_unique<Recorder>();
  describe(*recorder, context, rings_on_device);
  context.settings.assign((const char *)recorder.get(), offsetof(Recorder, first_grid));
  if (!check(copy_now(context, on_device, recorder.get(), sizeof(Recorder)), "set up the recorder")) return;
  context.recorder = on_device;
  if (checking.is_on() && !checking.prepare(context)) context.recorder = nullptr;
}

char *Session::share_rings(Context &context) {
  int memory = -1;
  collector.ask(message::Open{.context = context.id, .rings = context.ring_count}, {}, &memory);
  size_t bytes = kRingsOffset + size_t(context.ring_count) * collector.settings.ring_slots * sizeof(Slot);
  // The descriptor stays open: it is how the CPU device finds the memory.
  void *shared = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (shared == MAP_FAILED) {
    collector.tell_gap("cannot map the trace buffer; try a smaller --ring-size");
    return nullptr;
  }
  context.control = (Control *)shared;
  context.shared_bytes = bytes;
  collector.stop_on_hangup(context.control);

  char *mapped = nullptr;
  if (!check(REAL(cudaHostRegister)(shared, bytes, cudaHostRegisterMapped), "pin the trace buffer"))
    return nullptr;
  if (!check(REAL(cudaHostGetDevicePointer)((void **)&mapped, shared, 0), "map the trace buffer"))
    return nullptr;
  return mapped;
}

// Fills in the host's copy of a new recorder.
void Session::describe(Recorder &recorder, Context &context, char *rings_on_device) {
  const message::Welcome &settings = collector.settings;
  recorder.rings = (Slot *)(rings_on_device + kRingsOffset);
  recorder.control = (Control *)rings_on_device;
  recorder.last_ring = context.ring_count - 1;
  recorder.ring_slots = settings.ring_slots;
  for (Cursor &cursor : recorder.cursors) cursor.limit = settings.ring_slots;
  recorder.spaces = settings.spaces;
  recorder.first_block = settings.first_block;
  recorder.last_block = settings.last_block;
  recorder.stop_counts.is_debugged = settings.is_debugged;

  bool selects_all_launches = settings.first_launch == 0 && settings.last_launch == ULLONG_MAX;
  bool selects_all_blocks = settings.first_block == 0 && settings.last_block == UINT_MAX;
  recorder.selects_all = selects_all_launches && selects_all_blocks;
  context.window_opened = launches_ >= settings.first_launch;
  recorder.first_grid = context.window_opened ? 0 : LLONG_MAX;
  recorder.last_grid = LLONG_MAX;
  // Grids that the device launches have negative numbers, and no launch number to select them by.
  if (selects_all_launches) recorder.first_grid = LLONG_MIN;

  if (settings.mode == message::kProfile) context.counters = allocate_counters(context);
  recorder.counters = context.counters;
}

void Session::attach_module(Context &context, const DeviceCode &code) {
  Unnoticed unnoticed;
  context.attached.push_back(&code);
  if (u64 start = u64(code.substitute.start))
    collector.tell(message::Image{.bias = start, .start = start, .end = start + code.substitute.bytes}, code.substitute.path);
  Message answer = collector.ask(message::Module{.address = fatbin_in(code.wrapper)}, bytes_of(code.units));
  auto selection = answer.as<message::Selection>();
  if (!selection || selection->is_left_out) return;
  std::vector<u64> selected = list_in<u64>(answer.text);
  Module module = {.recorder = context.recorder,
                   .kernels = nullptr,
                   .kernel_count = u32(selected.size()),
                   .missed_grids = 0};
  if (selection->is_filtered) {
    // A null list would select every kernel, so even an empty one needs an address.
    selected.push_back(0);
    size_t bytes = selected.size() * sizeof(u64);
    u64 *list = nullptr;
    if (!check(REAL(cudaMalloc)((void **)&list, bytes), "allocate the kernel filter")) return;
    if (!check(copy_now(context, list, selected.data(), bytes), "set the kernel filter")) return;
    module.kernels = list;
  }
  Module before = {};
  void *variable = nullptr;
  if (!check(REAL(cudaGetSymbolAddress)(&variable, &code.shadow), "load the instrumented code")) return;
  check(copy_now(context, &before, variable, sizeof before), "read the hooks' state");
  check(copy_now(context, variable, &module, sizeof module), "switch the hooks on");
  if (checking.is_on() && code.can_track) track_variables(context, code);
  if (before.missed_grids)
    collector.tell_gap(std::to_string(before.missed_grids) +
                       " launches ran before cudainstr saw any CUDA call");
}

void Session::track_variables(Context &context, const DeviceCode &code) {
  context.tracker = &code.track_stub;
  checking.catch_up(context);
  for (auto [shadow, symbol, size, managed_in] : code.variables) {
    void *address = nullptr;
    if (managed_in) {
      REAL(__cudaInitModule)(managed_in);
      address = *(void **)shadow;
    } else {
      REAL(cudaGetSymbolAddress)(&address, shadow);
    }
    checking.add(context, address, size, message::kSymbol, nullptr, symbol);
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
  if (!context.window_opened && launches_ >= collector.settings.first_launch) {
    context.window_opened = true;
    mark_grid(context, &context.recorder->first_grid);
  }
  if (!context.window_closed && launches_ > collector.settings.last_launch) {
    context.window_closed = true;
    mark_grid(context, &context.recorder->last_grid);
  }
}

void Session::after_launch(const Context &context, const LaunchShape &shape, u64 stream, Replay replay) {
  launches_++;
  auto kernel = kernels.find(shape.kernel);
  bool is_known = kernel != kernels.end();
  bool is_instrumented = is_known && !kernel->second.code->units.empty();
  // A profile's size must not grow with the launches. The device counts them, and a foreign kernel is named once.
  if (collector.settings.mode == message::kProfile) {
    if (is_instrumented) return;
    bool is_new = foreign_kernels_told_.insert(shape.kernel).second;
    if (!is_new) return;
  }
  message::Launch launch = {.context = context.id,
                            .device = u32(current_device()),
                            .grid = dimensions_of(shape.grid),
                            .block = dimensions_of(shape.block),
                            .shared_bytes = shape.shared_bytes,
                            .stream = stream,
                            .first_key = replay.first_key,
                            .key_count = replay.grid_count,
                            .is_instrumented = is_instrumented};
  collector.tell_with_caller(launch, is_known ? kernel->second.symbol.c_str() : "<loaded at run time>");
  if (u64(shape.grid.x) * shape.grid.y * shape.grid.z > kMostRecordedBlocks)
    collector.tell_gap("a grid has more than 2^32 blocks, and only the first 2^32 are recorded");
}

// Waits until the collector has freed a ring's slots up to `head`. False if it keeps finding nothing there.
static bool wait_until_drained(volatile Control &control, u32 ring, u32 head) {
  constexpr u32 kPatienceSeconds = 3, kPauseMicroseconds = 100;
  volatile RingTail &tail = control.tails[ring];
  u32 idle_before = tail.idle_seconds;
  while (tail.slots_freed != head && !control.stopped) {
    if (tail.idle_seconds - idle_before >= kPatienceSeconds) return false;
    usleep(kPauseMicroseconds);
  }
  return true;
}

// Whether the recorder is as it was set up, and the collector comes to the end of every ring.
static bool is_intact(const Context &context) {
  Unnoticed unnoticed;
  auto recorder = std::make_unique<Recorder>();
  if (!context.recorder || copy_now(context, recorder.get(), context.recorder, sizeof(Recorder))) return true;
  volatile Control *control = context.control;
  for (u32 ring = 0; ring < context.ring_count; ring++)
    if (!wait_until_drained(*control, ring, recorder->cursors[ring].head)) return false;
  return control->stopped || !memcmp(recorder.get(), context.settings.data(), context.settings.size());
}

void Session::collect(const Context &context) {
  collect_counters(context);
  checking.collect(context);
  if (!collector.settings.is_debugged && !is_intact(context))
    collector.tell_gap("records are lost, because a stray store by the program hit the trace buffer");
}

Context Session::detach_for_reset() {
  int device = current_device();
  auto entry = contexts_.extract(device);
  if (!entry) return {};
  if (cudaError_t status = REAL(cudaDeviceSynchronize)())
    collector.tell_gap(describe_fault(status));
  else
    collect(entry.mapped());
  checking.forget(entry.mapped());
  collector.forget(entry.mapped().control);
  collector.tell(message::Close{.context = entry.mapped().id, .device = u32(device)});
  return entry.mapped();
}

// Waits on another thread, which can be left behind. Empty if the device is still busy after kWaitAtExit.
static std::optional<cudaError_t> wait_at_exit(int device) {
  std::packaged_task<cudaError_t()> synchronize([device] {
    cudaError_t status = REAL(cudaSetDevice)(device);
    return status ? status : REAL(cudaDeviceSynchronize)();
  });
  std::future<cudaError_t> status = synchronize.get_future();
  std::thread(std::move(synchronize)).detach();
  if (status.wait_for(kWaitAtExit) != std::future_status::ready) return {};
  return status.get();
}

void Session::finish() {
  std::lock_guard lock(mutex);
  if (!collector.is_listening()) return;
  for (auto &[device, context] : contexts_) {
    if (!context.recorder) continue;
    std::optional<cudaError_t> status = wait_at_exit(device);
    if (!status)
      collector.tell_gap("the program exited while a kernel was still running; synchronise before exiting");
    else if (*status != cudaSuccess && *status != cudaErrorCudartUnloading)
      collector.tell_gap(describe_fault(*status));
    else if (REAL(cudaSetDevice)(device) == cudaSuccess)
      collect(context);
  }
  collector.tell(message::Goodbye{});
}

} // namespace cudainstr
