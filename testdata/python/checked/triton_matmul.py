"""A pipelined product on tensor cores has no mask on its last rows."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def product(a, b, c, rows, masked_rows, K: tl.constexpr, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, 32):
        inner = start + tl.arange(0, 32)
        of_a = a + row[:, None] * K + inner[None, :]
        left = tl.load(of_a, row[:, None] < masked_rows, other=0.0)  #! out-of-bounds through a
        total += tl.dot(left, tl.load(b + inner[:, None] * TILE + column[None, :]))
    tl.store(c + row[:, None] * TILE + column[None, :], total, row[:, None] < rows)


a, b = torch.ones(100, 256).half().cuda(), torch.ones(256, 64).half().cuda()
c = torch.empty(100, 64, device="cuda")
product[(2,)](a, b, c, 100, 128 if BUG else 100, 256, 64)
assert (c.cpu() == 256).all()
