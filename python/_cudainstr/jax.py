"""JAX: a buffer for each array, the PTX of its fusions, and its autotuner."""

import os
from typing import Any

from . import imports, shim

LINE_INFO = "xla_gpu_generate_line_info"


def knows_flag(jaxlib: Any, flag: str) -> bool:
    """XLA ends the program at a flag that it does not know."""
    import mmap
    from pathlib import Path

    largest = max(Path(jaxlib.__file__).parent.glob("*.so"), key=lambda library: library.stat().st_size)
    with largest.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
        return code.find(flag.encode()) >= 0


def configure_xla(jaxlib: Any) -> None:
    # Its own pool takes most of the GPU, and tells nobody of its parts.
    # The driver's pool is asked for each array's exact size.
    os.environ.update(XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    # The cubin then keeps its PTX. This is part of the key of JAX's persistent cache.
    flags = os.environ.get("XLA_FLAGS", "")
    if LINE_INFO not in flags and knows_flag(jaxlib, LINE_INFO):
        os.environ["XLA_FLAGS"] = f"{flags} --{LINE_INFO}=true".strip()


def follow_compiler(compiler: Any) -> None:
    for name in [name for name in vars(compiler) if name.startswith("backend_compile")]:
        imports.surround(compiler, name, lambda *_, **__: shim.compiling())


ADAPTERS: dict[str, imports.Adapter] = {
    "jaxlib": configure_xla,
    "jax._src.compiler": follow_compiler,
}
