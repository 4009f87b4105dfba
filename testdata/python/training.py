"""Trains a small transformer under `torch.compile`, in the mode that the first argument names. Prints each loss."""

import sys

import torch
from torch import nn

WORDS, WIDTH = 101, 96

torch.manual_seed(0)
model = nn.Sequential(
    nn.Embedding(WORDS, WIDTH),
    nn.TransformerEncoderLayer(WIDTH, 4, 200, activation="gelu", batch_first=True),
    nn.Linear(WIDTH, WORDS),
).cuda()
optimiser = torch.optim.AdamW(model.parameters(), 3e-3)


@torch.compile(mode=sys.argv[1])
def loss_of(text):
    return nn.functional.cross_entropy(model(text).flatten(0, 1), text.flatten())


losses = []
for _ in range(6):
    optimiser.zero_grad()
    loss = loss_of(torch.randint(WORDS, (6, 37), device="cuda"))
    loss.backward()  # backward
    optimiser.step()
    losses.append(loss.item())
print(*(f"{loss:.3f}" for loss in losses))
assert losses[-1] < losses[0]
