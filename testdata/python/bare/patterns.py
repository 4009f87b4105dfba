"""Makes requests of every size with seeded masks and addresses, in PTX that passes for Triton's."""

import ctypes
import random
import struct

from device import Array, call, made_by

PATTERNS, SLOTS = 400, 256
ACCESSES = {
    2: ["ld.SPACE.u16 %half, [%at];"],
    4: ["ld.SPACE.u32 %word, [%at];", "red.SPACE.add.u32 [%at], 1;"],
    8: ["ld.SPACE.u64 %long, [%at];", "st.SPACE.u64 [%at], 1;", "red.SPACE.add.u64 [%at], 1;"],
    16: ["ld.SPACE.v2.u64 {%long, %other}, [%at];", "st.SPACE.v2.u64 [%at], {%long, %other};"],
}
HEAD = f"""
.version 8.0
.target sm_90
.address_size 64
.shared .align 128 .b8 global_smem[{16 * SLOTS}];
.visible .entry requests(.param .u64 table, .param .u64 data) {{
  .reg .pred %made;
  .reg .b16 %half;
  .reg .b32 %block, %lane, %slot, %word;
  .reg .b64 %at, %global, %shared, %long, %other;
  ld.param.u64 %at, [table];
  ld.param.u64 %global, [data];
  mov.u64 %shared, global_smem;
  mov.u32 %block, %ctaid.x;
  mov.u32 %lane, %tid.x;
  mad.lo.u32 %lane, %block, 32, %lane;
  mad.wide.u32 %at, %lane, 8, %at;
  ld.global.v2.u32 {{%slot, %word}}, [%at];
  setp.ne.u32 %made, %word, 0;
"""


def kernel_text():
    lines = []
    for space in ("global", "shared"):
        for size, accesses in ACCESSES.items():
            lines.append(f"mad.wide.u32 %at, %slot, {size}, %{space};")
            lines += [guard + access.replace("SPACE", space) for access in accesses for guard in ("", "@%made ")]
    return HEAD + "\n".join(lines) + "\nret;\n}"


def pattern():
    """A slot and a flag for each lane."""
    start, step, period = random.choice([0, 0, 1, 4]), random.choice([0, 1, 1, 2, 5]), random.choice([2, 4, 16, 32, 32])
    repeats, first_lanes = random.choice([1, 1, 1, 2, 4]), (1 << random.randrange(33)) - 1
    slots = [start + lane // repeats % period * step for lane in range(32)]
    if random.random() < 0.2:
        slots[random.randrange(32)] = random.randrange(SLOTS)
    mask = random.choice([-1, -1, first_lanes, first_lanes, 1 << random.randrange(32), random.getrandbits(32)])
    return b"".join(struct.pack("II", slot, mask >> lane & 1) for lane, slot in enumerate(slots))


random.seed(1)
table, data = Array(64 * PATTERNS), Array(4 * SLOTS, 0)
call("cuMemcpyHtoD_v2", table.address, b"".join(pattern() for _ in range(PATTERNS)), ctypes.c_size_t(table.bytes))
kernel = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", kernel_text().encode()), b"requests")
arguments = (ctypes.c_void_p * 2)(ctypes.addressof(table.address), ctypes.addressof(data.address))
call("cuLaunchKernel", kernel, PATTERNS, 1, 1, 32, 1, 1, 0, None, arguments, None)
