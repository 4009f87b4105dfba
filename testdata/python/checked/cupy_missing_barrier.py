"""A raw kernel reverses through shared memory, with no barrier."""

import sys

import cupy

BUG = "bug" in sys.argv
SOURCE = """
extern "C" __global__ void reverse(int *x, bool waits) {
  __shared__ int tile[128];
  tile[threadIdx.x] = x[threadIdx.x];  //! race
  if (waits) __syncthreads();
  x[threadIdx.x] = tile[127 - threadIdx.x];  //! may be uninitialized-read
}
"""

x = cupy.arange(128, dtype=cupy.int32)
cupy.RawKernel(SOURCE, "reverse")((1,), (128,), (x, cupy.bool_(not BUG)))
assert BUG or x[0] == 127
