"""An overrun in a backward pass, which runs on a thread of PyTorch's own."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 1.0, offsets < count)  #! out-of-bounds through out


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sum()

    @staticmethod
    def backward(context, _):
        gradient = torch.empty(100, device="cuda")
        fill[(1,)](gradient, 100 + BUG, 128)
        return gradient


x = torch.ones(100, device="cuda", requires_grad=True)
Sum.apply(x).backward()
assert x.grad.sum() == 100
