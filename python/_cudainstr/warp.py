"""Warp: PTX with the lines of the Python source. It allocates straight from the driver."""

from typing import Any

from . import imports


def ask_for_ptx(config: Any) -> None:
    # Both are part of the names in its cache.
    config.cuda_output = "ptx"
    config.lineinfo = True


ADAPTERS: dict[str, imports.Adapter] = {"warp.config": ask_for_ptx}
