"""Tensors are freed while a slow stream has yet to use them, which is right. One is too short."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)  #! out-of-bounds through out


slow, quick = torch.cuda.Stream(), torch.cuda.Stream()
for turn in range(20):
    for stream in (slow, quick):
        with torch.cuda.stream(stream):
            if stream is slow:
                torch.cuda._sleep(1_000_000)
            out = torch.empty(1000 + turn, device="cuda")
            fill[(2,)](out, 1000 + turn + BUG, 1024)
torch.cuda.synchronize()
assert out.all()
