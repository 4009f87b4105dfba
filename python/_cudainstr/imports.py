"""Calls a function as soon as a module has been imported, and wraps what a module defines."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import shim

Adapter = Callable[[Any], None]


def adapt(module: ModuleType, adapter: Adapter) -> None:
    """A framework that is not as expected costs the recording something, and the program nothing."""
    try:
        # It need not lie in site-packages.
        for folder in sys.modules[module.__name__.partition(".")[0]].__path__:
            shim.pass_over_files(folder + "/")
        adapter(module)
    except Exception as error:
        shim.add_gap(f"cannot follow this version of {module.__name__}: {error!r}")


class AdaptingLoader:
    def __init__(self, loader: Any, adapter: Adapter) -> None:
        self.loader = loader
        self.adapter = adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        adapt(module, self.adapter)


class AdaptingFinder:
    def __init__(self, adapters: dict[str, Adapter]) -> None:
        self.adapters = adapters

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.adapters:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                loader: Any = spec.loader and AdaptingLoader(spec.loader, self.adapters[name])
                spec.loader = loader
                return spec
        return None


def after_importing(adapters: dict[str, Adapter]) -> None:
    sys.meta_path.insert(0, AdaptingFinder(adapters))
    for name, adapter in adapters.items():
        if name in sys.modules:
            adapt(sys.modules[name], adapter)


def surround(owner: Any, name: str, context_for: Callable[..., AbstractContextManager[None]]) -> None:
    """Makes each call of a function run in the context that `context_for` gives for its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def surrounded(*arguments: Any, **keywords: Any) -> Any:
        with context_for(*arguments, **keywords):
            return original(*arguments, **keywords)

    setattr(owner, name, surrounded)


def treat_as_tuning(owner: Any, name: str, kind: shim.Tuning = shim.Tuning.TIMING) -> None:
    surround(owner, name, lambda *_, **__: shim.tuning(kind))
