"""For torchrun. Only rank 1 overruns its tensor."""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def fill(out, count):
    offsets = tl.arange(0, 128)
    tl.store(out + offsets, 1.0, offsets < count)


torch.distributed.init_process_group("gloo")
out = torch.empty(100, device="cuda")
fill[(1,)](out, 100 + int(os.environ["RANK"]))
total = out.sum().cpu()
torch.distributed.all_reduce(total)
assert total == 200
torch.distributed.destroy_process_group()
