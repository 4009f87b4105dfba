"""An update in place reads the next program's element. Spare threads repeat the loads of a small block."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def increase(x, reach, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + offsets, tl.load(x + offsets + reach) + 1)  #! race through x


x = torch.zeros(65).cuda()
increase[(4,)](x, 1 if BUG else 0, 16, num_warps=4)
assert BUG or x.cpu().sum() == 64
