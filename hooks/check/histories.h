// What launches, copies and frees have touched each word of global memory.
//
// The device knows nothing of streams. A word's cell only names its history, and the collector is told once of each change from
// one history to another, however many words make it. crates/citrace/src/analysis/streams/ then judges those. A name is:
//
//   digest:35  era:4  actor:18  kind:3  bytes:4
//
// The fields after the digest are the tag of the latest touch. The digest is a sum over all touches, so kernels that run side by
// side give few names. A plain store of a whole word starts afresh, and so does a new era, which begins when all work has ended.
#pragma once
#include "findings.h"

namespace cudainstr {

constexpr u32 kTagKindShift = 4, kActorShift = 7, kEraShift = 25, kDigestShift = 29;
constexpr u32 kStrongKind = 4;
// Work that meets more different histories than this drops the rest, and says so.
constexpr u32 kMostTransitions = 1 << 14, kMostLinksFollowed = 32;

CUDAINSTR_INLINE CUDAINSTR_GLOBAL HistoryTables &histories() { return checker()->histories; }

// Who touches memory, and how.
struct Toucher {
  u64 site; // zero for the host's calls
  u32 actor, op;
  bool is_strong;
  u32 flags; // kOverwrites if it may, and kHasAcquired

  // Grids, replayed grids and the host's calls all count from about zero, and must not share their first tags.
  CUDAINSTR_DEVICE u32 tag(u32 bytes) const {
    u32 spread = actor + (site ? actor / kFirstReplayKey : 2) * 0x15555;
    return histories().era % 16 << kEraShift | spread % (1 << 18) << kActorShift |
           (op | is_strong * kStrongKind) << kTagKindShift | bytes;
  }
};

CUDAINSTR_INLINE u64 stirred(u64 bits) {
  bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
  return bits ^ bits >> 29;
}

// Whether the latest touch in a history says all that this one would.
CUDAINSTR_INLINE bool covers(u64 history, u32 tag) {
  u32 latest = history % (1 << kDigestShift), kind = tag >> kTagKindShift & 7,
      its_kind = latest >> kTagKindShift & 7;
  return !((latest ^ tag) >> kActorShift) && !(tag & ~latest & kBytesOfWord) &&
         (kind == its_kind || (kind == kLoad && its_kind == kStore));
}

// Both are written in one piece.
CUDAINSTR_INLINE void read_pair(CUDAINSTR_GLOBAL u64 *pair, u64 &first, u64 &second) {
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(pair));
}

CUDAINSTR_INLINE CUDAINSTR_GLOBAL u64 *link_of(u64 history) {
  return &histories().links[stirred(history) % kHistoryLinks].history;
}

// Without this, two kernels that take turns at a word would make its history grow for ever.
CUDAINSTR_INLINE bool is_in_history(u64 history, u32 tag) {
#pragma nounroll
  for (u32 step = 0; step < kMostLinksFollowed && history; step++) {
    u64 linked, previous;
    read_pair(link_of(history), linked, previous);
    if (linked != history) return false;
    if (covers(previous, tag)) return true;
    history = previous;
  }
  return false;
}

CUDAINSTR_INLINE CUDAINSTR_GLOBAL u64 &budget_of(u32 tag) {
  return histories().budgets[(tag >> kActorShift) % kHistoryBudgets];
}

CUDAINSTR_INLINE bool has_spent_budget(u32 tag) {
  u64 budget = read_fresh(budget_of(tag));
  if (budget >> 32 == tag >> kActorShift) return u32(budget) >= kMostTransitions;
  write_through(budget_of(tag), u64(tag >> kActorShift) << 32);
  return false;
}

// One touch of one word.
struct Turning {
  u64 previous, next, key;

  CUDAINSTR_DEVICE Turning(const Toucher &toucher, u64 from, u32 tag, u32 flags) : previous(from) {
    u64 own = stirred(stirred(toucher.site ^ u64(flags) << 48) ^ (u64(toucher.actor) << 32 | tag));
    u64 digest = (flags & kOverwrites ? 0 : previous >> kDigestShift) + own;
    next = digest << kDigestShift | tag;
    key = (stirred(previous) ^ own) & ~1ull;
  }

