"""Launches a kernel that is one thread too wide, outside a region and inside one."""

import ctypes

import cudainstr
from device import Array, call, made_by

PTX = b"""
.version 8.0
.target sm_90
.address_size 64
.visible .entry fill(.param .u64 out) {
  .reg .b32 %thread;
  .reg .b64 %address;
  ld.param.u64 %address, [out];
  mov.u32 %thread, %tid.x;
  mad.wide.u32 %address, %thread, 4, %address;
  st.global.u32 [%address], 0;
  ret;
}
"""

kernel = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", PTX), b"fill")


def fill(out):
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(out.address))
    call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)


fill(Array(30))
with cudainstr.region("step"):
    fill(Array(31))  # short
fill(Array(29))
