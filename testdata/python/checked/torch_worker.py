"""An overrun in a forked worker, which its pool then terminates."""

import multiprocessing
import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)  #! out-of-bounds through out


def work(count):
    out = torch.empty(count, device="cuda")
    fill[(1,)](out, count + BUG, 128)
    return float(out.cpu().sum())


with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(work, [50, 100]) == [50, 100]
