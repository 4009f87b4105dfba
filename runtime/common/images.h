// The executable and the libraries that this process has loaded.
#pragma once

#include "../../abi/framing.h"

#include <algorithm>
#include <cstdlib>
#include <link.h>
#include <optional>
#include <string>

namespace cudainstr {

// What host code passes to __cudaRegisterFatBinary. Only src/image looks inside the fat binary.
struct FatbinWrapper {
  u32 magic, version;
  const void *fatbin;
  const char *file_name; // set for a substitute, which lies in no executable or library
};

inline u64 fatbin_in(const void *wrapper) { return u64(((const FatbinWrapper *)wrapper)->fatbin); }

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
