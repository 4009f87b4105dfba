"""`torch.compile` launches the user's kernel from code that it generates."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)


@torch.compile  #! out-of-bounds through out, allocated here
def add_ones(x):
    ones = torch.empty_like(x)
    fill[(1,)](ones, x.numel() + BUG, 128)
    return x + ones


x = torch.ones(100, device="cuda")
assert add_ones(x).sum() == 200
