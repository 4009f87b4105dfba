"""A kernel takes an expanded tensor for a contiguous one."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def sum_rows(x, out, row_stride, COLUMNS: tl.constexpr):
    row = tl.program_id(0)
    values = tl.load(x + row * row_stride + tl.arange(0, COLUMNS))  #! out-of-bounds through x
    tl.store(out + row, tl.sum(values))


x = torch.ones(512).cuda().expand(4, 512)
out = torch.empty(4, device="cuda")
sum_rows[(4,)](x, out, x.shape[1] if BUG else x.stride(0), 512)
assert BUG or out.cpu().sum() == 2048
