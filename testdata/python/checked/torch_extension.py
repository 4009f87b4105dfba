"""A CUDA extension, which nvcc builds with PyTorch's own flags, rounds its grid up and has no guard."""

import ctypes
import sys
import tempfile

import torch
from torch.utils.cpp_extension import load_inline

BUG = "bug" in sys.argv
SOURCE = """
__global__ void fill(float *out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = 1;
}
extern "C" void launch(float *out, int count) { fill<<<1, 128>>>(out, count); }
"""

with tempfile.TemporaryDirectory() as folder:
    load_inline("fill", "", SOURCE, build_directory=folder, is_python_module=False, no_implicit_headers=True)
    extension = ctypes.CDLL(f"{folder}/fill.so")
out = torch.empty(100, device="cuda")  #! out-of-bounds, allocated here
extension.launch(ctypes.c_void_p(out.data_ptr()), 128 if BUG else 100)
assert out.sum() == 100
