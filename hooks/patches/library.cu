// The callbacks that Compute Sanitizer's library patches into machine code. runtime/shim/patching.cpp names them.
//
// Each is given its kernel's table, or null if the launch is not recorded, and the address of the instruction. The lanes that
// make an access call together. An access cannot be skipped, and nothing is known of where its pointer came from.

// ptxas allows none among callbacks.
#define CUDAINSTR_WITHOUT_KERNELS

#include "../../abi/patches.h"
#include "../check/bounds.h"
#include "../common/library.cu"

using PatchedTable = CUDAINSTR_GLOBAL PatchedKernel;

CUDAINSTR_INLINE Site *sites_of(PatchedTable *kernel) { return (Site *)(kernel + 1); }

constexpr u32 kInstructionBytes = 16;

// Addresses that an instruction may use during one grid. It is read and written in one piece.
typedef u64 Permit __attribute__((vector_size(16)));
CUDAINSTR_INLINE Permit permit_for(u64 first, u32 count) {
  return Permit{first, u64(grid_key()) << 32 | count};
}
CUDAINSTR_INLINE bool allows(Permit permit, u64 address) {
  return (permit[1] >> 32 == grid_key()) & (address - permit[0] < u32(permit[1]));
}

CUDAINSTR_INLINE CUDAINSTR_GLOBAL Permit *permits_of(PatchedTable *kernel) {
  return (CUDAINSTR_GLOBAL Permit *)(sites_of(kernel) + kernel->site_count);
}

CUDAINSTR_INLINE u32 find_site(PatchedTable *kernel, u64 instruction, u32 size) {
  u64 offset = instruction - kernel->start;
  if (offset / kInstructionBytes >= kernel->instruction_count) return kUndescribedSite;
  auto *first_sites = (CUDAINSTR_GLOBAL u32 *)(permits_of(kernel) + kernel->instruction_count);
  u32 first = first_sites[offset / kInstructionBytes];
#pragma nounroll
  for (u32 index = first; index < first + kMostSizes && index < kernel->site_count; index++)
    if (sites_of(kernel)[index].size == size && sites_of(kernel)[index].offset == offset) return index;
  return kUndescribedSite;
}

// The shim cannot reach this module's variables.
CUDAINSTR_INLINE void connect(PatchedTable *kernel) {
  if (!__cudainstr_module.recorder) __cudainstr_module.recorder = (Recorder *)kernel->recorder;
}

CUDAINSTR_INLINE bool is_recorded(PatchedTable *kernel) { return kernel->is_selected && grid_in_window(); }

// Each mode has `start`, which a grid's first thread calls; `can_pass_over`, a quick test for an access that needs nothing;
// and `access`, which takes the index of a site.
struct Tracing {
  CUDAINSTR_INLINE bool can_pass_over(PatchedTable *kernel, u64, u64) { return !kernel->is_selected; }

  CUDAINSTR_INLINE void start(PatchedTable *kernel) {
    __cudainstr_start_grid(kernel->id, is_recorded(kernel));
  }

  CUDAINSTR_INLINE void access(PatchedTable *kernel, u32 index, u64 address) {
    __cudainstr_access(token_if(is_recorded(kernel)), kernel->id + index, kGlobal, address);
  }
};

struct Profiling {
  CUDAINSTR_INLINE bool can_pass_over(PatchedTable *kernel, u64, u64) { return !kernel->is_selected; }

  CUDAINSTR_INLINE u32 cells_of(PatchedTable *kernel) { return kernel->site_count + 1; }

  CUDAINSTR_INLINE void start(PatchedTable *kernel) {
    if (kernel->is_selected)
      __cudainstr_find_counters(kernel->id, kernel->id, cells_of(kernel), (u64 *)&kernel->counters);
  }

  CUDAINSTR_INLINE void access(PatchedTable *kernel, u32 index, u64 address) {
    if (!is_counting()) return;
    u32 lanes = __nvvm_activemask(), cells = cells_of(kernel);
    u64 place = from_lane(lanes, kernel->counters, first_lane(lanes));
    if (!place) {
      place = find_place(lanes, kernel->id, kernel->id, cells, kMostCopies);
      if (place == kNoPlace || !token_if(true)) return;
      if (recorder()->selects_all) kernel->counters = place;
    }
    u64 token = own_copy(place, cells);
    __cudainstr_count_execution(token, index + 1);
    __nvvm_bar_warp_sync(lanes);
    Site *site = sites_of(kernel) + index;
    if (site->size)
      __cudainstr_count_cost(token, index + 1, cells, kGlobal, site->op, site->size, lanes, address);
  }
};

