"""JAX's fusions make an array, and a raw kernel then runs past it."""

import sys

import cupy
import jax
import jax.numpy as jnp

BUG = "bug" in sys.argv
SOURCE = """
extern "C" __global__ void fill(float *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = 1;  //! out-of-bounds
}
"""

x = jax.jit(lambda x: jax.nn.softmax(jnp.sin(x).T @ x).sum(0))(jnp.ones((300, 100)))
assert jnp.allclose(x, 1)
out = cupy.from_dlpack(x)
cupy.RawKernel(SOURCE, "fill")((1,), (128,), (out, cupy.int32(100 + BUG)))
assert out.sum() == 100
