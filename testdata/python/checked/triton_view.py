"""A slice is filled with the length of the whole, into the next tensor."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, 7.0, offsets < count)  #! out-of-bounds through out


whole, neighbour = torch.zeros(256).cuda(), torch.zeros(256).cuda()
fill[(1,)](whole[64:], 256 if BUG else 192, 256)
assert whole.cpu().sum() == 7 * 192 and not neighbour.cpu().any()
