"""Runs the functions that the arguments name."""

import os
import sys

import kernels
import triton
from device import Array, captured


def correct():
    source, result = Array(201, 1), Array(201)  # allocate
    kernels.run(source, result, 201)
    total = Array(1, 0)
    kernels.total[(1,)](result, total, 128)
    source.free()  # free
    assert (result.sum(), total.sum()) == (402, 256)


def strided():
    kernels.run(Array(8 * 101, 1), Array(101), 101, step=8)


def shapes():
    source, result = Array(4096, 1), Array(2048)
    for rows, stride in ((32, 64), (19, 80), (0, 64), (32, 0)):
        kernels.rearrange[(2,)](source, result, rows, stride, 32, 64)


def odd_shape():
    """Triton transposes this one with `ldmatrix`, which the CPU device lacks."""
    kernels.rearrange[(2,)](Array(4096, 1), Array(2048), 19, 67, 32, 64)


def overrun():
    source, result, neighbour = Array(129, 1), Array(128), Array(128, 0)  # overrun
    kernels.run(source, result, 129)
    assert neighbour.sum() == 0


def pipelined():
    for rows in (10, 11):
        kernels.pipelined[(1,)](Array(10 * 256, 1), Array(16 * 32), rows, 16)


def view():
    """The slice starts inside its array, and the next array follows with no gap."""
    source, whole, neighbour = Array(128, 1), Array(128, 0), Array(128, 0)
    whole.address.value += 4 * 32
    kernels.run(source, whole, 96)
    kernels.run(source, whole, 101)
    assert neighbour.sum() == 0


def stale():
    source, result = Array(5, 1), Array(5)
    source.free()  # stale
    kernels.run(source, result, 5)


def reused():
    Array(5, 1).free()
    kernels.run(Array(5), Array(5), 5)


def race():
    kernels.total[(2,)](Array(256, 1), Array(1, 0), 128)


def graph():
    """The temporaries share a block, and each is held to its own size in every replay."""
    source, result = Array(101, 1), Array(101)

    def step():
        for count in (101, 99):
            temporary = Array(count)
            kernels.run(source, temporary, 101)
            temporary.free()

    kernels.run(source, result, 101)
    replay = captured(step)
    replay()
    replay()


def tuned():
    def three_trials(launch, quantiles):
        for _ in range(3):
            launch()
        return [0.0] * len(quantiles)

    kernel = triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], [], do_bench=three_trials)
    kernel(kernels.double)[(1,)](Array(101, 1), 1, Array(101), 101)


def regions():
    import cudainstr

    stale()
    for name, work in (("first", strided), ("second", stale)):
        with cudainstr.region(name):
            work()
        reused()


def leave_abruptly():
    os._exit(0)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
