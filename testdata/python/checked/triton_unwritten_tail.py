"""A grid is rounded down, and the next kernel reads what it left out."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def count_up(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, offsets, offsets < count)


@triton.jit
def total(x, out, count, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    values = tl.load(x + offsets, offsets < count, other=0)  #! uninitialized-read through x
    tl.store(out, tl.sum(values))


x, out = (torch.empty(count, dtype=torch.int32, device="cuda") for count in (300, 1))
count_up[(300 // 128 if BUG else triton.cdiv(300, 128),)](x, 300, 128)
total[(1,)](x, out, 300, 512)
assert BUG or out.cpu() == 299 * 150
