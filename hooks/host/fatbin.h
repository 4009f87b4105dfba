// Finding cudainstr's units in a fat binary.
#pragma once

#include "../channel.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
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

// The pass leaves a variable named after each unit, and cudainstr stores cubins uncompressed, so the names
// can be read from the bytes.
inline std::vector<u64> units_in(const void *wrapper) {
  static constexpr char kMarker[] = "__cudainstr_unit_";
  const char *next = ((const FatbinWrapper *)wrapper)->fatbin;
  auto *header = (const FatbinHeader *)next;
  const char *end = next + header->header_bytes + header->payload_bytes;
  std::vector<u64> units;
  while ((next = (const char *)memmem(next, end - next, kMarker, strlen(kMarker)))) {
    next += strlen(kMarker);
    u64 unit = strtoull(next, nullptr, 16);
    if (std::find(units.begin(), units.end(), unit) == units.end()) units.push_back(unit);
  }
  return units;
}

} // namespace cudainstr
