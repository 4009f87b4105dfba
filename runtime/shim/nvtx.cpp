// Follows any allocator that describes its parts through NVTX's memory extension.
//
// NVTX opens the library that NVTX_INJECTION64_PATH names, and lets it fill in a table of functions. The toolkit may
// lack NVTX's headers, so what is needed of them is declared here. A part's handle is its address.
#include "interpose.h"

using namespace cudainstr;

namespace {

constexpr unsigned short kMemoryModule = 1, kMemoryCompatibility = 0x0102;
constexpr u32 kVirtualAddress = 1, kSubAllocator = 1;

struct NvtxSegment {
  size_t id, slot_count;
  void (**slots)();
};
struct NvtxModule {
  unsigned short version, struct_bytes, id, compatibility;
  size_t segment_count;
  NvtxSegment *segments;
};

struct NvtxRange {
  size_t bytes;
  u64 start;
};
struct NvtxHeap {
  u32 header, reserved, usage, type;
  size_t range_bytes;
  const NvtxRange *range;
};
template <class Element> struct NvtxList {
  const Element &operator[](size_t index) const {
    return *(const Element *)(elements + index * element_bytes);
  }

  size_t count, element_bytes;
  const char *elements;
};
struct NvtxNewRegions {
  u32 header, type;
  const NvtxRange *heap;
  NvtxList<NvtxRange> ranges;
  u64 *handles;
};
template <class Element> struct NvtxBatch {
  u32 header, type;
  NvtxList<Element> list;
};

template <class Use> void with_pools(Use use) {
  on_success(CUDA_SUCCESS, [&](Session &session) { use(session.pools); });
}

// The handle is the heap's range. It is null for one that is not followed.
const NvtxRange *register_heap(void *, const NvtxHeap *heap) {
  if (!heap || heap->type != kVirtualAddress || heap->usage != kSubAllocator || !heap->range) return nullptr;
  // A heap of plain host memory must start no recording.
  if (current_context())
    with_pools([&](Pools &pools) { pools.adopt(heap->range->start, heap->range->bytes); });
  return new NvtxRange(*heap->range);
}

void reset_heap(void *, const NvtxRange *heap) {
  if (heap && current_context())
    with_pools([&](Pools &pools) { pools.free_parts_within(heap->start, heap->bytes, true); });
}

void unregister_heap(void *, const NvtxRange *heap) {
  if (heap && current_context())
    with_pools([&](Pools &pools) { pools.free_parts_within(heap->start, heap->bytes); });
  delete heap;
}

void register_regions(void *, const NvtxNewRegions *regions) {
  if (!regions || regions->type != kVirtualAddress) return;
  for (size_t index = 0; index < regions->ranges.count; index++) {
    NvtxRange range = regions->ranges[index];
    if (regions->handles) regions->handles[index] = range.start;
    // The allocator may have written it already, so it is poisoned only when it is given back.
    NewPart part = {range.start, range.bytes, range.bytes, NewPart::kPoisonedWhenFreed};
    if (current_context()) with_pools([&](Pools &pools) { pools.add_part(part); });
  }
}

void resize_regions(void *, const NvtxBatch<NvtxRange> *regions) {
  if (!regions || regions->type != kVirtualAddress || !current_context()) return;
  for (size_t index = 0; index < regions->list.count; index++)
    with_pools(
        [&](Pools &pools) { pools.resize_part(regions->list[index].start, regions->list[index].bytes); });
}

void unregister_regions(void *, const NvtxBatch<u64> *regions) {
  if (!regions || !current_context()) return;
  for (size_t index = 0; index < regions->list.count; index++)
    with_pools([&](Pools &pools) { pools.free_parts_within(regions->list[index], 1, true); });
}

} // namespace

EXPORT int InitializeInjectionNvtxExtension(NvtxModule *module) {
  // In the order of their slots.
  void (*const functions[])() = {(void (*)())register_heap,  (void (*)())unregister_heap,
                                 (void (*)())reset_heap,     (void (*)())register_regions,
                                 (void (*)())resize_regions, (void (*)())unregister_regions};
  bool is_known = module->id == kMemoryModule && module->compatibility == kMemoryCompatibility;
  if (!is_known || !module->segment_count || module->segments[0].slot_count < std::size(functions))
    return false;
  std::copy(std::begin(functions), std::end(functions), module->segments[0].slots);
  return true;
}
