// What the shim tells the collector over their socket.
// src/record/wire.rs is the Rust side, and a test holds the two equal.
#pragma once

#include "../../hooks/common/channel.h"

namespace cudainstr {

// Names the collector's socket, in the abstract namespace.
constexpr char kSocketVariable[] = "CUDAINSTR_COLLECTOR";

// Each kind lists its values, then its text. A reply is a message that has only values.
enum MessageKind : u32 {
  kHello = 1, // rank + 1, or 0. Reply: spaces, first and last block, first and last launch, slots per ring,
              // whether a debugger runs the program, the mode, the checks.
  kImage,     // load bias, start, end; the path of a loaded executable or library.
  kModule,    // an address in its image; its units' ids. Reply: whether --kernel is on, the kernels selected.
  kOpen,      // context, rings. The reply carries the file descriptor of the memory to share.
  kClose,     // context, device, which is being reset.
  kLaunch,    // context, device, instrumented, grid x y z, block x y z, shared bytes, stream,
              // a replay's first key and count of keys; the symbol.
  kAllocation, // device, address, size, kind; a variable's symbol.
  kFree,       // address.
  kCopy,       // direction, destination, source, bytes, stream.
  kGap,        // no values; why something is missing.
  kGoodbye,    // all the program's work is in the rings.
  kFatal,      // no values; why the CPU device ends the program.
  kDebugger,   // From src/debugger/gdb/commands.py, on a connection of its own: a request in JSON.
  kCounts,     // kernel, function, count of cells; the cells summed over their copies, then their samples.
  kNote,       // number; a variable's symbol. Findings name the caller's line by this number.
  kHostFinding, // verdict, address, bytes, the object's start and size, and the notes of its making and freeing.
  kFindingCount, // context, index, count.
  kFailure, // verdict; a line each for the call, the error's name, the kernel's symbol if any, and the cause.
};

enum Mode : u32 { kTrace, kProfile, kCheck };

enum AllocationKind : u32 { kDevice, kManaged, kPinned, kRegistered, kPitched, kStreamOrdered, kSymbol };

// Follows cudaMemcpyKind's values as a direction.
constexpr u32 kFill = 5;

// Followed by the values, the caller's return addresses and the text.
struct MessageHeader {
  u32 kind, value_count, frame_count, text_bytes;
};

} // namespace cudainstr
