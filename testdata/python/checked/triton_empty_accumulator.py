"""A sum starts from `torch.empty`, whose block last held zeros, so that the result is right by luck."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def accumulate(total, x, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    so_far = tl.load(total + offsets)  #! uninitialized-read through total
    tl.store(total + offsets, so_far + tl.load(x + offsets))


x = torch.ones(256).cuda()
torch.zeros(256).cuda()
total = torch.empty_like(x) if BUG else torch.zeros(256).cuda()
accumulate[(1,)](total, x, 256)
assert total.cpu().sum() == 256
