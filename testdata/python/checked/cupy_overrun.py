"""A raw kernel runs past its array, on a second thread of the host."""

import sys
from concurrent.futures import ThreadPoolExecutor

import cupy

BUG = "bug" in sys.argv
SOURCE = """
extern "C" __global__ void fill(float *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = 1;  //! out-of-bounds
}
"""


def work():
    out = cupy.empty(100, cupy.float32)
    cupy.RawKernel(SOURCE, "fill")((1,), (128,), (out, cupy.int32(100 + BUG)))
    return out.sum()


cupy.ones(50)
with ThreadPoolExecutor() as pool:
    assert pool.submit(work).result() == 100
