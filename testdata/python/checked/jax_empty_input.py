"""A fusion reads a borrowed array that nothing has written."""

import sys

import cupy
import jax

BUG = "bug" in sys.argv
borrowed = (cupy.empty if BUG else cupy.zeros)(1024, cupy.float32)  #! uninitialized-read, allocated here
cupy.cuda.Device().synchronize()
assert jax.jit(lambda x: (x + 1).sum())(jax.dlpack.from_dlpack(borrowed)) == 1024
