// The driver's functions that give memory which `check` can neither pad nor hold back: mapped, imported or a graph's.
#include "interpose.h"
#include "memory.h"

using namespace cudainstr;

// The ends of the ranges that cuMemMap has mapped, by their starts. It needs the session's lock.
static std::map<u64, u64> &mappings() {
  static auto *ends = new std::map<u64, u64>;
  return *ends;
}

// A program grows a buffer by mapping more behind it, so `check` takes mappings that touch as one object. As with
// registered memory, it cannot pad that, poison it or hold it back.
static void track_mappings_around(Session &session, u64 address) {
  auto first = mappings().upper_bound(address);
  if (first == mappings().begin() || (--first)->second <= address || !session.checking.is_on()) return;
  auto last = first;
  while (first != mappings().begin() && std::prev(first)->second == first->first) --first;
  while (mappings().count(last->second)) ++last;
  // Running kernels may use the shadow of the object that this one replaces.
  if (first != last) REAL(cuCtxSynchronize)();
  session.checking.add(session.attach(), (const void *)first->first, last->second - first->first,
                       message::kRegistered);
}

void cudainstr::forget_mappings(u64 start, size_t size) {
  mappings().erase(mappings().lower_bound(start), mappings().lower_bound(start + size));
}

static void add_mapping(Session &session, u64 start, size_t size) {
  if (is_growing_pool) return session.pools.add_pool(start, size, true);
  report_allocation(session, start, size, message::kDevice);
  mappings()[start] = start + size;
  track_mappings_around(session, start);
}

static void remove_mappings(Session &session, u64 start, size_t size) {
  session.pools.release_all_within(start, size);
  auto mapping = mappings().lower_bound(start);
  while (mapping != mappings().end() && mapping->first < start + size) {
    report_free(mapping->first);
    if (session.checking.is_on()) REAL(cuCtxSynchronize)();
    session.checking.drop((const void *)mapping->first, message::kRegistered);
    mapping = mappings().erase(mapping);
  }
  track_mappings_around(session, start - 1);
  track_mappings_around(session, start + size);
}

// Another process or API has allocated it, so only the driver knows its size.
static void add_import(Session &session, CUdeviceptr address, size_t size = 0) {
  CUdeviceptr start = address;
  if (!size && REAL(cuMemGetAddressRange)(&start, &size, address)) return;
  Context &context = report_allocation(session, start, size, message::kDevice);
  session.checking.add_imported(context, (const void *)start, size);
}

static void remove_import(Session &session, CUdeviceptr address) {
  report_free(address);
  session.checking.drop((const void *)address, message::kRegistered);
}

static void add_node_memory(Session &session, const CUDA_MEM_ALLOC_NODE_PARAMS &node) {
  Context &context = report_allocation(session, node.dptr, node.bytesize, message::kStreamOrdered);
  session.checking.add_of_graph(context, (const void *)node.dptr, node.bytesize);
}

static void add_any_node(Session &session, const CUgraphNodeParams &node) {
  if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
    add_node_memory(session, (const CUDA_MEM_ALLOC_NODE_PARAMS &)node.alloc);
  if (node.type == CU_GRAPH_NODE_TYPE_MEMCPY) written_by_node(session, node.memcpy.copyParams);
  if (node.type == CU_GRAPH_NODE_TYPE_MEMSET)
    written_by_node(session, (const CUDA_MEMSET_NODE_PARAMS &)node.memset);
}

// No hook of this process sees what another writes there.
static CUresult exported(CUresult status, CUdeviceptr address) {
  return on_success(status, [&](Session &session) { session.checking.written_whole((const void *)address); });
}

#undef cuIpcOpenMemHandle

// clang-format off
INTERPOSE(cuMemMap, (CUdeviceptr p, size_t size, size_t offset, CUmemGenericAllocationHandle memory, unsigned long long flags),
          on_success(real(p, size, offset, memory, flags), [&](Session &session) { add_mapping(session, p, size); }))
INTERPOSE(cuMemUnmap, (CUdeviceptr p, size_t size),
          on_success(real(p, size), [&](Session &session) { remove_mappings(session, p, size); }))

INTERPOSE(cuIpcGetMemHandle, (CUipcMemHandle *handle, CUdeviceptr p), exported(real(handle, p), p))
INTERPOSE(cuMemPoolExportPointer, (CUmemPoolPtrExportData *data, CUdeviceptr p), exported(real(data, p), p))
INTERPOSE(cuIpcOpenMemHandle, (CUdeviceptr *p, CUipcMemHandle handle, unsigned flags),
          on_success(real(p, handle, flags), [&](Session &session) { add_import(session, *p); }))
INTERPOSE(cuIpcOpenMemHandle_v2, (CUdeviceptr *p, CUipcMemHandle handle, unsigned flags),
          on_success(real(p, handle, flags), [&](Session &session) { add_import(session, *p); }))
INTERPOSE(cuIpcCloseMemHandle, (CUdeviceptr p), on_success(real(p), [&](Session &session) { remove_import(session, p); }))
INTERPOSE(cuMemPoolImportPointer, (CUdeviceptr *p, CUmemoryPool pool, CUmemPoolPtrExportData *data),
          on_success(real(p, pool, data), [&](Session &session) { add_import(session, *p); }))
INTERPOSE(cuExternalMemoryGetMappedBuffer, (CUdeviceptr *p, CUexternalMemory memory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *buffer),
          on_success(real(p, memory, buffer), [&](Session &session) { add_import(session, *p, buffer->size); }))

INTERPOSE(cuGraphAddMemAllocNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *node),
          on_success(real(out, graph, after, count, node), [&](Session &session) { add_node_memory(session, *node); }))
INTERPOSE(cuGraphAddNode_v2,
          (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *node),
          on_success(real(out, graph, after, edges, count, node), [&](Session &session) { add_any_node(session, *node); }))
// clang-format on
