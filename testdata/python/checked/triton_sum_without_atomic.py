"""Programs add to one total with a load and a store."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def total(x, out, ATOMIC: tl.constexpr, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if ATOMIC:
        tl.atomic_add(out, part)
    else:
        tl.store(out, tl.load(out) + part)  #! race through out


x, out = torch.arange(1024).cuda(), torch.zeros(1, dtype=torch.int64).cuda()
total[(4,)](x, out, not BUG, 256)
assert BUG or out.cpu() == 1023 * 512