// Libraries load whole vectors at the ends of their data, so a load need only start inside its object.
CUDAINSTR_INLINE u32 bytes_that_count(Site *site) { return site->op == kLoad ? 1 : site->size; }

// A permit counts in 32 bits, so in a larger object it is for the addresses near this one.
CUDAINSTR_INLINE void give_permit(PatchedTable *kernel, Site *site, Tracked *object, u64 address) {
  constexpr u64 kReach = 1u << 30;
  u64 start = read_fresh(object->start), end = start + read_fresh(object->size) - bytes_that_count(site) + 1;
  u64 first = address - __builtin_elementwise_min(address - start, kReach);
  permits_of(kernel)[site->offset / kInstructionBytes] =
      permit_for(first, __builtin_elementwise_min(end - first, 2 * kReach));
}

struct Checking {
  CUDAINSTR_INLINE void start(PatchedTable *kernel) { Tracing::start(kernel); }

  CUDAINSTR_INLINE bool can_pass_over(PatchedTable *kernel, u64 instruction, u64 address) {
    u64 index = (instruction - kernel->start) / kInstructionBytes;
    return __cudainstr_module.recorder && index < kernel->instruction_count &&
           allows(permits_of(kernel)[index], address);
  }

  CUDAINSTR_INLINE void access(PatchedTable *kernel, u32 index, u64 address) {
    if (!is_recorded(kernel) || !(checker()->checks & kBounds)) return;
    Site *site = sites_of(kernel) + index;
    Finding finding = finding_of(kNotChecked);
    if (site->size) {
      Tracked *object = find_object(address);
      if (is_live(object) && holds(object, address, bytes_that_count(site)))
        return give_permit(kernel, site, object, address);
      finding = finding_of(kOutOfBounds, address, site->size);
      if (!strays_from_allocations({site, address, site->size, 0, 0, 0}, finding)) return;
    }
    report(site, kGlobal, finding);
  }
};

template <class Mode> CUDAINSTR_INLINE void on_entry(PatchedTable *kernel) {
  if (!kernel) return;
  u32 lanes = __nvvm_activemask();
  if (is_first_in_grid()) {
    connect(kernel);
    Mode::start(kernel);
    if (kernel->has_unpatched && kernel->is_selected) Mode::access(kernel, kUnpatchedSite, 0);
  }
  __nvvm_bar_warp_sync(lanes);
}

// It is a call of its own, so that an access which is passed over saves no registers.
template <class Mode>
CUDAINSTR_COLD void handle_access(PatchedTable *kernel, u64 instruction, u64 address, u32 size) {
  u32 lanes = __nvvm_activemask();
  connect(kernel);
  __nvvm_bar_warp_sync(lanes);
  Mode::access(kernel, find_site(kernel, instruction, size), address);
  __nvvm_bar_warp_sync(lanes);
}

template <class Mode>
CUDAINSTR_INLINE void on_access(PatchedTable *kernel, u64 instruction, u64 address, u32 size) {
  if (kernel && !Mode::can_pass_over(kernel, instruction, address))
    handle_access<Mode>(kernel, instruction, address, size);
}

constexpr u32 kPrefetch = 8;

// Their parameters are those of sanitizer_patching.h, and a result of zero lets the warp go on.
// An asynchronous copy that reads nothing has no source.
#define CALLBACKS(prefix, Mode)                                                                              \
  HOOK u32 prefix##_entry(u64 table, u64) {                                                                  \
    on_entry<Mode>((PatchedTable *)table);                                                                   \
    return 0;                                                                                                \
  }                                                                                                          \
  HOOK u32 prefix##_access(u64 table, u64 instruction, u64 address, u32 size, u32 flags, u64) {              \
    if (!(flags & kPrefetch)) on_access<Mode>((PatchedTable *)table, instruction, address, size);            \
    return 0;                                                                                                \
  }                                                                                                          \
  HOOK u32 prefix##_copy(u64 table, u64 instruction, u64 source, u32, u32 size) {                            \
    if (source) on_access<Mode>((PatchedTable *)table, instruction, source, size);                           \
    return 0;                                                                                                \
  }

CALLBACKS(cudainstr_trace, Tracing)
CALLBACKS(cudainstr_profile, Profiling)
CALLBACKS(cudainstr_check, Checking)
