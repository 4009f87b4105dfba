#include "substitutes.h"
#include "../../abi/patches.h"
#include "../common/images.h"
#include "images.h"
#include "session.h"
#include "twins.h"

#include <elf.h>
#include <execinfo.h>

namespace cudainstr {

// Enough to get from here, through a static runtime, to the library that holds it.
constexpr int kLoaderFrames = 12;

// These hold thousands of kernels, and the user can mend none of them.
constexpr std::string_view kNvidiaLibraries[] = {"libcublas", "libcudnn",    "libcudss",    "libcufft",
                                                 "libcurand", "libcusolver", "libcusparse", "libcutensor",
                                                 "libnccl",   "libnpp",      "libnvinfer",  "libnvjpeg"};

static DeviceCode unchanged(std::string reason) { return {.reason = std::move(reason)}; }

// The name of NVIDIA's library at this address. Empty if it is in none.
static std::string nvidia_library_at(const void *address) {
  std::optional<LoadedImage> file = image_at(u64(address));
  if (!file) return "";
  std::string path = file->name;
  std::string name = path.substr(path.rfind('/') + 1);
  for (std::string_view prefix : kNvidiaLibraries)
    if (name.compare(0, prefix.size(), prefix) == 0) return name;
  return "";
}

// Such a library may unpack an image first, and is then known only as the caller.
static std::string nvidia_library_loading(const void *image) {
  std::string name = nvidia_library_at(image);
  if (!name.empty()) return name;
  void *frames[kLoaderFrames];
  int count = backtrace(frames, kLoaderFrames);
  for (int index = 0; index < count && name.empty(); index++) name = nvidia_library_at(frames[index]);
  return name;
}

// The instrumented fat binaries of each executable or library that was asked about, by its start.
static std::map<u64, std::vector<message::FoundUnit>> &units_by_file() {
  static auto *units = new std::map<u64, std::vector<message::FoundUnit>>;
  return *units;
}

void forget_files() { units_by_file().clear(); }

static DeviceCode substitute_in(const Message &answer);

// The result is not instrumented unless cudainstr built the fat binary into an executable or library. It is a leaner
// form if the run needs no more.
static DeviceCode as_built(std::string_view fatbin) {
  DeviceCode code;
  std::optional<LoadedImage> file = image_at(u64(fatbin.data()));
  if (!file || file->path().empty()) return code;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  auto [units, is_new] = units_by_file().try_emplace(file->start);
  if (is_new) {
    Message answer = ask_once(message::FindUnits::kKind, {file->path()});
    if (answer.as<message::Units>()) units->second = list_in<message::FoundUnit>(answer.text);
    if (answer.as<message::Gap>())
      session.early_gaps.push_back("cannot look for instrumented code: " + answer.text);
  }
  bool may_be_lean = false;
  for (const message::FoundUnit &unit : units->second) {
    if (file->bias + unit.fatbin != u64(fatbin.data())) continue;
    may_be_lean = unit.may_be_lean;
    code.units.push_back(unit.id);
    code.traits = unit.traits;
    code.image = fatbin;
  }
  if (!may_be_lean || code.units.size() != 1) return code;
  DeviceCode lean =
      substitute_in(ask_about(message::LoadLean::kKind, {bytes_of(code.units.data(), 1), file->path()}));
  return lean.is_instrumented() ? lean : code;
}

// `text` is that of `Unmarked`.
static DeviceCode with_unmarked_spills(const std::string &text) {
  size_t line_end = text.find('\n');
  DeviceCode code = unchanged(text.substr(0, line_end));
  std::string path = text.substr(line_end + 1);
  code.image = map_file(path.c_str());
  if (!code.image.empty()) code.substitute_path = path;
  return code;
}

static DeviceCode substitute_in(const Message &answer) {
  if (answer.as<message::Unchanged>()) return unchanged(answer.text);
  if (answer.as<message::Unmarked>()) return with_unmarked_spills(answer.text);
  auto substitute = answer.as<message::Substitute>();
  if (!substitute) return unchanged("its image is damaged, or the collector did not answer");
  size_t unit_bytes = substitute->unit_count * sizeof(u64);
  std::string path = answer.text.substr(unit_bytes);
  std::string_view file = map_file(path.c_str());
  if (file.empty()) return unchanged("its instrumented form, " + path + ", cannot be read");
  return {.units = list_in<u64>(answer.text.substr(0, unit_bytes)),
          .traits = substitute->traits,
          .image = whole_image(file.data()),
          .substitute_path = path};
}

static DeviceCode substitute_for(std::string_view image, std::string_view hints) {
  if (image.size() > kLargestPart) return unchanged("its image is damaged, or larger than 1 GiB");
  return substitute_in(ask_about(message::Load::kKind, {image, hints}));
}

CUmodule load_substitute(std::string_view image, std::string_view hints, std::string &failure) {
  DeviceCode code = substitute_for(image, hints);
  failure = code.reason;
  if (!code.is_instrumented()) return nullptr;
  CUmodule module = nullptr;
  if (CUresult status = REAL(cuModuleLoadData)(&module, code.image.data())) {
    failure = std::string("its instrumented form does not load: ") + error_text(status);
    return nullptr;
  }
  code.handle = module;
  code.context = current_context();
  Session::get().code.add(std::move(code));
  return module;
}

static DeviceCode instrumented_now_or_later(std::string_view image) {
  if (is_timing()) return unchanged("it is being timed");
  if (getenv(kPreferenceVariable)) return substitute_for(image, "");
  bool is_cubin = image.substr(0, SELFMAG) == ELFMAG;
  if (hints_of_loading && is_cubin) {
    DeviceCode code = unchanged("it was launched in a way that its instrumented form cannot take over");
    code.twin.reset(new Twin{.image = std::string(image), .hints = hints_of_loading});
    return code;
  }
  // A library may serve later calls too, but an autotuner's candidate is a cubin of its own.
  bool is_candidate = is_tuning() && is_cubin;
  return is_candidate ? unchanged("an autotuner loaded it") : substitute_for(image, "");
}

// Empty unless the program was linked from relocatable device code, whose PTX only these have.
static std::vector<std::string_view> linked_fatbins(const void *given) {
  std::vector<std::string_view> fatbins;
  auto *wrapper = (const FatbinWrapper *)given;
  if (unwrapped(given) == given || wrapper->version != FatbinWrapper::kLinked) return fatbins;
  for (const void *const *input = wrapper->inputs; input && *input; input++)
    fatbins.push_back(whole_image(unwrapped(*input)));
  return fatbins;
}

DeviceCode examine_image(const void *given) {
  const void *start = given ? unwrapped(given) : nullptr;
  if (!start) return unchanged("it has no image");
  std::string library = nvidia_library_loading(start);
  if (!library.empty()) return unchanged("it is part of NVIDIA's " + library);
  std::string_view image = whole_image(start);
  DeviceCode built = as_built(image);
  if (built.is_instrumented()) return built;
  if (std::vector<std::string_view> inputs = linked_fatbins(given); !inputs.empty())
    tell_inputs(image, inputs);
  return instrumented_now_or_later(image);
}

DeviceCode examine_file(const char *path) {
  std::string_view file = map_file(path);
  if (file.empty()) return unchanged("its file cannot be read");
  DeviceCode code = instrumented_now_or_later(file);
  unmap_file(file);
  return code;
}

} // namespace cudainstr
