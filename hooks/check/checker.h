// Reaching the checker's state.
#pragma once
#include "../common/ring.h"
#include "checks.h"

#define HOOK extern "C" CUDAINSTR_DEVICE __attribute__((noinline))

namespace cudainstr {

typedef u32 FourWords __attribute__((vector_size(16)));

using Site = CUDAINSTR_GLOBAL CheckedSite;
CUDAINSTR_INLINE bool has_value(Site *site) { return site->traits & kHasValue; }

CUDAINSTR_INLINE CUDAINSTR_GLOBAL Checker *checker() {
  return &((CUDAINSTR_GLOBAL CheckingRecorder *)recorder())->checker;
}

CUDAINSTR_INLINE u32 enabled_checks() { return read_fixed(checker()->checks); }

CUDAINSTR_INLINE bool has_filter() { return !recorder()->selects_all | bool(__cudainstr_module.kernels); }

CUDAINSTR_INLINE bool is_following() { return recorder() && enabled_checks() & kFollowing; }

CUDAINSTR_INLINE bool holds_poison(u64 byte) {
  return *(volatile unsigned char *)byte == (unsigned char)(read_fixed(checker()->poison) >> byte % 4 * 8);
}

// A bit for each of a word's bytes that lies in the range.
CUDAINSTR_INLINE u32 bytes_within(u64 word, u64 start, u64 end) {
  u32 from_start = word < start ? 15 << start % 4 & 15 : 15;
  u32 before_end = end - word < 4 ? (1 << (end - word)) - 1 : 15;
  return from_start & before_end;
}

CUDAINSTR_INLINE u32 mix(u64 key) { return key * 0x9e3779b97f4a7c15 >> 36; }

CUDAINSTR_INLINE CUDAINSTR_GLOBAL Shortcut &shortcut_for(u64 start) {
  // Left to itself, the optimiser makes this a product of 64 bits.
  u32 hash;
  asm("mul.lo.u32 %0, %1, 0x9e3779b1;" : "=r"(hash) : "r"(u32(start)));
  return checker()->shortcuts[hash / u32((1ull << 32) / kShortcuts)];
}

template <class T> CUDAINSTR_INLINE T fetch_or(CUDAINSTR_GLOBAL T &word, T bits) {
  return __scoped_atomic_fetch_or(&word, bits, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

template <class T> CUDAINSTR_INLINE T exchange(CUDAINSTR_GLOBAL T &word, T value) {
  return __scoped_atomic_exchange_n(&word, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

// Sees what the block's own threads wrote, which the multiprocessor's cache can answer. clang makes an atomic load
// or store of any scope volatile, and that goes past the cache.
template <class T> CUDAINSTR_INLINE T read_in_block(CUDAINSTR_GLOBAL T &word) {
  u64 wide;
  u32 narrow;
  if (sizeof(T) == 8)
    asm volatile("ld.relaxed.cta.global.u64 %0, [%1];" : "=l"(wide) : "l"(&word) : "memory");
  if (sizeof(T) == 4)
    asm volatile("ld.relaxed.cta.global.u32 %0, [%1];" : "=r"(narrow) : "l"(&word) : "memory");
  if (sizeof(T) == 1)
    asm volatile("ld.relaxed.cta.global.u8 %0, [%1];" : "=r"(narrow) : "l"(&word) : "memory");
  return sizeof(T) == 8 ? wide : narrow;
}

CUDAINSTR_INLINE FourWords read_four_in_block(CUDAINSTR_GLOBAL void *first) {
  u32 words[4];
  asm volatile("ld.relaxed.cta.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(first)
               : "memory");
  return FourWords{words[0], words[1], words[2], words[3]};
}

// The first half of a site, in one load.
struct SiteHead {
  int offset;
  u32 size;
  unsigned char op, strength, alignment, traits;
  u32 number;
};

CUDAINSTR_INLINE SiteHead head_of(Site *site) {
  return __builtin_bit_cast(SiteHead, read_four_in_block(site));
}

// In two loads that are in flight together.
CUDAINSTR_INLINE Shortcut read_shortcut(u64 start) {
  auto *halves = (CUDAINSTR_GLOBAL FourWords *)&shortcut_for(start);
  FourWords both[] = {read_four_in_block(halves), read_four_in_block(halves + 1)};
  return __builtin_bit_cast(Shortcut, both);
}

template <class T> CUDAINSTR_INLINE void write_in_block(CUDAINSTR_GLOBAL T &word, T value) {
  if (sizeof(T) == 8)
    asm volatile("st.relaxed.cta.global.u64 [%0], %1;" : : "l"(&word), "l"(u64(value)) : "memory");
  if (sizeof(T) == 4)
    asm volatile("st.relaxed.cta.global.u32 [%0], %1;" : : "l"(&word), "r"(u32(value)) : "memory");
  if (sizeof(T) == 1)
    asm volatile("st.relaxed.cta.global.u8 [%0], %1;" : : "l"(&word), "r"(u32(value)) : "memory");
}

CUDAINSTR_INLINE void note_shortage(Shortage what) { fetch_or(checker()->shortages, u32(what)); }

} // namespace cudainstr
