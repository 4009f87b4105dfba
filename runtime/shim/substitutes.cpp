#include "substitutes.h"
#include "../common/images.h"
#include "session.h"

#include <elf.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace cudainstr {

constexpr size_t kLargestImage = 1 << 30;
// Enough to get from here, through a static runtime, to the library that holds it.
constexpr int kLoaderFrames = 12;

// These hold thousands of kernels, and the user can mend none of them.
constexpr std::string_view kNvidiaLibraries[] = {
    "libcublas", "libcudnn",    "libcudss", "libcufft", "libcurand", "libcusolver",
    "libcusparse", "libcutensor", "libnccl",  "libnpp",   "libnvinfer", "libnvjpeg"};

static DeviceCode unchanged(std::string reason) { return {.reason = std::move(reason)}; }

template <class Body> static Message ask_once(const Body &body, std::string_view text) {
  int socket = connect_abstract(getenv(message::kSocketVariable));
  if (socket < 0) return {};
  Message answer;
  if (send_message(socket, Message(body, text))) answer = receive_message(socket);
  close(socket);
  return answer;
}

// Empty if the file cannot be read.
static std::string_view map_file(const char *path) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  struct stat facts = {};
  fstat(file, &facts);
  void *start = mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (start == MAP_FAILED) return {};
  return {(const char *)start, size_t(facts.st_size)};
}

// The driver is given no length, so each kind of image tells its own.
static std::string_view whole_image(const void *image) {
  struct FatbinHeader {
    u32 magic;
    unsigned short version, header_bytes;
    u64 payload_bytes;
  };
  const char *start = (const char *)image;
  if (!strncmp(start, "\x50\xed\x55\xba", sizeof(u32))) {
    auto *header = (const FatbinHeader *)image;
    return {start, header->header_bytes + header->payload_bytes};
  }
  if (!strncmp(start, ELFMAG, SELFMAG)) {
    auto *header = (const Elf64_Ehdr *)image;
    return {start, std::max(header->e_shoff + header->e_shnum * header->e_shentsize,
                            header->e_phoff + header->e_phnum * header->e_phentsize)};
  }
  return start;
}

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

// The result is not instrumented unless cudainstr built the fat binary into an executable or library.
static DeviceCode as_built(std::string_view fatbin) {
  DeviceCode code;
  std::optional<LoadedImage> file = image_at(u64(fatbin.data()));
  if (!file) return code;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  auto [units, is_new] = units_by_file().try_emplace(file->start);
  if (is_new) {
    Message answer = ask_once(message::FindUnits{}, file->path());
    if (answer.as<message::Units>()) units->second = list_in<message::FoundUnit>(answer.text);
    if (answer.as<message::Gap>()) session.code.problems.push_back(answer.text);
  }
  for (const message::FoundUnit &unit : units->second) {
    if (file->bias + unit.fatbin != u64(fatbin.data())) continue;
    code.units.push_back(unit.id);
    code.can_track = unit.can_track;
    code.image = fatbin;
  }
  return code;
}

static DeviceCode substitute_for(std::string_view image) {
  if (image.size() > kLargestImage) return unchanged("its image is larger than 1 GiB");
  Message answer = ask_once(message::Load{}, image);
  if (answer.as<message::Unchanged>()) return unchanged(answer.text);
  auto substitute = answer.as<message::Substitute>();
  if (!substitute) return unchanged("the collector did not answer");
  std::string_view file = map_file(answer.text.c_str());
  if (file.empty()) return unchanged("its instrumented form, " + answer.text + ", cannot be read");
  return {.units = {substitute->unit},
          .can_track = substitute->can_track != 0,
          .image = whole_image(file.data()),
          .substitute_path = answer.text};
}

DeviceCode examine_image(const void *given) {
  const void *start = given ? unwrapped(given) : nullptr;
  if (!start) return unchanged("it has no image");
  std::string library = nvidia_library_loading(start);
  if (!library.empty()) return unchanged("it is part of NVIDIA's " + library);
  std::string_view image = whole_image(start);
  // A damaged size must not lead out of the library that holds the image.
  if (std::optional<LoadedImage> file = image_at(u64(start))) image = image.substr(0, file->end - u64(start));
  DeviceCode built = as_built(image);
  return built.is_instrumented() ? built : substitute_for(image);
}

DeviceCode examine_file(const char *path) {
  std::string_view image = path ? map_file(path) : "";
  if (image.empty()) return unchanged("its file cannot be read");
  DeviceCode code = substitute_for(image);
  munmap((void *)image.data(), image.size());
  return code;
}

} // namespace cudainstr
