// The executable and the libraries that this process has loaded.
#pragma once

#include "../../abi/framing.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <link.h>
#include <optional>
#include <string>

namespace cudainstr {

// What host code passes to __cudaRegisterFatBinary, and the runtime passes on to the driver.
struct FatbinWrapper {
  static constexpr u32 kMagic = 0x466243b1;
  static constexpr u32 kLinked = 2;
  u32 magic, version;
  const void *fatbin;
  const void *const
      *inputs; // in the version kLinked: the fat binaries that it was linked from, ended by null
};

// The fat binary, cubin or PTX text that a program means when it gives this to the driver.
inline const void *unwrapped(const void *code) {
  bool is_wrapper = !strncmp((const char *)code, (const char *)&FatbinWrapper::kMagic, sizeof(u32));
  return is_wrapper ? ((const FatbinWrapper *)code)->fatbin : code;
}

struct LoadedImage {
  explicit LoadedImage(const dl_phdr_info &info) : bias(info.dlpi_addr), name(info.dlpi_name) {
    for (int index = 0; index < info.dlpi_phnum; index++) {
      const auto &segment = info.dlpi_phdr[index];
      if (segment.p_type != PT_LOAD) continue;
      start = std::min<u64>(start, bias + segment.p_vaddr);
      end = std::max<u64>(end, bias + segment.p_vaddr + segment.p_memsz);
    }
  }

  // Empty if it has no file, or that is gone.
  std::string path() const {
    char *resolved = realpath(*name ? name : "/proc/self/exe", nullptr);
    std::string text = resolved ? resolved : "";
    free(resolved);
    return text;
  }

  u64 bias; // what the loader added to the addresses in the file
  u64 start = ~0ull, end = 0;
  const char *name;
};

// Calls `visit` with the loader's description of each image, until it returns false.
template <class Visit> void visit_images(Visit visit) {
  auto step = [](dl_phdr_info *info, size_t, void *visitor) { return (*(Visit *)visitor)(*info) ? 0 : 1; };
  dl_iterate_phdr(step, &visit);
}

inline std::optional<LoadedImage> image_at(u64 address) {
  std::optional<LoadedImage> found;
  visit_images([&](const dl_phdr_info &info) {
    LoadedImage image(info);
    if (image.start <= address && address < image.end) found = image;
    return !found;
  });
  return found;
}

} // namespace cudainstr
