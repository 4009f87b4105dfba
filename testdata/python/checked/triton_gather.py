"""An index from memory is one too large for its table."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def look_up(table, indices, out, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    found = tl.load(table + tl.load(indices + offsets))  #! out-of-bounds through table
    tl.store(out + offsets, found)


table = torch.ones(512, dtype=torch.uint8).cuda()
indices = torch.arange(64 * 7, 64 * 8).add(int(BUG)).cuda()
out = torch.empty(64, dtype=torch.uint8, device="cuda")
look_up[(1,)](table, indices, out, 64)
assert BUG or out.cpu().sum() == 64
