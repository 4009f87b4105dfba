"""A compiled function is given a bias that nothing has written."""

import sys

import torch

BUG = "bug" in sys.argv


@torch.compile
def normalise(x, bias):
    return (x + bias).softmax(1)


x = torch.randn(64, 300, device="cuda")
bias = (torch.empty if BUG else torch.zeros)(300, device="cuda")  #! uninitialized-read, allocated here
assert torch.allclose(normalise(x, bias), x.softmax(1))
