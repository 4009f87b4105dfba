"""A training loop whose batches are fetched ahead in a side stream.

It is correct unless an argument names a bug: `missing_wait`, `missing_record` or `early_read`. A label counts only
with the bug that it names, and `;` parts a line's labels.
"""

import sys

import torch
import triton
import triton.language as tl

STEPS, SIZE, BLOCK = 8, 4096, 1024


@triton.jit
def descend(weights, batch, errors, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wanted = tl.load(batch + offsets)  #! race, with missing_wait; use-after-free, with missing_record
    weight = tl.load(weights + offsets)
    tl.store(errors + offsets, wanted - weight)
    tl.store(weights + offsets, (wanted + weight) / 2)


def prefetch(batch):
    with torch.cuda.stream(side):
        return batch.to("cuda", non_blocking=True)  #! race, with missing_wait


main, side = torch.cuda.current_stream(), torch.cuda.Stream()
batches = [torch.ones(SIZE).pin_memory() for _ in range(STEPS + 1)]
weights, errors = torch.zeros(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
errors_on_host = torch.zeros(SIZE).pin_memory()
torch.cuda.synchronize()

losses = []
upcoming = prefetch(batches[0])
for step in range(STEPS):
    batch = upcoming
    if "missing_wait" not in sys.argv:
        main.wait_stream(side)
    if "missing_record" not in sys.argv:
        batch.record_stream(main)
    upcoming = prefetch(batches[step + 1])
    descend[(SIZE // BLOCK,)](weights, batch, errors, BLOCK)
    # The batch's memory returns to the side stream's pool while the kernel may still be reading it.
    del batch

    errors_on_host.copy_(errors, non_blocking=True)  #! race, with early_read
    if "early_read" not in sys.argv:
        main.synchronize()
    losses.append(errors_on_host.mean().item())  #! race, with early_read

torch.cuda.synchronize()
has_bug = not {"missing_wait", "missing_record", "early_read"}.isdisjoint(sys.argv)
assert has_bug or losses == [0.5**step for step in range(STEPS)]
