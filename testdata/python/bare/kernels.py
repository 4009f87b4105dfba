"""Triton kernels that are compiled for sm_90, whatever the machine has."""

import device
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils


class WithoutTorch(CudaDriver):
    def __init__(self):
        self.utils, self.launcher_cls = CudaUtils(), CudaLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _: device.stream.value

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


triton.runtime.driver.set_active(WithoutTorch())


@triton.jit
def double(source, STEP: tl.constexpr, result, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + STEP * offsets, offsets < count)  # load
    tl.store(result + offsets, 2 * values, offsets < count)  # store


@triton.jit
def total(source, result, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(source + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    tl.store(result, tl.load(result) + part)  # total


@triton.jit
def rearrange(source, result, rows, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Masks rows, repeats loads, transposes through shared memory and reduces."""
    row, column = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    tile = tl.zeros((ROWS, COLUMNS), tl.float32)
    for turn in range(2):
        tile += tl.load(source + turn * 4 + row[:, None] * stride + column[None, :], row[:, None] < rows, other=0)
    tile += tl.load(source + column)[None, :] + tl.sum(tile)
    tl.store(result + column[:, None] * ROWS + row[None, :], tl.trans(tile))


@triton.jit
def pipelined(source, result, rows, ROWS: tl.constexpr):
    """Its loads become asynchronous copies."""
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, 32)[None, :]
    tile = tl.zeros((ROWS, 32), tl.float32)
    for start in tl.range(0, 256, 32, num_stages=3):
        tile += tl.load(source + row * 256 + start + column, row < rows, other=0)  # copy
    tl.store(result + row * 32 + column, tile)


def run(source, result, count, step=1):
    double[(triton.cdiv(count, 128),)](source, step, result, count, 128)  # launch