  // It holds the key once the collector has been told, and the key plus one if the touch changes nothing.
  CUDAINSTR_DEVICE CUDAINSTR_GLOBAL u64 &memory() const {
    return histories().told[key / 2 % kToldTransitions];
  }
};

// Returns the word's next history.
CUDAINSTR_COLD u64 tell_transition(Toucher toucher, u64 previous, u32 tag, u32 flags, u64 word) {
  Turning turning(toucher, previous, tag, flags);
  if (!(flags & kOverwrites) && is_in_history(previous, tag)) {
    write_through(turning.memory(), turning.key + 1);
    return previous;
  }
  if (has_spent_budget(tag) && previous) {
    flags |= kForgets;
    turning = Turning(toucher, 0, tag, flags);
  }
  if (read_fresh(turning.memory()) == turning.key) return turning.next;
  store_half_if(true, link_of(turning.next), turning.next, flags & kOverwrites ? 0 : turning.previous);
  if (exchange(turning.memory(), turning.key) == turning.key) return turning.next;
  fetch_add(budget_of(tag), 1ull);
  SentTransition sent = {turning.previous, turning.next, toucher.site, toucher.actor,
                         toucher.op,       word,         flags,        thread_in_block()};
  send_words(make_tag(kTransitionSite, kGlobal), sent);
  return turning.next;
}

CUDAINSTR_INLINE void follow_word(const Toucher &toucher, CUDAINSTR_GLOBAL u64 &cell, u64 word, u32 bytes) {
  u32 tag = toucher.tag(bytes),
      flags = bytes | (bytes == kBytesOfWord ? toucher.flags : toucher.flags & ~kOverwrites);
#pragma nounroll
  for (u64 seen = read_fresh(cell);;) {
    u64 previous = (seen ^ tag) >> kEraShift & 15 ? 0 : seen;
    if (covers(previous, tag)) return;
    Turning turning(toucher, previous, tag, flags);
    u64 remembered = read_in_block(turning.memory());
    if (remembered == turning.key + 1) return;
    u64 next =
        remembered == turning.key ? turning.next : tell_transition(toucher, previous, tag, flags, word);
    u64 found = next == previous ? seen : compare_and_swap(cell, seen, next);
    if (found == seen) return;
    seen = found;
  }
}

// Where the cell of address zero would lie, or zero if the address has none.
CUDAINSTR_INLINE u64 history_cells_for(u64 address) {
  u64 page = address >> kHistoryPageShift;
#pragma nounroll
  for (u32 probe = 0; probe < kHistoryPageProbes; probe++) {
    typedef u64 Two __attribute__((vector_size(16)));
    Two entry = *(CUDAINSTR_GLOBAL Two *)&histories().pages[history_page_slot(page, probe)];
    if (entry[0] == page || !entry[0]) return entry[1];
  }
  return 0;
}

// Each lane calls this for itself.
CUDAINSTR_COLD void follow_range(Toucher toucher, u64 start, u64 bytes) {
  u64 end = start + bytes, cells = 0;
#pragma nounroll
  for (u64 word = start & ~3ull; word < end && bytes; word += 4) {
    if (!cells || word % (1 << kHistoryPageShift) == 0) cells = history_cells_for(word);
    if (!cells) return;
    follow_word(toucher, *in_global((u64 *)(cells + word * kHistoryBytesPerByte)), word,
                bytes_within(word, start, end));
  }
}

CUDAINSTR_INLINE Toucher toucher_at(Site *site, bool has_acquired) {
  bool is_strong = site->strength >= kVolatile;
  u32 flags = (site->op == kStore && !is_strong ? kOverwrites : 0) | (has_acquired ? kHasAcquired : 0);
  return {site->site, grid_key(), site->op, is_strong, flags};
}

} // namespace cudainstr
