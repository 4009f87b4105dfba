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


def run(source, result, count, step=1):
    double[(triton.cdiv(count, 128),)](source, step, result, count, 128)  # launch
