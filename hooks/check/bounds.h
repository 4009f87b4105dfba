// The closer look at an access that its pointer's extent does not vouch for.
//
// A pointer that the pass cannot trace to a variable is looked up by its value. Only one that equals an object's
// start is surely that object's: any other may have strayed from a neighbour, which is legal until it is used
// there. Accesses through such pointers are held against all live memory.
#pragma once
#include "blocks.h"
#include "findings.h"
#include "objects.h"

namespace cudainstr {

// In what a check of one access returns, beside kStopHere.
constexpr u32 kSkip = 1;
constexpr u64 kNullPage = 1 << 20;

struct Access {
  Site *site;
  u64 address, size; // the address is generic
  u64 base, extent, origin;
};

CUDAINSTR_INLINE void describe(Finding &finding, Tracked *object) {
  if (!object) return;
  finding.object_start = read_fresh(object->start), finding.object_size = read_fresh(object->size);
  finding.made = read_fresh(object->made), finding.freed = read_fresh(object->freed);
}

// The variable or allocation that a valid access is in, for findings of other kinds.
CUDAINSTR_INLINE void describe(Finding &finding, Block *block, u32 space, u64 origin, u64 base, u64 extent) {
  if (origin >> 61 == 1) finding.object_start = base, finding.object_size = extent, finding.made = origin;
  if (Tracked *object = space == kGlobal ? find_object(finding.address) : nullptr) describe(finding, object);
#pragma nounroll
  for (u32 index = 0; block && index < kDeclaredArrays && !finding.made; index++)
    if (auto &array = block->arrays[index]; lies_within(array.start, array.size, finding.address, 1))
      finding.object_start = array.start, finding.object_size = array.size, finding.made = array.origin;
}

// These return whether the finding stands, and fill in its object.
CUDAINSTR_INLINE bool strays_from_allocations(const Access &access, Finding &finding) {
  Tracked *holder = find_object(access.address), *source = find_object(access.origin);
  bool fits = is_live(holder) && holds(holder, access.address, access.size);
  bool may_be_end_pointer = fits && read_fresh(holder->start) + read_fresh(holder->size) == access.origin;
  Tracked *blamed = nullptr;
  if (source && read_fresh(source->start) == access.origin && !may_be_end_pointer) {
    if (is_live(source) && holds(source, access.address, access.size)) return false;
    blamed = source;
  } else if (fits) {
    return false;
  } else if (holder && (access.address >= read_fresh(holder->start) || holder == source)) {
    blamed = holder;
  } else if (holds(source, access.origin)) {
    blamed = source;
  } else if (access.address >= kNullPage && !(access.address >> 57)) {
    finding.verdict = kUnknownMemory;
  }
  if (blamed && !is_live(blamed)) finding.verdict = kUseAfterFree;
  return describe(finding, blamed), true;
}

CUDAINSTR_INLINE bool strays_from_arrays(Block *block, const Access &access, Finding &finding) {
#pragma nounroll
  for (u32 index = 0; block && index < kDeclaredArrays; index++) {
    auto &array = block->arrays[index];
    bool is_at_either_end = array.start == access.origin || array.start + array.size == access.origin;
    if (is_at_either_end && lies_within(array.start, array.size, access.address, access.size)) return false;
    if (array.origin && array.start == access.origin)
      finding.object_start = array.start, finding.object_size = array.size, finding.made = array.origin;
  }
  return finding.made;
}

// In a cluster, the bits above these name the block.
CUDAINSTR_INLINE u32 shared_offset(u64 generic) {
  return u32(u64((__attribute__((address_space(3))) char *)(char *)generic)) & 0xffffff;
}

CUDAINSTR_COLD u32 check_bounds(Block *block, u32 space, const Access &access) {
  Finding finding = finding_of(kOutOfBounds, access.address, access.size);
  bool strays;
  if (access.origin >> 61 == 1) {
    strays = !lies_within(access.base, access.extent, access.address, access.size);
    finding.object_start = access.base, finding.object_size = access.extent, finding.made = access.origin;
  } else if (space == kGlobal) {
    strays = strays_from_allocations(access, finding);
  } else {
    strays = strays_from_arrays(block, access, finding) ||
             (__nvvm_isspacep_shared((char *)access.address) &&
              !lies_within(0, shared_bytes(), shared_offset(access.address), access.size));
  }
  if (access.address & (access.site->alignment - 1) && (!strays || finding.verdict == kUnknownMemory)) {
    finding.verdict = kMisaligned, finding.detail = access.site->alignment;
    describe(finding, block, space, access.origin, access.base, access.extent);
    return report(access.site, space, finding) | kSkip;
  }
  if (!strays) return 0;
  // A load that only ends outside may be a deliberate over-read, whose first bytes matter.
  bool is_over_read = access.site->op == kLoad && access.size <= 16 && finding.verdict == kOutOfBounds &&
                      lies_within(finding.object_start, finding.object_size, access.address, 1);
  return report(access.site, space, finding) |
         (finding.verdict == kUnknownMemory || is_over_read ? 0 : kSkip);
}

} // namespace cudainstr
