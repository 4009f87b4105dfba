"""A guard lets one thread too many through."""

import sys

import numpy
from numba import cuda

# numba-cuda 0.30 needs a name that NumPy 2.5 has dropped.
numpy.row_stack = numpy.vstack

BUG = "bug" in sys.argv


@cuda.jit
def fill(out, last):
    index = cuda.grid(1)
    if index <= last:
        out[index] = 1  #! out-of-bounds


out = cuda.device_array(100)
fill[1, 128](out, 100 if BUG else 99)
assert out.copy_to_host().sum() == 100
