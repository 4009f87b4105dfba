// The checks of initialisation and races, one word of memory at a time.
#pragma once
#include "bounds.h"
#include "ordering.h"
#include "records.h"

namespace cudainstr {

// An access, as it meets one word.
struct Touch {
  const Access &access;
  Block *block;
  u32 space;
  u64 value;
};

CUDAINSTR_COLD u32 number_site(Site *site) {
  // The last number stands for all the sites that come too late.
  constexpr u32 kLast = kNumberedSites - 1;
  u32 lanes = __nvvm_activemask();
  if (!read_fresh(site->number) && !compare_and_swap(site->number, 0u, kLast)) {
    u32 number = __builtin_elementwise_min(fetch_add(checker()->sites_numbered, 1u) + 1, kLast);
    if (number != kLast) write_through(checker()->sites[number], (const CheckedSite *)site);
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

// The first half of a site, in one load.
struct SiteHead {
  int offset;
  u32 size, number;
};

CUDAINSTR_INLINE SiteHead head_of(Site *site) {
  typedef u32 Four __attribute__((vector_size(16)));
  Four words = *(CUDAINSTR_GLOBAL Four *)site;
  return {int(words[0]), words[1], words[3]};
}

CUDAINSTR_INLINE u64 record_of(const Moment &now, u32 site_number) {
  return now.when << kWhenShift | site_number % kNumberedSites << kSiteShift | now.thread % 32 << kLaneShift;
}

CUDAINSTR_INLINE Site *site_of(u64 record) {
  return (Site *)read_fresh(checker()->sites[(record >> kSiteShift) % kNumberedSites]);
}

template <u32 space> CUDAINSTR_INLINE Past past_of(u64 record) {
  u32 lane = record >> kLaneShift & 31;
  if (space != kShared) return past_of_segment(record >> kWhenShift, lane);
  return {Past::kSameBlock, u32(block_in_grid()), u32(record >> kWhenShift & 31) * 32 + lane,
          u32(record >> (kWhenShift + 5)), 0};
}

CUDAINSTR_INLINE bool memory_holds(u64 address, u32 bytes, u64 value) {
  u32 differences = 0;
#pragma nounroll
  for (u32 byte = 0; byte < bytes; byte++)
    differences |= ((volatile unsigned char *)address)[byte] ^ (unsigned char)(value >> 8 * byte);
  return !differences;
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
  if (!access.site->has_value || access.site->op != kStore || other->op != kStore ||
      find_count(kRacing, access.site->site, other->site, nullptr))
    return false;
  auto [slot, digest] = announcement_of(touch, record);
#pragma nounroll
  for (u32 tries = 0; tries < 200; tries++)
    if (read_fresh(slot) == digest ||
        memory_holds(access.address, access.size < 8 ? access.size : 8, touch.value))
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
  // Without the other's site, only an access that promises nothing is sure to race.
  u32 ours = own->strength, theirs = other ? other->strength : kAtomicEverywhere;
  auto signals = [](u32 strength, u32 op) {
    return strength >= kPolled || (strength == kVolatile && op == kStore);
  };
  bool is_out_of_scope =
      past.relation == Past::kOtherBlock && (ours == kAtomicInBlock || theirs == kAtomicInBlock);
  if (ours >= kVolatile && theirs >= kVolatile && !is_out_of_scope) {
    if (signals(ours, own->op) && (!other || signals(theirs, other->op)) &&
        (ours >= kPolled || theirs >= kPolled))
      return 0;
    // A word that some thread polls is a flag.
    if (Site *reader = site_of(read_fresh(cell[1])); reader && reader->strength >= kPolled) return 0;
  }
  if (own->op == kStore && other && other->op == kAtomic && !is_out_of_scope &&
      holds_ticket(touch.block, past, cell))
    return 0;
  Finding finding = finding_of(kRacing, access.address, access.size);
  if (ours == kVolatile && theirs == kVolatile && past.relation == Past::kSameBlock &&
      past.thread / 32 == thread_in_block() / 32)
    finding.verdict = kWarpSynchronous;
  else if (twins >= 0 ? twins : other && stores_same_value(touch, record, other))
    finding.verdict = kSameValue;
  finding.other_site = other ? other->site : 0;
  if (past.segment != kUnknown) finding.other_block = past.block, finding.other_thread = past.thread;
  describe(finding, touch.block, touch.space, access.origin, access.base, access.extent);
  return report(own, touch.space, finding, other ? other->place : 0);
}

// Only one read is on record. Its bits tell whether there were others that it was not ordered with.
CUDAINSTR_INLINE bool has_unordered_co_reader(const Moment &now, u64 reader, const Past &past) {
  auto [block, when, thread, stamp] = now;
  if (!(reader & 15) || past.relation == Past::kLongAgo) return false;
  if (reader & kInOtherBlock && !read_in_block(block->acquired_at)) return true;
  if (past.relation != Past::kSameBlock || epoch_of(past.stamp) != epoch_of(stamp) || has_acquired(now))
    return false;
  return reader & kInOtherWarp ||
         (reader & kInOtherLane && past.stamp >= read_in_block(thread_state(block, thread).synced) &&
          (past.stamp & kLastTick) != kLastTick);
}

// The usual cases, which need no further load: other bytes, this very thread, or an earlier barrier.
template <u32 space> CUDAINSTR_INLINE bool is_plainly_harmless(u64 record, u64 own) {
  if (!(record & own & kWholeWord)) return true;
  if (record & kAsynchronous) return false;
  if (space == kShared && has_barrier_between(record, own)) return true;
  return !((record ^ own) & kWhoAndWhen);
}

// `own` is this access's record.
template <u32 space> CUDAINSTR_INLINE bool follows_writer(const Moment &now, u64 writer, u64 own) {
  if (is_plainly_harmless<space>(writer, own)) return true;
  Past past = past_of<space>(writer);
  bool is_in_flight = writer & kAsynchronous && (past.stamp & kLastTick) != kLastTick &&
                      read_in_block(thread_state(now.block, past.thread).waited) <= past.stamp;
  return !is_in_flight && comes_before(now, past);
}

template <u32 space> CUDAINSTR_INLINE bool may_meet_reader(u64 reader, u64 own) {
  return reader & own & kWholeWord && (reader & 15 || !is_plainly_harmless<space>(reader, own));
}

template <u32 space> CUDAINSTR_INLINE u64 with_read(const Moment &now, u64 reader, u64 own) {
  u64 difference = reader ^ own;
  if (difference & kWholeWord) return own;
  if (!(difference >> kWhenShift)) return reader | (difference & 31 << kLaneShift ? kInOtherLane : 0);
  if (is_plainly_harmless<space>(reader, own)) return own;
  Past past = past_of<space>(reader);
  if (comes_before(now, past)) return own;
  return reader | (past.relation == Past::kOtherBlock    ? kInOtherBlock
                   : past.thread / 32 != now.thread / 32 ? kInOtherWarp
                                                         : kInOtherLane);
}

// Returns the record of the last write. Only plain reads merge with the one on record.
template <u32 space>
CUDAINSTR_INLINE u64 leave_read(const Moment &now, Record *cell, u64 own, bool is_plain) {
  // A second look shows whether another lane stored its record at the same moment.
#pragma nounroll
  for (u32 look = 0;; look++) {
    auto [writer, reader] = read_records<space>(u64(cell));
    u64 kept = is_plain ? with_read<space>(now, reader, own) : own;
    if (kept != reader) space == kShared ? write_in_block(cell[1], kept) : write_through(cell[1], kept);
    if (kept == reader || look) return writer;
  }
}

// Returns the record that was there.
CUDAINSTR_INLINE u64 swap_writer(Record *cell, u64 own) {
  u64 bytes = own >> kBytesShift & 15, writer = 0;
  if (bytes == 15) return exchange(cell[0], own | 15);
#pragma nounroll
  for (u64 seen; (seen = compare_and_swap(cell[0], writer, own | (writer & 15) | bytes)) != writer;)
    writer = seen;
  return writer;
}

template <u32 space>
CUDAINSTR_INLINE u32 against_writer(const Touch &touch, const Moment &now, Record *cell, u64 writer,
                                    u64 own) {
  return follows_writer<space>(now, writer, own)
             ? 0
             : report_conflict(touch, writer, past_of<space>(writer), cell);
}

// These return the bytes that were written before, in the low four bits.
template <u32 space>
CUDAINSTR_INLINE u32 note_read(const Touch &touch, const Moment &now, Record *cell, u64 own) {
  u64 writer = leave_read<space>(now, cell, own, touch.access.site->strength < kPolled);
  return against_writer<space>(touch, now, cell, writer, own) | (writer & 15);
}

template <u32 space>
CUDAINSTR_INLINE u32 note_write(const Touch &touch, const Moment &now, Record *cell, u64 own) {
  u64 writer = swap_writer(cell, own), reader = read_fresh(cell[1]);
  u32 outcome = writer & 15;
  // The same site at the same time by another lane: this very request, whose stores have yet to happen.
  u32 lanes = __nvvm_activemask(), other_lane = writer >> kLaneShift & 31;
  bool is_twin = !((writer ^ own) >> kSiteShift) && lanes >> other_lane & 1 && writer & own & kWholeWord &&
                 other_lane != lane_id();
  if (__nvvm_vote_any_sync(lanes, is_twin)) {
    u32 source = is_twin ? other_lane : lane_id();
    bool agrees = from_lane(lanes, touch.value, source) == touch.value && touch.access.site->has_value;
    is_twin &= from_lane(lanes, touch.access.address, source) == touch.access.address;
    if (is_twin && touch.access.site->strength < kPolled)
      outcome |= report_conflict(touch, writer, past_of<space>(writer), cell, agrees);
  }
  if (!is_twin) outcome |= against_writer<space>(touch, now, cell, writer, own);
  if (may_meet_reader<space>(reader, own)) {
    Past past = past_of<space>(reader);
    if (!comes_before(now, past)) {
      outcome |= report_conflict(touch, reader, past, cell, false);
    } else if (has_unordered_co_reader(now, reader, past)) {
      past.segment = kUnknown;
      if (reader & kInOtherBlock) past.relation = Past::kOtherBlock;
      if (reader & kInOtherWarp) past.thread ^= 32;
      outcome |= report_conflict(touch, reader, past, cell, false);
    }
  }
  if (touch.access.site->op == kAtomic && touch.access.site->has_value)
    write_in_block(now.block->warps[now.thread / 32].ticket_counter, u32(u64(cell) | 1));
  // Others' atomics get on with this one, and must still meet the plain store that it displaced.
  if (touch.access.site->strength >= kAtomicInBlock && (writer ^ own) & (kNumberedSites - 1) << kSiteShift)
    if (Site *other = site_of(writer); other && other->strength < kVolatile)
      if (past_of<space>(writer).relation == Past::kSameBlock) write_through(cell[1], writer & ~15ull);
  return outcome;
}

CUDAINSTR_INLINE u32 bytes_within(u64 word, u64 start, u64 end) {
  return (word < start ? 15 << start % 4 & 15 : 15) & (end - word < 4 ? (1 << (end - word)) - 1 : 15);
}

// Without the race check a cell is one byte.
CUDAINSTR_INLINE void mark_written(u64 cell, u32 bytes) {
  fetch_or(*in_global((u32 *)(cell & ~3ull)), bytes << cell % 4 * 8);
}

template <u32 space> CUDAINSTR_INLINE u32 note_without_races(u64 cell, u32 op, u32 bytes) {
  auto &written = *in_global((unsigned char *)cell);
  u32 before = op == kStore ? 0 : read_in_block(written);
  if (op != kLoad && bytes == 15) write_in_block(written, (unsigned char)15);
  if (op != kLoad && bytes != 15) mark_written(cell, bytes);
  return before;
}

// Whether bytes that no hook saw written were written all the same. Eight bytes must all still hold the poison.
CUDAINSTR_INLINE bool was_written_unseen(u64 shadow, u64 address, u32 own_word_before) {
  u32 stride = cell_bytes(checker()->checks);
#pragma nounroll
  for (u64 byte = address & ~7ull; byte <= (address | 7); byte++) {
    u32 written = byte / 4 == address / 4
                      ? own_word_before
                      : read_fresh(*in_global((unsigned char *)(shadow + byte / 4 * stride)));
    if (!(written >> byte % 4 & 1) && *(volatile unsigned char *)byte != kPoison) return true;
  }
  return false;
}

// `address` is the first byte that seems never to have been written, and `before` its word's written bytes.
CUDAINSTR_COLD u32 report_uninitialised(const Touch &touch, u64 shadow, u64 address, u32 before,
                                        bool is_any_written) {
  const Access &access = touch.access;
  u32 stride = cell_bytes(checker()->checks), op = access.site->op;
  auto written_at = [&](u64 byte) -> u32 {
    return read_fresh(*in_global(
        (unsigned char *)(shadow + (touch.space == kShared ? shared_offset(byte) : byte) / 4 * stride)));
  };
  if (op == kLoad && (before = written_at(address)) >> address % 4 & 1) return 0;
  if (touch.space == kShared ? read_in_block(touch.block->shared_counts_as_written)
                             : was_written_unseen(shadow, address, before))
    return 0;
  Finding finding = finding_of(kUninitialised, access.address, access.size);
  describe(finding, touch.block, touch.space, access.origin, access.base, access.extent);
  // Padding always follows a field.
  bool may_be_padding = access.site->strength == kCopied;
  u64 previous = access.address - 1;
  bool has_previous = touch.space == kShared ? shared_offset(access.address) > shared_start()
                                             : access.address > finding.object_start;
  if (may_be_padding &&
      (is_any_written ||
       (has_previous && (written_at(previous) >> previous % 4 & 1 ||
                         (touch.space == kGlobal && *(volatile unsigned char *)previous != kPoison)))))
    return 0;
  finding.detail = address - access.address;
  if (touch.space == kGlobal && op == kAtomic) clear_poison(access.address, access.size);
  return report(access.site, touch.space, finding) |
         (touch.space == kGlobal && op == kLoad && !is_any_written && access.site->strength < kVolatile &&
                  access.site->has_value
              ? kSkip
              : 0);
}

// `shadow` is where the cell of address zero would lie.
template <u32 space>
CUDAINSTR_INLINE u32 check_words(const Touch &touch, u32 checks, u64 shadow, bool is_initialised,
                                 const Moment &now) {
  const Access &access = touch.access;
  Site *site = access.site;
  u32 op = site->op, outcome = 0, any_written = 0, first_before = 0;
  u64 start = space == kShared ? shared_offset(access.address) : access.address, end = start + access.size,
      first_unwritten = ~0ull;
  bool races = checks & kRace && touch.block;
  u64 own = 0;
  if (races) {
    u32 number = site->number;
    if (!(number & kNumberedSites)) number = number_site(site);
    own = record_of(now, number) |
          (space == kShared && site->strength == kAsync && op == kStore ? kAsynchronous : 0);
    if (op == kStore && site->has_value) {
      auto [slot, digest] = announcement_of(touch, own);
      write_through(slot, digest);
    }
  }
#pragma nounroll
  for (u64 word = start & ~3ull; word < end; word += 4) {
    u32 bytes = bytes_within(word, start, end), before;
    u64 cell = shadow + word / 4 * cell_bytes(checks);
    if (!races)
      before = note_without_races<space>(cell, op, bytes);
    else if (op == kLoad)
      before = note_read<space>(touch, now, (Record *)cell, own | bytes << kBytesShift);
    else
      before = note_write<space>(touch, now, (Record *)cell, own | bytes << kBytesShift);
    outcome |= before & kStopHere, any_written |= before & bytes;
    if (bytes & ~before && first_unwritten == ~0ull)
      first_unwritten = word + first_lane(bytes & ~before) - start, first_before = before & 15;
  }
  if (first_unwritten != ~0ull && op != kStore && checks & kInit && !is_initialised)
    outcome |=
        report_uninitialised(touch, shadow, access.address + first_unwritten, first_before, any_written);
  return outcome;
}

} // namespace cudainstr
