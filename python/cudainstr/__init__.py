"""Marks the parts of a script that cudainstr records or checks.

Once this package is imported, only the kernels that are launched inside a `region` are. Outside cudainstr it does
nothing.
"""

import contextlib
from collections.abc import Iterator

from _cudainstr import regions

__all__ = ["region"]

regions.begin_using()


@contextlib.contextmanager
def region(name: str) -> Iterator[None]:
    """Records what any thread launches meanwhile. Regions may nest and recur, and one may decorate a function."""
    if not isinstance(name, str):
        raise TypeError(f'a region needs a name, as in cudainstr.region("step"), and got {name!r}')
    with regions.entered(name):
        yield
