"""One of CuPy's own kernels reads an empty array, whose block last held zeros."""

import sys

import cupy

BUG = "bug" in sys.argv
cupy.zeros(1000)
total = (cupy.empty if BUG else cupy.zeros)(1000)  #! uninitialized-read, allocated here
total += cupy.arange(1000)
assert total.sum() == 999 * 500
