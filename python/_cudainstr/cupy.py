"""CuPy: its pool, and line info, with which its cubins keep their PTX."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import imports, shim


def follow_pool(cupy: Any) -> None:
    cuda = cupy.cuda

    class Hook(cuda.MemoryHook):  # type: ignore[name-defined,misc]
        name = "cudainstr"

        def alloc_preprocess(self, **_: int) -> None:
            shim.pool_grows(True)

        def alloc_postprocess(self, **_: int) -> None:
            shim.pool_grows(False)

        def malloc_postprocess(self, size: int, mem_size: int, mem_ptr: int, **_: int) -> None:
            if mem_ptr:
                shim.part_allocated(mem_ptr, size, mem_size, cuda.get_current_stream().ptr)

        # Afterwards another thread may have been given the block. At exit, modules' names may be gone.
        def free_preprocess(self, mem_ptr: int, tell: Callable[[int], None] = shim.part_freed, **_: int) -> None:
            tell(mem_ptr)

    thread = threading.local()

    def hook_this_thread() -> None:
        if not hasattr(thread, "hook"):
            thread.hook = Hook().__enter__()

    set_allocator = cuda.set_allocator

    # Hooks belong to a thread, and the allocator is where each thread comes by.
    @functools.wraps(set_allocator)
    def set_hooked_allocator(allocator: Callable[[int], Any] | None = None) -> None:
        def allocate(size: int) -> Any:
            hook_this_thread()
            return allocator and allocator(size)

        set_allocator(allocator and allocate)

    hook_this_thread()
    set_hooked_allocator(cuda.get_allocator())
    cuda.set_allocator = set_hooked_allocator


def files_of_callers() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame:
        if "-packages/" not in frame.f_code.co_filename:
            yield frame.f_code.co_filename
        frame = frame.f_back


def place_in_python(source: str) -> tuple[str, int] | None:
    """The file and line at which a caller's module spells out this text."""
    import linecache

    for path in dict.fromkeys(files_of_callers()):
        text = "".join(linecache.getlines(path))
        if (start := text.find(source)) >= 0:
            return os.path.abspath(path), text.count("\n", 0, start) + 1
    return None


def saved_copy(source: str) -> tuple[str, int]:
    """CuPy deletes the file that it compiles, and a report needs the text."""
    import hashlib
    import tempfile

    cache = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    folder = os.path.join(os.path.abspath(cache), "cudainstr")
    path = os.path.join(folder, hashlib.sha256(source.encode()).hexdigest()[:12] + ".cu")
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, delete=False) as file:
            file.write(source)
        os.replace(file.name, path)
    return path, 1


def with_true_lines(source: str) -> str:
    try:
        path, line = place_in_python(source) or saved_copy(source)
    except OSError:
        return source
    quoted = path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'#line {line} "{quoted}"\n{source}'


def ask_for_line_info(compiler: Any) -> None:
    original = compiler._compile_with_cache_cuda

    # Both changes are part of the key of CuPy's cache.
    @functools.wraps(original)
    def compile_with_lines(source: str, options: tuple[str, ...], *arguments: Any, **keywords: Any) -> Any:
        if not {"-lineinfo", "--generate-line-info", "-G", "--device-debug"} & set(options):
            options = (*options, "-lineinfo")
        return original(with_true_lines(source), options, *arguments, **keywords)

    compiler._compile_with_cache_cuda = compile_with_lines


ADAPTERS: dict[str, imports.Adapter] = {"cupy": follow_pool, "cupy.cuda.compiler": ask_for_line_info}
