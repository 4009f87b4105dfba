"""A load that lands in the next tensor, with no gap between the two."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def difference(x, out, count, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    following = tl.load(x + offsets + 1, offsets + 1 < count, other=0)  #! out-of-bounds through x
    tl.store(out + offsets, following - tl.load(x + offsets))


x, neighbour = torch.ones(128).cuda(), torch.ones(128).cuda()
out = torch.empty_like(x)
difference[(1,)](x, out, 129 if BUG else 128, 128)
assert BUG or out.cpu().sum() == -1
