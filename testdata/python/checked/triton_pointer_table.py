"""A table of pointers outlives the tensors that it points to."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def sum_each(pointers, out, BLOCK: tl.constexpr):
    x = tl.load(pointers + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    values = tl.load(x + tl.arange(0, BLOCK))  #! use-after-free
    tl.store(out + tl.program_id(0), tl.sum(values))


out = torch.empty(3, device="cuda")
tensors = [torch.ones(256).cuda() for _ in range(3)]
pointers = torch.tensor([tensor.data_ptr() for tensor in tensors]).cuda()
if BUG:
    del tensors
sum_each[(3,)](pointers, out, 256)
assert BUG or out.cpu().sum() == 768
