"""Tells the shim how to find the user's line in this interpreter's frames."""

import ctypes
import os
import sys
from typing import NamedTuple

from . import shim


class Layout(NamedTuple):
    """Offsets in CPython's structs. `FrameLayout` in runtime/shim/python.cpp says what each is."""

    current_frame: int = 72
    frame_in_c_frame: int = 0
    has_c_frame: int = 0
    code: int = 0
    previous: int = 8
    instruction: int = 56
    file_name: int = 112
    first_line: int = 68
    line_table: int = 136
    bytecode: int = 208
    ascii_text: int = 40
    other_text: int = 56


# The defaults are those of 3.14 and 3.15, and are tried on any other version.
LAYOUTS = {
    (3, 11): Layout(56, 8, 1, code=32, previous=48, first_line=72, bytecode=184, ascii_text=48, other_text=72),
    (3, 12): Layout(56, 0, 1, bytecode=192),
    (3, 13): Layout(bytecode=200),
}


def describe() -> None:
    layout = LAYOUTS.get(sys.version_info[:2], Layout())
    offsets = (ctypes.c_uint32 * len(layout))(*layout)
    # Where this fails, calls have no line.
    shim.read_frames(offsets, sys._getframe().f_lineno)

    standard_library = os.path.dirname(os.__file__)
    own_files = os.path.dirname(os.path.dirname(__file__))
    commands = os.path.dirname(sys.executable)
    for folder in (standard_library, own_files, commands, "/site-packages", "/dist-packages"):
        if folder:
            shim.pass_over_files(folder + "/")
