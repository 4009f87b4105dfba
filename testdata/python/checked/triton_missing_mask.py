"""The last program runs past a tensor, but not past the block that the pool gave it."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def double(x, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, offsets < 1000)
    tl.store(out + offsets, 2 * values, offsets < count)  #! out-of-bounds through out


x = torch.ones(1000).cuda()
out = torch.empty_like(x)
double[(4,)](x, out, 1024 if BUG else 1000, 256)
assert out.cpu().sum() == 2000
