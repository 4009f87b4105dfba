"""A raw kernel is given the address of an array that is gone."""

import sys

import cupy

BUG = "bug" in sys.argv
SOURCE = """
extern "C" __global__ void fill(float *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = 1;  //! use-after-free
}
"""

out = cupy.zeros(100, cupy.float32)
address = cupy.uint64(out.data.ptr)
if BUG:
    del out
cupy.RawKernel(SOURCE, "fill")((1,), (128,), (address, cupy.int32(100)))
assert BUG or out.sum() == 100
