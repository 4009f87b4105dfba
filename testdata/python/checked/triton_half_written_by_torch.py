"""PyTorch writes only some rows. The bytes that it writes are all alike, as poison might be."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def invert(image, out, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pixels = tl.load(image + offsets)  #! uninitialized-read through image
    tl.store(out + offsets, 255 - pixels)


image = torch.empty(8, 256, dtype=torch.uint8, device="cuda")
image[: 7 if BUG else 8].fill_(0xA7)
out = torch.empty_like(image)
invert[(8,)](image, out, 256)
assert BUG or (out == 0x58).all()
