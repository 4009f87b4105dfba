// The race check on one word. Each access leaves its record in the word's cell, and is held against the last write and,
// if it writes, against the recorded read. A race with any earlier access than those two is missed.
#pragma once
#include "conflicts.h"

namespace cudainstr {

// Only one read is on record. Its bits tell whether there were others that it was not ordered with.
CUDAINSTR_INLINE bool has_unordered_co_reader(const Moment &now, u64 reader, const Past &past) {
  auto [block, when, thread, stamp, has_clocks] = now;
  if (!(reader & 15) || past.relation == Past::kLongAgo) return false;
  if (has_clocks) {
    // They came after the read on record. If that is this warp's, and it has not acquired since, it cannot know of them.
    bool is_own =
        past.relation == Past::kSameBlock && past.thread / 32 == thread / 32 && !(reader & kAsynchronous);
    return is_own && reader & (kInOtherWarp | kInOtherBlock) &&
           past.stamp >= read_in_block(clocks_of(block)->warps[thread / 32].acquired_at);
  }
  if (reader & kInOtherBlock && !read_in_block(block->acquired_at)) return true;
  if (past.relation != Past::kSameBlock || epoch_of(past.stamp) != epoch_of(stamp) || has_acquired(now))
    return false;
  return reader & kInOtherWarp ||
         (reader & kInOtherLane && past.stamp >= read_in_block(thread_state(block, thread).synced) &&
          (past.stamp & kLastTick) != kLastTick);
}

template <u32 space> CUDAINSTR_INLINE bool is_of_earlier_epoch(u64 record, u64 own) {
  return space == kShared && !((record | own) & kAsynchronous) && has_barrier_between(record, own);
}

// The usual cases, which need no further load: other bytes, this very thread, or an earlier barrier.
template <u32 space> CUDAINSTR_INLINE bool is_plainly_harmless(u64 record, u64 own) {
  bool is_own = !((record | own) & kAsynchronous) & !((record ^ own) & kWhoAndWhen);
  return !(record & own & kWholeWord) | is_own | is_of_earlier_epoch<space>(record, own);
}

// `own` is this access's record.
template <u32 space> CUDAINSTR_INLINE bool follows_writer(const Moment &now, u64 writer, u64 own) {
  if (is_plainly_harmless<space>(writer, own)) return true;
  return precedes<space>(now, past_of<space>(writer), writer);
}

template <u32 space> CUDAINSTR_INLINE bool may_meet_reader(u64 reader, u64 own) {
  if (is_of_earlier_epoch<space>(reader, own)) return false;
  return reader & own & kWholeWord && (reader & 15 || !is_plainly_harmless<space>(reader, own));
}

// Whether a read takes the place of the one on record, whoever made that.
template <u32 space> CUDAINSTR_INLINE bool is_plainly_replaced(u64 reader, u64 own) {
  return bool((reader ^ own) & kWholeWord) | is_of_earlier_epoch<space>(reader, own);
}

template <u32 space> CUDAINSTR_INLINE void write_reader(Record *cell, u64 record) {
  if (space == kShared)
    write_in_block(cell[1], record);
  else
    write_through(cell[1], record);
}

template <u32 space> CUDAINSTR_INLINE u64 with_read(const Moment &now, u64 reader, u64 own) {
  u64 difference = reader ^ own;
  if (is_plainly_replaced<space>(reader, own)) return own;
  if (!(difference >> kWhenShift) && !(difference & kAsynchronous))
    return reader | (difference & 31 << kLaneShift ? kInOtherLane : 0);
  if (is_plainly_harmless<space>(reader, own)) return own;
  Past past = past_of<space>(reader);
  if (precedes<space>(now, past, reader)) return own;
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
    if (kept == reader) return writer;
    write_reader<space>(cell, kept);
    if (look) return writer;
  }
}

// Returns the record that was there.
CUDAINSTR_INLINE u64 swap_writer(Record *cell, u64 own) {
  u64 bytes = own >> kBytesShift & 15, writer = bytes == 15 ? 15 : read_in_block(cell[0]);
  // No byte that was written ever ceases to be, so the others' bits need no care once all are set.
  if ((writer & 15) == 15) return exchange(cell[0], own | 15);
#pragma nounroll
  while (true) {
    u64 seen = compare_and_swap(cell[0], writer, own | (writer & 15) | bytes);
    if (seen == writer) return writer;
    writer = seen;
  }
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
CUDAINSTR_INLINE u32 against_reader(const Touch &touch, const Moment &now, Record *cell, u64 reader,
                                    u64 own) {
  if (!may_meet_reader<space>(reader, own)) return 0;
  Past past = past_of<space>(reader);
  if (precedes<space>(now, past, reader)) {
    if (!has_unordered_co_reader(now, reader, past)) return 0;
    // Of that other reader, only how far away it was is known.
    past.segment = kUnknown;
    if (reader & kInOtherBlock) past.relation = Past::kOtherBlock;
    if (reader & kInOtherWarp) past.thread ^= 32;
  }
  return report_conflict(touch, reader, past, cell, false);
}

// Others' atomics get on with an atomic, and must still meet the plain store that it displaced.
template <u32 space> CUDAINSTR_INLINE void keep_displaced_store(Record *cell, u64 writer, u64 own) {
  bool is_of_same_site = !((writer ^ own) & (kNumberedSites - 1) << kSiteShift);
  if (is_of_same_site) return;
  Site *other = site_of(writer);
  if (other && other->strength < kVolatile && !(writer & kAsynchronous) &&
      past_of<space>(writer).relation == Past::kSameBlock)
    write_through(cell[1], writer & ~15ull);
}

template <u32 space>
CUDAINSTR_INLINE u32 note_write(const Touch &touch, const Moment &now, Record *cell, u64 own) {
  Site *site = touch.access.site;
  u64 writer = swap_writer(cell, own), reader = read_fresh(cell[1]);
  u32 outcome = writer & 15;
  // The same site at the same time by another lane: this very request, whose stores have yet to happen.
  u32 lanes = __nvvm_activemask(), other_lane = writer >> kLaneShift & 31;
  bool is_twin = are_of_one_request(writer, own) && lanes >> other_lane & 1 && writer & own & kWholeWord &&
                 other_lane != lane_id();
  if (__nvvm_vote_any_sync(lanes, is_twin)) {
    u32 source = is_twin ? other_lane : lane_id();
    bool agrees = from_lane(lanes, touch.value, source) == touch.value && has_value(site);
    is_twin &= from_lane(lanes, touch.access.address, source) == touch.access.address;
    if (is_twin && site->strength < kPolled)
      outcome |= report_conflict(touch, writer, past_of<space>(writer), cell, agrees);
  }
  if (!is_twin) outcome |= against_writer<space>(touch, now, cell, writer, own);
  outcome |= against_reader<space>(touch, now, cell, reader, own);
  bool draws_ticket = site->op == kAtomic && has_value(site);
  if (draws_ticket) write_in_block(now.block->warps[now.thread / 32].ticket_counter, u32(u64(cell) | 1));
  if (site->strength >= kAtomicInBlock) keep_displaced_store<space>(cell, writer, own);
  return outcome;
}

} // namespace cudainstr
