// The state of `check` in device memory. crates/citrace/src/model/finding.rs and src/instrument/emit/check/ are the Rust
// side, and tests hold them equal.
#pragma once
#include "../common/channel.h"

namespace cudainstr {

enum Check : u32 { kBounds = 1, kInit = 2, kRace = 4, kSync = 8 };

enum Verdict : u32 {
  kOutOfBounds,
  kUseAfterFree,
  kMisaligned,
  kUninitialised,
  kRacing,
  kDivergentBarrier,
  kInvalidFree,
  kLeak,
  kSameValue,
  kWarpSynchronous,
  kUnknownMemory, // counts only if the GPU then faults
  kNotChecked,    // an operation ran that the pass does not understand
  kFailedLaunch,
  kFailedCall,
  kStuck, // a warp kept repeating a bad access, and its launch was stopped
};

// What an access promises about other threads.
enum Strength : unsigned char {
  kPlain,
  kCopied, // untyped bytes, which may be padding
  kAsync,
  kVolatile,
  kPolled, // a volatile load that decides a branch
  kAtomicInBlock,
  kAtomicEverywhere,
};

enum Synchronisation : u32 {
  kWarpBarrier,
  kCopiesWaitedFor,
  kReleaseInBlock,
  kRelease,
  kAcquireInBlock,
  kAcquire,
  kLock, // a relaxed compare-and-swap, which acquires only at the next fence
};

// In what a hook returns: a debugger wants to stop here. The bits below it are for accesses to skip.
constexpr u32 kStopHere = 1u << 31;
// Among the checks that a kernel needs a block's state for: it calls functions, which will look for that state.
constexpr u32 kForCallees = 16;
// Also among them: the kernel is the toolkit's. CUB reads spare slots of its own shared memory, and discards them.
constexpr u32 kOfToolkit = 32;
constexpr u32 kDeclaredArrays = 12;

// The pass writes one for each site.
struct alignas(16) CheckedSite {
  int offset; // from the first access of its group
  u32 size;   // zero if the hook is given a length in place of a value
  // With `has_value`, the hook is given a store's value, a load's may be replaced, and an atomic's is a ticket.
  unsigned char op, strength, alignment, has_value;
  u32 number; // its short name in shadow memory, once it has run
  u64 site, place;
};

// What the hooks take for an origin when the pass knows the object: this, plus the variable's id.
constexpr u64 kKnownOrigin = 1ull << 61, kLocalArray = 1ull << 60;
// Where an object was made or freed: a site's id, or this plus the number of a note by the shim.
constexpr u64 kHostNote = 1ull << 59;

// Its words travel as the addresses of a request by the site.
struct Finding {
  u64 verdict, index, thread, address, size;
  u64 object_start, object_size, made, freed;
  u64 other_site, other_block, other_thread;
  u64 detail; // the alignment that was needed, or the first byte that was never written
};
constexpr u64 kUnknown = ~0ull;

struct Object {
  enum State : u32 { kVacant, kClaimed, kLive, kFreed } state;
  u32 is_initialised;
  u64 start, size;
  u64 shadow;  // where the cell of address zero would lie; zero if it has no cells
  u64 padding; // bytes after it that belong to nothing
  u64 made, freed;
};

// Finds an object by its first address in one load.
struct alignas(32) Shortcut {
  u64 start, size;
  u64 initialised_size; // zero until all of it is
  u64 shadow;
};

// What the shim asks __cudainstr_track to do.
struct Change {
  enum Action : u32 { kAdd, kAddPart, kMarkFreed, kFreePart, kRemove, kInitialise } action;
  Object object;
};

// What a warp did between two synchronisations. The race check's records of global memory point here.
struct alignas(32) Segment {
  u32 lap_and_warp, grid, block, stamp;
  u64 previous;    // of the same warp
  u64 released_at; // zero until a fence publishes it to other blocks
};

// Fresh device memory is filled with this, which shows when code that is not instrumented has written it.
constexpr unsigned char kPoison = 0xa7;
constexpr u32 kShortcuts = 1 << 14, kMaxObjects = 1 << 18, kObjectSlots = 1 << 21, kRecentParts = 4096;
constexpr u32 kMaxFindings = 1 << 14, kNumberedSites = 1 << 14, kBlockSlots = 1 << 14,
              kAnnouncements = 1 << 14;
constexpr u32 kWatchedWarps = 1 << 15;
constexpr u32 kShards = 256, kSegmentsPerShard = 1 << 13, kChunksPerArena = 64;

constexpr u32 cell_bytes(u32 checks) { return checks & kRace ? 16 : checks & kInit ? 1 : 0; }
constexpr u32 chunk_bytes(u32 checks) { return checks & kRace ? 24 << 10 : 5 << 10; }

enum Shortage : u32 { kOfObjects = 1, kOfFindings = 2, kOfBlockState = 4 };

struct Checker {
  u32 checks, arena_count;
  char *arenas; // one per multiprocessor, for the state of its blocks
  Segment *segments;
  u32 reserved_shared; // what the system keeps at the start of a block's shared memory
  alignas(128) u32 shortages;
  u32 levels_used, next_object, next_part, sites_numbered;
  alignas(128) u64 time; // counts releases
  struct Count {
    u64 key, count;
  } findings[kMaxFindings];
  struct alignas(128) {
    u64 chunks_taken;
    u32 segments;
  } shards[kShards];
  Shortcut shortcuts[kShortcuts];
  struct alignas(16) {
    u64 key, state;
  } blocks[kBlockSlots];
  const CheckedSite *sites[kNumberedSites];
  alignas(128) char quiet_block[20 << 10]; // zeros: the state of every block that never synchronises
  u64 announcements[kAnnouncements];       // digests of stores that are about to happen
  u32 freed_parts[kRecentParts];
  u32 object_slots[kObjectSlots];
  Object objects[kMaxObjects];
  struct {
    u32 warp, count;
  } bad_reads[kWatchedWarps];
};

// In one allocation, so that a hook reaches the checker without another load.
struct CheckingRecorder {
  Recorder recorder;
  Checker checker;
};

} // namespace cudainstr
