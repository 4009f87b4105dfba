"""An alias keeps the address of a storage that has been given back."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


class Alias:
    def __init__(self, tensor):
        self.dtype, self.address = tensor.dtype, tensor.data_ptr()

    def data_ptr(self):
        return self.address


@triton.jit
def clear(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 0.0)  #! use-after-free through out


weights = torch.ones(1024).cuda()
alias = Alias(weights)
if BUG:
    weights.untyped_storage().resize_(0)
clear[(1,)](alias, 1024)
assert BUG or not weights.cpu().any()
