// What the files that wrap allocations and copies share.
#pragma once

#include "session.h"

namespace cudainstr {

// It also attaches, so that the hooks are on before a launch by a route that the shim does not see.
Context &report_allocation(Session &, u64 address, size_t size, AllocationKind, std::string_view symbol = {});
// Call it before the free: after that, another thread may already have been given the address.
void report_free(u64 address);

// Mapped memory that has become a pool's.
void forget_mappings(u64 start, size_t size);

// What a graph will write counts as written from now on.
void written_by_node(Session &, const CUDA_MEMCPY3D &);
void written_by_node(Session &, const CUDA_MEMSET_NODE_PARAMS &);

// Call when an event has been recorded. It needs no lock.
void note_event_for_pytorch();

} // namespace cudainstr
