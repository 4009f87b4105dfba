"""Prepares an interpreter that cudainstr runs. It imports no framework itself."""

import contextlib
import os
from typing import Any

from . import cupy, frames, imports, jax, numba, pytorch, regions, shim, triton, warp


def load_pytest_plugin(config: Any) -> None:
    """It thus needs no wheel, and is absent outside cudainstr."""
    config.default_plugins = (*config.default_plugins, "_cudainstr.pytest_plugin")


def finish_now(*_: Any, **__: Any) -> contextlib.nullcontext[None]:
    shim.finish()
    return contextlib.nullcontext()


def start() -> None:
    if not shim.is_loaded:
        return
    shim.python_started()
    frames.describe()
    if regions.CHOSEN:
        regions.begin_using()
    # A forked worker leaves by this, which skips the exit handlers.
    imports.surround(os, "_exit", finish_now)

    adapters: dict[str, imports.Adapter] = {"_pytest.config": load_pytest_plugin}
    for framework in (cupy, jax, numba, pytorch, triton, warp):
        adapters.update(framework.ADAPTERS)
    imports.after_importing(adapters)
