// Counting findings, and sending the first of each site and verdict to the collector.
#pragma once
#include "checker.h"

extern "C" {
CUDAINSTR_DEVICE cudainstr::u64 __cudainstr_enter_function();
CUDAINSTR_DEVICE cudainstr::u32 __cudainstr_stop_at_finding(cudainstr::u64 place, cudainstr::u64 other_place,
                                                            cudainstr::u32 verdict, cudainstr::u64 address,
                                                            cudainstr::u64 size);
}

namespace cudainstr {

// By the filters.
CUDAINSTR_INLINE bool is_selected() { return !has_filter() || __cudainstr_enter_function(); }

// Null if the table is full, or if it is not there and `is_new` is null.
CUDAINSTR_INLINE CUDAINSTR_GLOBAL Checker::Count *find_count(u32 verdict, u64 site, u64 other_site,
                                                             bool *is_new) {
  u64 key = (site * 0x9e3779b97f4a7c15 ^ other_site << 5 ^ verdict) * 0xff51afd7ed558ccd | 1;
#pragma nounroll
  for (u32 probe = 0; probe < 64; probe++) {
    auto *entry = &checker()->findings[(u32(key >> 40) + probe) % kMaxFindings];
    u64 holder = read_fresh(entry->key);
    if (!holder && !is_new) return nullptr;
    if (!holder) holder = compare_and_swap(entry->key, 0ull, key);
    if (!holder) {
      *is_new = true;
      return entry;
    }
    if (holder == key) return entry;
  }
  note_shortage(kOfFindings);
  return nullptr;
}

// They travel as the addresses of one request.
template <class Words> CUDAINSTR_INLINE void send_words(u64 tag, const Words &words) {
  constexpr u32 kWords = sizeof(Words) / sizeof(u64);
  u32 self = 1u << lane_id(), bits63 = 0, bits62 = 0;
  Reservation room = reserve(self, 1 + (kWords + 3) / 4);
#pragma nounroll
  for (u32 index = 0; index < kWords && room.granted; index++) {
    u64 word = ((const u64 *)&words)[index];
    bits63 |= (word >> 63) << index;
    bits62 |= (word >> 62 & 1) << index;
    write_through(room.slot(1 + index / 4)->words[index % 4],
                  (word & (kAddressPresent - 1)) | kAddressPresent);
  }
  write_header(self, room,
               {tag, kAddresses, (1u << kWords) - 1, u32(block_in_grid()), bits63, grid_key(), bits62});
}

CUDAINSTR_INLINE void send(u64 site, u32 space, const Finding &finding) {
  send_words(make_tag(site, space), finding);
  // What comes next may be a fault or a barrier that never opens.
  __nvvm_membar_sys();
}

// Each lane calls this for itself. Returns kStopHere or zero.
CUDAINSTR_COLD u32 report(Site *site, u32 space, Finding &finding, u64 other_place = 0) {
  if (!(__cudainstr_enter_function() >> (32 + space) & 1)) return 0;
  bool is_new = false;
  auto *entry = find_count(finding.verdict, site->site, finding.other_site, &is_new);
  if (!entry) return 0;
  // A doubt is raised anew in each grid, so that a fault is blamed on the last.
  if (finding.verdict == kUnknownMemory)
    is_new = read_fresh(entry->count) != grid_key() && exchange(entry->count, u64(grid_key())) != grid_key();
  else if (finding.verdict != kNotChecked || is_new)
    fetch_add(entry->count, 1ull);
  finding.index = entry - checker()->findings;
  finding.thread = thread_in_block();
  if (is_new) send(site->site, space, finding);
  bool stops =
      (finding.verdict < kUnknownMemory || finding.verdict == kInvalidMask) &&
      __cudainstr_stop_at_finding(site->place, other_place, finding.verdict, finding.address, finding.size);
  return stops ? kStopHere : 0;
}

CUDAINSTR_INLINE Finding finding_of(u32 verdict, u64 address = 0, u64 size = 0) {
  return {verdict, 0, 0, address, size, 0, 0, 0, 0, 0, kUnknown, kUnknown, 0};
}

} // namespace cudainstr
