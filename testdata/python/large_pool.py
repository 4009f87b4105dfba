"""Leaves a third of the GPU in PyTorch's cache. Shadow memory for that would be larger than the GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 128), 1.0)


torch.empty(torch.cuda.mem_get_info()[1] // 3, dtype=torch.uint8, device="cuda")
out = torch.empty(1 << 20, device="cuda")
fill[(1,)](out)
assert torch.cuda.memory_reserved() > 1 << 30 and out[:128].sum() == 128
