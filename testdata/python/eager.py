"""PyTorch's own kernels: a training step, or with the argument `stale` an operator on freed storage."""

import sys
import types

import torch

if "stale" in sys.argv:
    owner = torch.ones(1000, device="cuda")
    result = torch.empty_like(owner)
    borrowed = torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=owner.__cuda_array_interface__))
    del owner  # free
    torch.add(borrowed, 1, out=result)  # use
    torch.cuda.synchronize()
else:
    layer = torch.nn.TransformerEncoderLayer(128, 4, 300, batch_first=True).cuda()
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.randn(3, 50, 128, device="cuda")).square().mean().backward()
    optimiser.step()
    torch.cuda.synchronize()
