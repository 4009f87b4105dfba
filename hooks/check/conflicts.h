// Judges two accesses that overlap and that nothing orders.
//
// Most such pairs are races. These are not: a flag and its poll, two atomics in scope, and a counter's reset by the
// block that drew the last ticket. Two stores of one value, and volatile accesses within a warp, are only warnings.
// Each excuse is a guess at intent, so a real race of the same shape is missed.
#pragma once
#include "touch.h"

namespace cudainstr {

// Up to eight bytes are their own digest. The pass computes the same of a store's value.
CUDAINSTR_INLINE u64 digest_of(const volatile unsigned char *bytes, u32 size) {
  u64 digest = 0;
#pragma nounroll
  for (u32 byte = 0; byte < size; byte++) {
    // Without the shift, two changes of sign would cancel.
    if (byte % 8 == 0) digest = (digest + (digest >> 32)) * kDigestFactor;
    digest += u64(bytes[byte]) << byte % 8 * 8;
  }
  return digest;
}

// That the thread which left `record` is about to store this access's value at its address.
struct Announcement {
  CUDAINSTR_GLOBAL u64 &slot;
  u64 digest;
};

CUDAINSTR_INLINE Announcement announcement_of(const Touch &touch, u64 record) {
  auto stir = [](u64 bits) { return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15; };
  // A record of shared memory does not tell its block.
  u64 store = stir(stir(stir(touch.space == kShared ? block_key() : 0) ^ touch.access.address) ^
                   record >> kLaneShift);
  return {checker()->announcements[mix(store) % kAnnouncements], store ^ touch.value};
}

// The other thread has left its record and may not have stored yet. If it too is held up in a hook, perhaps waiting
// for this very store, it has announced its value. Otherwise the value gets a moment to arrive.
CUDAINSTR_INLINE bool stores_same_value(const Touch &touch, u64 record, Site *other) {
  const Access &access = touch.access;
  if (!has_value(access.site) || access.site->op != kStore || other->op != kStore ||
      find_count(kRacing, access.site->site, other->site, nullptr))
    return false;
  auto [slot, digest] = announcement_of(touch, record);
#pragma nounroll
  for (u32 tries = 0; tries < 200; tries++)
    if (read_fresh(slot) == digest ||
        digest_of((const volatile unsigned char *)access.address, access.size) == touch.value)
      return true;
  return false;
}

// An atomic comes after the earlier ones on its word, whose records may all the same have been left after its own.
// So the block that takes the last ticket may reset the counter.
CUDAINSTR_INLINE bool holds_ticket(Block *block, const Past &past, Record *cell) {
#pragma nounroll
  for (u32 warp = 0; warp * 32 < threads_in_block(); warp++)
    if (read_in_block(block->warps[warp].ticket_counter) == u32(u64(cell) | 1) &&
        (past.relation == Past::kOtherBlock || (warp == thread_in_block() / 32 && warp != past.thread / 32)))
      return true;
  return false;
}

// Two accesses overlap, one writes, and nothing orders them. `twins` says whether lanes of this very request agree.
CUDAINSTR_COLD u32 report_conflict(const Touch &touch, u64 record, const Past &past, Record *cell,
                                   int twins = -1) {
  const Access &access = touch.access;
  Site *own = access.site, *other = site_of(record);
  bool is_of_own_warp = past.relation == Past::kSameBlock && past.thread / 32 == thread_in_block() / 32;
  bool is_in_bulk = touch.space == kShared && (own->traits | (other ? other->traits : 0)) & kInBulk;
  if (is_of_own_warp && own->traits & kInLockstep) return 0;
  if (past.relation == Past::kSameBlock && own->traits & kOfProgram && !is_in_bulk) return 0;
  if (touch.block->clocks && has_given_up(touch.block)) return 0;
  if (other && own->traits & other->traits & kOfRuntime) return 0;
  // Without the other's site, only an access that promises nothing is sure to race.
  u32 ours = own->strength, theirs = other ? other->strength : kAtomicEverywhere;
  auto signals = [](u32 strength, u32 op) {
    return strength >= kPolled || (strength == kVolatile && op == kStore);
  };
  bool is_out_of_scope = false;
  if (past.relation == Past::kOtherBlock)
    is_out_of_scope = ours == kAtomicInBlock || theirs == kAtomicInBlock ||
                      ((ours == kAtomicInCluster || theirs == kAtomicInCluster) &&
                       rank_of_block(past.block) == cluster_size());
  if (ours >= kVolatile && theirs >= kVolatile && !is_out_of_scope) {
    if (signals(ours, own->op) && (!other || signals(theirs, other->op)) &&
        (ours >= kPolled || theirs >= kPolled))
      return 0;
    // A word that some thread polls is a flag.
    Site *reader = site_of(read_fresh(cell[1]));
    if (reader && reader->strength >= kPolled) return 0;
  }
  if (own->op == kStore && other && other->op == kAtomic && !is_out_of_scope &&
      holds_ticket(touch.block, past, cell))
    return 0;
  Finding finding = finding_of(kRacing, access.address, access.size);
  if (ours == kVolatile && theirs == kVolatile && is_of_own_warp)
    finding.verdict = kWarpSynchronous;
  else if (twins >= 0 ? twins : other && stores_same_value(touch, record, other))
    finding.verdict = kSameValue;
  finding.other_site = other ? other->site : 0;
  if (touch.space == kShared && record & kAsynchronous) finding.detail = kStillInFlight;
  if (past.segment != kUnknown) {
    finding.other_block = past.block;
    finding.other_thread = past.thread;
  }
  describe(finding, touch.block, touch.space, access.origin, access.base, access.extent);
  return report(own, touch.space, finding, other ? other->place : 0);
}

} // namespace cudainstr
