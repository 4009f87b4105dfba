"""Programs write 1- and 2-byte elements side by side, and one too many each."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def label(out, width, written, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0) * width + offsets, tl.program_id(0), offsets < written)  #! race through out


for dtype in (torch.int8, torch.float16):
    out = torch.zeros(8 * 5 + 1, dtype=dtype).cuda()
    label[(8,)](out, 5, 6 if BUG else 5, 8)
    assert BUG or out.cpu().sum() == 5 * 28
