// What shadow memory holds.
//
// Each word has a cell. Its first four bits tell which bytes were ever written. With the race check, a cell is
// two records, of the last write and of a recent read:
//
//   when:36  asynchronous:1  site:14  lane:5  bytes:4  ever written, or the kinds of other readers:4
//
// `when` is a segment's number in global memory. In shared memory it is a stamp, a rank if there are clocks, and a warp; an
// asynchronous access has what will complete it in place of the stamp, as asynchrony.h says. An access leaves its
// record and then looks at the other, so of two that race at least one sees the other, whatever their timing.
#pragma once
#include "blocks.h"

namespace cudainstr {

using Record = CUDAINSTR_GLOBAL u64;

constexpr u32 kBytesShift = 4, kLaneShift = 8, kSiteShift = 13, kWhenShift = 28;
constexpr u64 kAsynchronous = 1 << 27;
enum OtherReaders : u64 { kInOtherLane = 1, kInOtherWarp = 2, kInOtherBlock = 4 };

constexpr u64 kWholeWord = 15 << kBytesShift, kWhoAndWhen = ~0ull << kWhenShift | 31 << kLaneShift;

constexpr u32 kVectorWords = 4;

struct Records {
  u64 writer, reader;
};

template <u32 space> CUDAINSTR_INLINE Records read_records(u64 cell) {
  Records found;
  if (space == kShared)
    asm volatile("ld.relaxed.cta.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(found.writer), "=l"(found.reader)
                 : "l"(cell)
                 : "memory");
  else
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(found.writer), "=l"(found.reader)
                 : "l"(cell)
                 : "memory");
  return found;
}

// Or of an earlier request that its warp made at that site, with no synchronisation between.
CUDAINSTR_INLINE bool are_of_one_request(u64 record, u64 other) { return !((record ^ other) >> kSiteShift); }

// These two put back the record that `own` displaced, so that another hook can start afresh. Lanes that store to one word
// displace each other. Only the first of them holds the record that matters, and it finds its own gone.
//
// This one needs no loop, and so no more registers. It may erase what another warp left meanwhile, but that warp has seen
// this request's record.
CUDAINSTR_INLINE void take_back_word(Record *cell, u64 own, u64 displaced) {
  if (!are_of_one_request(displaced, own)) exchange(cell[0], displaced);
  compare_and_swap(cell[0], own | 15, displaced);
}

// This one keeps the bytes that others have marked as written meanwhile.
CUDAINSTR_INLINE void take_back_bytes(Record *cell, u64 own, u64 displaced) {
  u64 left = own | (displaced & 15) | (own >> kBytesShift & 15);
#pragma nounroll
  while (true) {
    u64 seen = compare_and_swap(cell[0], left, displaced);
    if (seen == left || are_of_one_request(displaced, own) || !are_of_one_request(seen, own)) return;
    left = seen;
    displaced |= seen & 15;
  }
}

// Of two records of shared memory.
CUDAINSTR_INLINE bool has_barrier_between(u64 record, u64 own) {
  return u32((record ^ own) >> 32) >> (kWhenShift + 5 + kTickBits - 32);
}

} // namespace cudainstr
