"""Only one of the candidates needs a mask that the kernel lacks."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128, 512 if BUG else 256)], key=[])
@triton.jit
def fill(out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)  #! out-of-bounds through out


out, spare = torch.empty(768, device="cuda"), torch.empty(768, device="cuda")
fill[lambda chosen: (triton.cdiv(768, chosen["BLOCK"]),)](out)
assert out.cpu().sum() == 768
