"""Calls the shim, which cudainstr has preloaded. runtime/shim/ defines these functions and says what they do."""

import contextlib
import ctypes
import enum
import os
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

_process = ctypes.CDLL(None)
is_loaded = hasattr(_process, "__cudainstr_python_started")


def _function(name: str, result: Any, *parameters: Any) -> Any:
    if not is_loaded:
        return lambda *_: None
    function = _process[f"__cudainstr_{name}"]
    function.restype = result
    function.argtypes = parameters
    return function


python_started = _function("python_started", None)
read_frames = _function("read_frames", c_bool, c_void_p, c_uint32)
finish = _function("finish", None)
use_regions = _function("use_regions", None)
enter_region = _function("enter_region", None, c_char_p)
leave_region = _function("leave_region", None)
made_from = _function("made_from", None, c_char_p, c_size_t, c_char_p)
follow_pytorch = _function("follow_pytorch", c_bool, c_char_p)
pool_grows = _function("pool_grows", None, c_bool)
part_allocated = _function("part_allocated", None, c_uint64, c_size_t, c_size_t, c_void_p)
part_freed = _function("part_freed", None, c_uint64)
_pass_over_files = _function("pass_over_files", None, c_char_p)
_add_gap = _function("add_gap", None, c_char_p)
_new_errors = _function("new_errors", c_char_p)
_graph_is_prepared = _function("graph_is_prepared", None, c_bool)
_set_tuning = _function("set_tuning", c_uint32, c_uint32)
_count_compilations = _function("count_compilations", None, c_int)
_loading_triton = _function("loading_triton", None, c_char_p)


class Tuning(enum.IntEnum):
    NOT = 0
    TIMING = 1
    TIMING_AFTER_ONE_CHECK = 2


def pass_over_files(mark: str) -> None:
    """A file whose path has this in it is not the user's own."""
    _pass_over_files(os.fsencode(mark))


def add_gap(reason: str) -> None:
    _add_gap(reason.encode(errors="replace"))


def new_errors() -> str:
    """Waits for the device, and shows what `check` has found since the last call."""
    errors: bytes = _new_errors() or b""
    return errors.decode(errors="replace").strip()


@contextlib.contextmanager
def tuning(kind: Tuning) -> Iterator[None]:
    before = _set_tuning(kind)
    try:
        yield
    finally:
        _set_tuning(before)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """This thread, and those that are not Python's, work for an autotuner meanwhile."""
    _count_compilations(1)
    try:
        with tuning(Tuning.TIMING):
            yield
    finally:
        _count_compilations(-1)


@contextlib.contextmanager
def preparing_graph() -> Iterator[None]:
    """What this thread allocates meanwhile is kept for a graph, even once it is freed."""
    _graph_is_prepared(True)
    try:
        yield
    finally:
        _graph_is_prepared(False)


@contextlib.contextmanager
def loading_triton(path: str, arguments: list[str]) -> Iterator[None]:
    """What this thread loads meanwhile is a Triton kernel, whose first parameters have these names."""
    text = os.fsencode("\n".join(["" if "\n" in path else path, *arguments]))
    _loading_triton(text)
    try:
        yield
    finally:
        _loading_triton(None)
