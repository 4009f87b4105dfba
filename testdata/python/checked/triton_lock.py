"""Programs add to one row with no lock."""

import sys

import torch
import triton
import triton.language as tl

BUG = "bug" in sys.argv


@triton.jit
def add_locked(row, lock, LOCKS: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    if LOCKS:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    tl.store(row + offsets, tl.load(row + offsets) + 1)  #! race through row
    if LOCKS:
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)


row, lock = torch.zeros(256).cuda(), torch.zeros(1, dtype=torch.int32).cuda()
add_locked[(8,)](row, lock, not BUG, 256)
assert BUG or row.cpu().sum() == 8 * 256
