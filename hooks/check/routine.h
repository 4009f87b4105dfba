// Keeps the records of accesses that turn out to be in order, which is nearly all of them.
//
// This calls nothing, which makes it many times faster than `check_words`. It reports nothing either: on any doubt it
// leaves the cells so that `check_words` can start afresh, and says so.
//
// A load takes hundreds of cycles even if it hits in L1, since it queues behind those that miss. So what counts is how many
// loads must wait for one another, and the words of a vector go together.
#pragma once
#include "shadow.h"

namespace cudainstr {

template <u32 space> CUDAINSTR_INLINE bool follows_reader(const Moment &now, u64 reader, u64 own) {
  if (!may_meet_reader<space>(reader, own)) return true;
  Past past = past_of<space>(reader);
  return precedes<space>(now, past, reader) && !has_unordered_co_reader(now, reader, past);
}

template <u32 space> CUDAINSTR_INLINE bool is_routine_write(const Moment &now, Record *cell, u64 own) {
  u64 writer = swap_writer(cell, own), reader = read_fresh(cell[1]);
  if (follows_writer<space>(now, writer, own)) return follows_reader<space>(now, reader, own);
  take_back_bytes(cell, own, writer);
  return false;
}

template <u32 space>
CUDAINSTR_INLINE bool is_routine_read(const Moment &now, Record *cell, u64 own, bool must_be_written) {
  u64 writer = leave_read<space>(now, cell, own, true);
  return !(must_be_written && own >> kBytesShift & ~writer & 15) && follows_writer<space>(now, writer, own);
}

// Whether an atomic may take a record's place and forget it. `keep_displaced_store` keeps what is more recent.
template <u32 space> CUDAINSTR_INLINE bool is_displaced_for_good(u64 writer, u64 own) {
  if (!(writer & kWholeWord) || is_of_numbered_atomic(writer)) return true;
  if (space == kShared) return is_of_earlier_epoch<space>(writer, own);
  return past_of<space>(writer).relation == Past::kLongAgo;
}

// It looks first, since many lanes swap one word's record, and putting the old one back is then slow.
template <u32 space>
CUDAINSTR_INLINE bool is_routine_atomic(const Moment &now, Record *cell, u64 own, bool must_be_written) {
  u64 seen = read_records<space>(u64(cell)).writer;
  if ((must_be_written && ~seen & 15) || !is_displaced_for_good<space>(seen, own)) return false;
  u64 writer = exchange(cell[0], own | 15), reader = read_fresh(cell[1]);
  if (writer == seen || is_of_numbered_atomic(writer)) return follows_reader<space>(now, reader, own);
  take_back_bytes(cell, own, writer);
  return false;
}

// Gathers those of a vector's records that need a judgement. Usually they are all one, or there are none.
struct Doubtful {
  u64 record = 0;
  bool are_alike = true;

  CUDAINSTR_DEVICE void add_if(bool needs_judgement, u64 other) {
    are_alike &= !needs_judgement | !record | (record == other);
    record = needs_judgement ? other : record;
  }
};

// A store of up to a vector's words, which has left its record in each.
class VectorWrite {
public:
  CUDAINSTR_DEVICE VectorWrite(Record *cell, u64 record, u32 words)
      : cell_(cell), record_(record), words_(words) {
#pragma unroll
    for (u32 word = 0; word < kVectorWords; word++)
      if (word < words) before_[word].writer = exchange(cell[2 * word], record | 15);
#pragma unroll
    for (u32 word = 0; word < kVectorWords; word++)
      if (word < words) before_[word].reader = read_fresh(cell[2 * word + 1]);
  }

  // `own` is the record that a plain store would leave now.
  template <u32 space> CUDAINSTR_DEVICE bool is_routine(const Moment &now, u64 own) const {
    Doubtful writers, readers;
#pragma unroll
    for (Records records : before_) {
      writers.add_if(!is_plainly_harmless<space>(records.writer, own), records.writer);
      readers.add_if(may_meet_reader<space>(records.reader, own), records.reader);
    }
    return writers.are_alike && readers.are_alike && follows_writer<space>(now, writers.record, own) &&
           follows_reader<space>(now, readers.record, own);
  }

