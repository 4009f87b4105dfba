"""An overrun of a tensor that lives only inside a graph, whose block a larger one has too."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)  #! out-of-bounds through out


def step(count, filled):
    temporary = torch.empty(count, device="cuda")
    fill[(1,)](temporary, filled, 1024)
    return temporary.sum()


step(1000, 1000)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    large = step(1000, 1000)
    small = step(504, 1000 if BUG else 504)
for _ in range(3):
    graph.replay()
assert (large, small) == (1000, 504)
