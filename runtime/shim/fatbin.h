// Finding cudainstr's units in a fat binary.
#pragma once

#include "../../hooks/common/channel.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace cudainstr {

// What host code passes to __cudaRegisterFatBinary.
struct FatbinWrapper {
  u32 magic, version;
  const char *fatbin;
};

struct FatbinHeader {
  u32 magic;
  unsigned short version, header_bytes;
  u64 payload_bytes;
};

inline std::string_view bytes_of(const void *wrapper) {
  const char *start = ((const FatbinWrapper *)wrapper)->fatbin;
  auto *header = (const FatbinHeader *)start;
  return {start, header->header_bytes + header->payload_bytes};
}

inline bool mentions(const void *wrapper, const char *symbol) {
  return memmem(bytes_of(wrapper).data(), bytes_of(wrapper).size(), symbol, strlen(symbol));
}

// The pass leaves a variable named after each unit, and cudainstr stores cubins uncompressed, so the names
// can be read from the bytes.
inline std::vector<u64> units_in(const void *wrapper) {
  static constexpr char kMarker[] = "__cudainstr_unit_";
  const char *next = bytes_of(wrapper).begin(), *end = bytes_of(wrapper).end();
  std::vector<u64> units;
  while ((next = (const char *)memmem(next, end - next, kMarker, strlen(kMarker)))) {
    next += strlen(kMarker);
    u64 unit = strtoull(next, nullptr, 16);
    if (std::find(units.begin(), units.end(), unit) == units.end()) units.push_back(unit);
  }
  return units;
}

} // namespace cudainstr