  CUDAINSTR_DEVICE void take_back() const {
#pragma unroll
    for (u32 word = 0; word < kVectorWords; word++)
      if (word < words_) take_back_word(cell_ + 2 * word, record_, before_[word].writer);
  }

private:
  Record *cell_;
  u64 record_;
  u32 words_;
  Records before_[kVectorWords] = {};
};

// For `cp.async`. All of `lanes` take their records back together, since a copy would race with its own.
CUDAINSTR_INLINE bool is_routine_copy(u32 lanes, const Moment &now, Record *cell, const SiteHead &site) {
  u64 pending = pending_in_group(now.block, kCopyGroup) | site.number % kNumberedSites << kSiteShift;
  VectorWrite write(cell, pending | kWholeWord, site.size / 4);
  if (!holds_for_any(lanes, !write.is_routine<kShared>(now, record_of(now, site.number) | kWholeWord)))
    return true;
  write.take_back();
  return false;
}

// If these two return false, each word must be taken by itself.
template <u32 space>
CUDAINSTR_INLINE bool is_routine_vector_write(const Moment &now, Record *cell, u64 own, u32 words) {
  VectorWrite write(cell, own, words);
  if (write.is_routine<space>(now, own)) return true;
  write.take_back();
  return false;
}

template <u32 space>
CUDAINSTR_INLINE bool is_routine_vector_read(const Moment &now, Record *cell, u64 own, u32 words,
                                             bool must_be_written) {
  // A second look shows whether another lane stored its record at the same moment.
#pragma nounroll
  for (u32 look = 0;; look++) {
    Records found[kVectorWords];
#pragma unroll
    for (u32 word = 0; word < kVectorWords; word++)
      found[word] = word < 2 || word < words ? read_records<space>(u64(cell + 2 * word)) : found[0];

    auto unless_stale = [&](u64 reader) { return is_plainly_replaced<space>(reader, own) ? 0 : reader; };
    u64 reader = unless_stale(found[0].reader);
    Doubtful writers;
    u32 written = 15;
#pragma unroll
    for (Records records : found) {
      writers.add_if(!is_plainly_harmless<space>(records.writer, own), records.writer);
      writers.are_alike &= unless_stale(records.reader) == reader;
      written &= records.writer;
    }
    if (!writers.are_alike || (must_be_written && written != 15)) return false;

    u64 kept = with_read<space>(now, reader, own);
#pragma unroll
    for (u32 word = 0; word < kVectorWords; word++)
      if (kept != reader && word < words) write_reader<space>(cell + 2 * word, kept);
    if (kept == reader || look) return follows_writer<space>(now, writers.record, own);
  }
}

// For an aligned access, whose first word has this cell. Unless it `may_be_wide`, it has no more than a word.
template <u32 space, u32 op, bool may_be_wide>
CUDAINSTR_INLINE bool is_in_order(const Moment &now, Record *cell, u32 address, const SiteHead &site,
                                  bool must_be_written) {
  if (!(site.number & kNumberedSites)) return false;
  u32 bytes = site.size >= 4 ? 15 : (site.size * 2 - 1) << address % 4;
  u64 own = record_of(now, site.number) | bytes << kBytesShift;
  u32 words_left = may_be_wide ? (site.size + 3) / 4 : 1;
#pragma nounroll
  while (op != kAtomic && words_left > 1) {
    u32 words = words_left >= kVectorWords ? kVectorWords : 2;
    if (!(op == kLoad ? is_routine_vector_read<space>(now, cell, own, words, must_be_written)
                      : is_routine_vector_write<space>(now, cell, own, words)))
      break;
    words_left -= words;
    cell += 2 * words;
  }
#pragma nounroll
  for (; words_left; words_left--, cell += 2)
    if (!(op == kLoad    ? is_routine_read<space>(now, cell, own, must_be_written)
          : op == kStore ? is_routine_write<space>(now, cell, own)
                         : is_routine_atomic<space>(now, cell, own, must_be_written)))
      return false;
  return true;
}

// The same without the race check. It leaves atomics to `check_words`.
template <u32 space, u32 op>
CUDAINSTR_INLINE bool is_written(u64 shadow, u32 stride, u64 address, const SiteHead &site,
                                 bool must_be_written) {
  if (op == kAtomic) return false;
  u32 bytes = site.size >= 4 ? 15 : (site.size * 2 - 1) << address % 4, written = 15;
#pragma nounroll
  for (u32 word = 0; word * 4 < site.size; word++)
    written &= note_without_races<space>(shadow + (address / 4 + word) * stride, op, bytes);
  return !(op == kLoad && must_be_written && bytes & ~written);
}

} // namespace cudainstr
