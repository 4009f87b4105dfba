"""An overrun in a segment that grows by mappings."""

import os
import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)  #! out-of-bounds through out


count = 9_000_001
for _ in range(2):
    tensors = [torch.empty(count, device="cuda") for _ in range(3)]
    fill[(triton.cdiv(count, 1024),)](tensors[1], count + BUG, 1024)
    assert tensors[1].all()
    del tensors
    torch.cuda.empty_cache()
