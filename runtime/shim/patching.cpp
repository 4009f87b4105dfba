#include "patching.h"
#include "../../abi/patches.h"
#include "../../abi/symbols.h"
#include "interpose.h"
#include "sanitizer.h"
#include "twins.h"

#include <dlfcn.h>
#include <set>

namespace cudainstr {

namespace {

struct PatchedModule {
  CUcontext context;
  std::string failure;
  std::string cubin;
  // What each kernel's callbacks are given, by its symbol. It is null if the kernel cannot be described.
  std::unordered_map<std::string, void *> tables;
};

struct Patching {
  // Never destroyed, like the session.
  static Patching &get() {
    static auto *patching = new Patching;
    return *patching;
  }

  std::string text_of(sanitizer::Result result) const {
    const char *text = "an unknown error";
    library.GetResultString(result, &text);
    return text;
  }

  sanitizer::Library library = {};
  std::atomic<bool> is_on = false;
  std::string failure; // of the library as a whole

  std::recursive_mutex mutex; // for the rest
  std::set<CUcontext> contexts_with_patches;
  std::unordered_map<CUmodule, PatchedModule> modules;
  std::unordered_map<std::string, std::string>
      failures_of_kernels; // by symbol; empty for one that has callbacks
};

thread_local Context *recorded_context = nullptr;

sanitizer::Result patch_module(Patching &patching, const sanitizer::ModuleDetails &loaded) {
  const sanitizer::Library &library = patching.library;
  if (!patching.contexts_with_patches.count(loaded.context)) {
    if (sanitizer::Result result = library.AddPatchesFromFile(getenv(kPatchesVariable), loaded.context))
      return result;
    patching.contexts_with_patches.insert(loaded.context);
  }
  std::string prefix = std::string("cudainstr_") + getenv(kPatchModeVariable);
  const std::pair<int, const char *> callbacks[] = {{sanitizer::kBlockEntry, "_entry"},
                                                    {sanitizer::kGlobalAccess, "_access"},
                                                    {sanitizer::kAsynchronousCopy, "_copy"}};
  for (auto [kind, name] : callbacks)
    if (sanitizer::Result result = library.PatchInstructions(kind, loaded.module, (prefix + name).c_str()))
      return result;
  return library.PatchModule(loaded.module);
}

void add_patched_module(Patching &patching, const sanitizer::ModuleDetails &loaded) {
  std::string_view cubin(loaded.cubin, loaded.cubin ? loaded.cubin_bytes : 0);
  bool will_have_twin = hints_of_loading;
  if (will_have_twin || cubin.find(kModuleVariable) != cubin.npos) return;
  PatchedModule module = {loaded.context, "", std::string(cubin), {}};
  if (sanitizer::Result result = patch_module(patching, loaded)) module.failure = patching.text_of(result);
  patching.modules.insert_or_assign(loaded.module, std::move(module));
}

// Returns why that fails, if it does.
std::string make_table(Patching &patching, const PatchedModule &module,
                       const sanitizer::LaunchDetails &launch, void *&table) {
  if (!module.failure.empty()) return module.failure;
  Message answer = Session::get().collector.ask(message::Describe{}, launch.symbol + ('\n' + module.cubin));
  if (!answer.as<message::Described>())
    return answer.text.empty() ? "the collector did not answer" : answer.text;
  PatchedKernel head;
  memcpy(&head, answer.text.data(), sizeof head);
  head.recorder = u64(recorded_context->recorder);
  u64 code_bytes = 0;
  const sanitizer::Library &library = patching.library;
  sanitizer::Result result =
      library.GetFunctionPcAndSize(launch.module, launch.symbol, &head.start, &code_bytes);
  memcpy(answer.text.data(), &head, sizeof head);
  void *memory = nullptr;
  if (!result) result = library.Alloc(launch.context, &memory, answer.text.size());
  if (!result)
    result = library.MemcpyHostToDeviceAsync(memory, answer.text.data(), answer.text.size(), launch.stream);
  // The copy's source is about to go, and the next launch may be in another stream.
  if (!result) result = library.StreamSynchronize(launch.stream);
  if (result) return patching.text_of(result);
  table = memory;
  return "";
}

void prepare_launch(Patching &patching, const sanitizer::LaunchDetails &launch) {
  auto known = patching.modules.find(launch.module);
  if (known == patching.modules.end()) return;
  PatchedModule &module = known->second;
  void *table = nullptr;
  if (recorded_context && recorded_context->recorder) {
    auto [entry, is_new] = module.tables.try_emplace(launch.symbol);
    if (is_new)
      patching.failures_of_kernels[launch.symbol] = make_table(patching, module, launch, entry->second);
    table = entry->second;
  }
  if (sanitizer::Result result = patching.library.SetCallbackData(launch.function, table))
    patching.failures_of_kernels[launch.symbol] = patching.text_of(result);
}

void forget_patches_of(Patching &patching, CUcontext context) {
  patching.contexts_with_patches.erase(context);
  for (auto entry = patching.modules.begin(); entry != patching.modules.end();)
    entry = entry->second.context == context ? patching.modules.erase(entry) : std::next(entry);
}

void on_sanitizer_event(void *, int domain, u32 event, const void *details) {
  using namespace sanitizer;
  Patching &patching = Patching::get();
  std::lock_guard lock(patching.mutex);
  if (domain == kLaunches) {
    prepare_launch(patching, *(const LaunchDetails *)details);
  } else if (domain == kGraphs) {
    auto *node = (const NodeDetails *)details;
    if (node->type == CU_GRAPH_NODE_TYPE_KERNEL) prepare_launch(patching, node->launch);
  } else if (event == kModuleLoaded) {
    add_patched_module(patching, *(const ModuleDetails *)details);
  } else if (event == kModuleUnloads) {
    patching.modules.erase(((const ModuleDetails *)details)->module);
  } else if (event == kContextEnds) {
    forget_patches_of(patching, ((const ContextDetails *)details)->context);
  }
}

// Returns why that fails, if it does.
std::string subscribe_to(Patching &patching, const char *path) {
  using namespace sanitizer;
  void *file = dlopen(path, RTLD_NOW);
  if (!file) return dlerror();
  Library &library = patching.library;
#define FIND(name)                                                                                           \
  if (!(library.name = (decltype(library.name))dlsym(file, "sanitizer" #name)))                              \
    return path + std::string(" is too old to have sanitizer" #name);
  FIND(Subscribe)
  FIND(EnableCallback)
  FIND(GetResultString)
  FIND(AddPatchesFromFile)
  FIND(PatchInstructions)
  FIND(PatchModule)
  FIND(GetFunctionPcAndSize)
  FIND(SetCallbackData)
  FIND(Alloc)
  FIND(StreamSynchronize)
  FIND(MemcpyHostToDeviceAsync)
#undef FIND
  void *subscriber = nullptr;
  if (Result result = library.Subscribe(&subscriber, on_sanitizer_event, nullptr))
    return "Compute Sanitizer's library refused, as it does when another tool has it: " +
           patching.text_of(result);
  const std::pair<int, u32> events[] = {{kResources, kModuleLoaded},
                                        {kResources, kModuleUnloads},
                                        {kResources, kContextEnds},
                                        {kLaunches, kLaunchBegins},
                                        {kGraphs, kNodeBegins}};
  for (auto [domain, event] : events)
    if (Result result = library.EnableCallback(true, subscriber, domain, event))
      return patching.text_of(result);
  return "";
}

// The library may itself initialise the driver.
void start_patching() {
  static std::atomic_flag has_started = ATOMIC_FLAG_INIT;
  const char *path = getenv(kSanitizerVariable);
  if (!path || !getenv(kPatchesVariable) || !getenv(kPatchModeVariable) || has_started.test_and_set()) return;
  Patching &patching = Patching::get();
  patching.failure = subscribe_to(patching, path);
  patching.is_on = patching.failure.empty();
}

} // namespace

bool is_patching() { return Patching::get().is_on; }

RecordedLaunches::RecordedLaunches(Context &context) { recorded_context = &context; }
RecordedLaunches::~RecordedLaunches() { recorded_context = nullptr; }

std::optional<std::string> why_not_patched(const std::string &symbol) {
  Patching &patching = Patching::get();
  if (!patching.failure.empty()) return patching.failure;
  std::lock_guard lock(patching.mutex);
  auto known = patching.failures_of_kernels.find(symbol);
  if (known == patching.failures_of_kernels.end()) return {};
  return known->second;
}

} // namespace cudainstr

INTERPOSE_PROBE(cuInit, (unsigned flags), (cudainstr::start_patching(), real(flags)))
