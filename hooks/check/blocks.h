// The state of a running block: its clocks, and the shadow of its shared memory.
//
// A block takes chunks of its multiprocessor's arena when it starts, and its last thread gives them back. Device
// functions find them through a table.
#pragma once
#include "checker.h"

namespace cudainstr {

// A stamp is a count of block barriers, and below that a count of the warp's other synchronisations since.
constexpr u32 kTickBits = 10, kLastTick = (1 << kTickBits) - 1, kStampBits = 31;
constexpr u32 kExitSlots = 4;
// On sm_80 and later, the system keeps this much at the start of a block's shared memory.
constexpr u32 kReservedShared = __CUDA_ARCH__ >= 800 ? 1024 : 0;

struct WarpState {
  u32 stamp;
  u32 released;    // what it did before this stamp is published to its block
  u32 acquired_in; // the last epoch, plus one, in which it may have seen another's signal
  u32 segment_stamp;
  u64 segment;
  u32 is_locking;
};

struct alignas(16) ThreadState {
  u32 epoch;
  u32 synced, waited; // the stamps after its last __syncwarp, and its last wait for asynchronous copies
};

struct alignas(16) BlockState {
  u32 shared_bytes, cells_offset, threads_left, has_unseen_writes;
  u64 acquired_at; // the latest time at which one of its threads may have seen another block's signal
  u64 barriers[2]; // by the epoch's parity: the epoch, and the place of the barrier that ends it
  u64 last_barrier;
  u64 exits[kExitSlots];
  struct {
    u64 start, size, origin;
  } arrays[kDeclaredArrays];
  WarpState warps[32];
};

using Block = CUDAINSTR_GLOBAL BlockState;

CUDAINSTR_INLINE u32 threads_in_block() {
  return __nvvm_read_ptx_sreg_ntid_x() * __nvvm_read_ptx_sreg_ntid_y() * __nvvm_read_ptx_sreg_ntid_z();
}
CUDAINSTR_INLINE CUDAINSTR_GLOBAL ThreadState &thread_state(Block *block, u32 thread) {
  return ((CUDAINSTR_GLOBAL ThreadState *)(block + 1))[thread];
}
CUDAINSTR_INLINE u32 epoch_of(u32 stamp) { return stamp >> kTickBits; }

CUDAINSTR_INLINE u32 shared_bytes() {
  u32 bytes;
  asm("mov.u32 %0, %%total_smem_size;" : "=r"(bytes));
  return kReservedShared + bytes;
}

CUDAINSTR_INLINE u32 cells_offset() { return sizeof(BlockState) + threads_in_block() * sizeof(ThreadState); }

// The system's part of shared memory has no cells.
CUDAINSTR_INLINE u32 state_bytes() {
  return cells_offset() + (shared_bytes() - kReservedShared) / 4 * cell_bytes(checker()->checks);
}

CUDAINSTR_INLINE u64 chunk_run() {
  u32 chunk = chunk_bytes(checker()->checks);
  return ~0ull >>
         (kChunksPerArena - __builtin_elementwise_min((state_bytes() + chunk - 1) / chunk, kChunksPerArena));
}

CUDAINSTR_INLINE u64 block_key() { return (u64(grid_key()) << 32 | u32(block_in_grid())) + 1; }
CUDAINSTR_INLINE auto &block_slot(u64 key, u32 probe) {
  return checker()->blocks[(mix(key) + probe) % kBlockSlots];
}
constexpr u32 kBlockProbes = 64;

CUDAINSTR_INLINE u64 take_chunks() {
  u64 run = chunk_run();
#pragma nounroll
  for (u32 step = 0; step < checker()->arena_count; step++) {
    u32 arena = (__nvvm_read_ptx_sreg_smid() + step) % checker()->arena_count;
    auto &taken = checker()->shards[arena].chunks_taken;
    u64 seen = read_fresh(taken);
#pragma nounroll
    for (u32 first = 0; first <= u32(__builtin_clzll(run));) {
      if (seen & run << first) {
        first += 64 - __builtin_clzll(seen >> first & run);
      } else if (u64 before = compare_and_swap(taken, seen, seen | run << first); before != seen) {
        seen = before;
      } else {
        return u64(checker()->arenas) + u64(arena * kChunksPerArena + first) * chunk_bytes(checker()->checks);
      }
    }
  }
  return 0;
}

CUDAINSTR_INLINE void open_block() {
  u64 key = block_key();
#pragma nounroll
  for (u32 probe = 0; probe < kBlockProbes; probe++) {
    if (compare_and_swap(block_slot(key, probe).key, 0ull, key)) continue;
    u64 state = take_chunks();
    write_through(block_slot(key, probe).state, state);
    if (state) return;
    write_through(block_slot(key, probe).key, 0ull);
    break;
  }
  note_shortage(kOfBlockState);
}

// The slot's index, or kBlockProbes.
CUDAINSTR_INLINE u32 find_block_slot(u64 key) {
  u32 probe = 0;
#pragma nounroll
  while (probe < kBlockProbes && read_fresh(block_slot(key, probe).key) != key) probe++;
  return probe;
}

CUDAINSTR_INLINE Block *find_block() {
  u64 key = block_key();
  u32 probe = find_block_slot(key);
  return (Block *)(probe < kBlockProbes ? read_fresh(block_slot(key, probe).state) : 0);
}

CUDAINSTR_INLINE void close_block(Block *block) {
  u32 chunk = u32(u64(block) - u64(checker()->arenas)) / chunk_bytes(checker()->checks);
  write_through(block_slot(block_key(), find_block_slot(block_key())).key, 0ull);
  fetch_add(checker()->shards[chunk / kChunksPerArena].chunks_taken,
            -(chunk_run() << chunk % kChunksPerArena));
}

} // namespace cudainstr
