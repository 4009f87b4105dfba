"""Arrays from a pool, on the CUDA driver alone, so that tests need no framework and no GPU."""

import ctypes
import struct

from _cudainstr import shim

# It stands for a framework, whose lines are not the user's.
shim.pass_over_files(__file__)
cuda = ctypes.CDLL("libcuda.so.1")
BLOCK_BYTES, POOL_BYTES = 512, 1 << 20


def call(name, *arguments):
    status = getattr(cuda, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def made_by(name, *arguments):
    result = ctypes.c_void_p()
    call(name, ctypes.byref(result), *arguments)
    return result


call("cuInit", 0)
call("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain", 0))
stream = made_by("cuStreamCreate", 0)
shim.pool_grows(True)
pool = made_by("cuMemAlloc_v2", ctypes.c_size_t(POOL_BYTES)).value
shim.pool_grows(False)
taken = set()


class Array:
    """Of floats, in the first blocks that are free."""

    dtype = "float32"

    def __init__(self, count, value=None):
        self.count, self.bytes = count, 4 * count
        length = -(-self.bytes // BLOCK_BYTES)
        runs = (set(range(first, first + length)) for first in range(POOL_BYTES // BLOCK_BYTES))
        self.blocks = next(run for run in runs if not run & taken)
        taken.update(self.blocks)
        self.address = ctypes.c_void_p(pool + min(self.blocks) * BLOCK_BYTES)
        shim.part_allocated(self.data_ptr(), self.bytes, length * BLOCK_BYTES, stream)
        if value is not None:
            call("cuMemcpyHtoD_v2", self.address, struct.pack("f", value) * count, ctypes.c_size_t(self.bytes))

    def data_ptr(self):
        return self.address.value

    def free(self):
        shim.part_freed(self.data_ptr())
        taken.difference_update(self.blocks)

    def sum(self):
        values = (ctypes.c_float * self.count)()
        call("cuMemcpyDtoH_v2", values, self.address, ctypes.c_size_t(self.bytes))
        return sum(values)


def captured(work):
    """A function that replays what `work` launches."""
    call("cuStreamBeginCapture_v2", stream, 0)
    work()
    graph = ctypes.c_void_p()
    call("cuStreamEndCapture", stream, ctypes.byref(graph))
    executable = made_by("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
    return lambda: call("cuGraphLaunch", executable, stream)
