"""A graph is replayed after a tensor that it captured has been freed."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)  #! use-after-free through out


buffer = torch.empty(1 << 20, device="cuda")
fill[(1,)](buffer, 1024, 1024)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    fill[(1,)](buffer, 1024, 1024)
graph.replay()
if BUG:
    del buffer
graph.replay()
torch.cuda.synchronize()
