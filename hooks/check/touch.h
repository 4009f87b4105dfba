// An access as shadow memory sees it, and the way from a record back to its site and its thread.
#pragma once
#include "asynchrony.h"
#include "bounds.h"

namespace cudainstr {

// An access, as it meets one word.
struct Touch {
  const Access &access;
  Block *block;
  u32 space;
  u64 value; // the digest of what it stores
};

// The last number stands for all the sites that come too late. Those just below it go to the first atomics whose scope
// is the device, so that a record shows by itself that another such atomic cannot race with it.
constexpr u32 kLastNumber = kNumberedSites - 1, kNumberedAtomics = 512,
              kFirstAtomicNumber = kLastNumber - kNumberedAtomics;

CUDAINSTR_INLINE bool is_of_numbered_atomic(u64 record) {
  return (record >> kSiteShift) % kNumberedSites - kFirstAtomicNumber < kNumberedAtomics;
}

CUDAINSTR_INLINE u32 draw_number(Site *site) {
  if (site->op == kAtomic && site->strength == kAtomicEverywhere)
    if (u32 count = fetch_add(checker()->atomics_numbered, 1u); count < kNumberedAtomics)
      return kFirstAtomicNumber + count;
  u32 number = fetch_add(checker()->sites_numbered, 1u) + 1;
  return number < kFirstAtomicNumber ? number : kLastNumber;
}

CUDAINSTR_COLD u32 number_site(Site *site) {
  u32 lanes = __nvvm_activemask();
  if (!read_fresh(site->number) && !compare_and_swap(site->number, 0u, kLastNumber)) {
    u32 number = draw_number(site);
    if (number != kLastNumber) write_through(checker()->sites[number], (const CheckedSite *)site);
    __nvvm_membar_gl();
    write_through(site->number, number | kNumberedSites);
  }
  // Lanes of one warp may all be here, and none may wait before the one that numbers the site is done.
  __nvvm_bar_warp_sync(lanes);
  while (!(read_fresh(site->number) & kNumberedSites)) {
  }
  // Storing it again refreshes this multiprocessor's cache.
  return site->number = read_fresh(site->number);
}

CUDAINSTR_INLINE u64 record_of(const Moment &now, u32 site_number) {
  return now.when << kWhenShift | site_number % kNumberedSites << kSiteShift | now.thread % 32 << kLaneShift;
}

CUDAINSTR_INLINE Site *site_of(u64 record) {
  return (Site *)read_fresh(checker()->sites[(record >> kSiteShift) % kNumberedSites]);
}

template <u32 space> CUDAINSTR_INLINE Past past_of(u64 record) {
  u32 lane = record >> kLaneShift & 31;
  if (space == kGlobal) return past_of_segment(record >> kWhenShift, lane);
  if (space == kClockedShared) {
    u32 rank = record >> (kWhenShift + 5) & 15;
    return {rank == own_rank() ? Past::kSameBlock : Past::kOtherBlock, block_of_rank(rank),
            u32(record >> kWhenShift & 31) * 32 + lane, u32(record >> (kWhenShift + 9)), 0};
  }
  return {Past::kSameBlock, u32(block_in_grid()), u32(record >> kWhenShift & 31) * 32 + lane,
          u32(record >> (kWhenShift + 5)), 0};
}

// Whether the access on record is over, and ordered before now.
template <u32 space> CUDAINSTR_INLINE bool precedes(const Moment &now, const Past &past, u64 record) {
  return space != kGlobal && record & kAsynchronous ? has_completed<space>(now, past, record)
                                                    : comes_before(now, past);
}

} // namespace cudainstr
