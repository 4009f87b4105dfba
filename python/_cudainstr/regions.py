"""Which of the regions that a script marks are recorded."""

import contextlib
import os
from collections.abc import Iterator

from . import shim

# src/session/python.rs sets it, to JSON: a list of names, or null if regions are ignored.
VARIABLE = "CUDAINSTR_REGIONS"


def chosen_names() -> list[str] | None:
    """Empty if all regions count."""
    if VARIABLE not in os.environ:
        return []
    import json

    names: list[str] | None = json.loads(os.environ[VARIABLE])
    return names


CHOSEN = chosen_names()


def begin_using() -> None:
    if CHOSEN is not None:
        shim.use_regions()


@contextlib.contextmanager
def entered(name: str) -> Iterator[None]:
    if CHOSEN and name not in CHOSEN:
        yield
        return
    shim.enter_region(name.encode(errors="replace"))
    try:
        yield
    finally:
        shim.leave_region()
