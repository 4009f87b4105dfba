"""Numba: line info, with which its cubins keep their PTX. It allocates straight from the driver."""

import functools
from typing import Any

from . import imports


def ask_for_line_info(dispatcher: Any) -> None:
    original = dispatcher._Kernel.__init__

    @functools.wraps(original)
    def with_line_info(*arguments: Any, **options: Any) -> None:
        options["lineinfo"] = not options.get("debug")
        original(*arguments, **options)

    dispatcher._Kernel.__init__ = with_line_info
    # What its cache holds has no line info, and must get none.
    dispatcher.CUDADispatcher.enable_caching = lambda _: None


ADAPTERS: dict[str, imports.Adapter] = {"numba.cuda.dispatcher": ask_for_line_info}
