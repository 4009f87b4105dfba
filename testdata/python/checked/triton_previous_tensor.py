"""A stencil reads the last element of the tensor before its own."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def shift(x, out, first, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    before = tl.load(x + offsets - 1, offsets >= first, other=0)  #! out-of-bounds through x
    tl.store(out + offsets, before)


neighbour, x = torch.ones(128).cuda(), torch.ones(128).cuda()
out = torch.empty_like(x)
shift[(1,)](x, out, 0 if BUG else 1, 128)
assert BUG or out.cpu().sum() == 127
