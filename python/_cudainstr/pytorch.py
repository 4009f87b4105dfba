"""PyTorch: its allocator, and how `torch.compile` loads and times its Triton kernels."""

import os
from contextlib import AbstractContextManager
from typing import Any

from . import imports, shim


def follow_allocator(extension: Any) -> None:
    library = os.path.join(os.path.dirname(extension.__file__), "lib", "libc10_cuda.so")
    # A build for the CPU alone has none.
    if os.path.exists(library) and not shim.follow_pytorch(os.fsencode(library)):
        raise LookupError("its allocator is not as expected, so tensors are not told apart")


def pass_over_generated_code(_: Any) -> None:
    shim.pass_over_files("/torchinductor_")
    if folder := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        shim.pass_over_files(os.path.abspath(folder) + "/")


def loading(kernel: Any, *_: Any, **__: Any) -> AbstractContextManager[None]:
    names = [name for index, name in enumerate(kernel.arg_names) if index not in kernel.full_constexprs]
    # A tuple or a descriptor is several parameters.
    return shim.loading_triton(names if len(names) == len(kernel.arg_tys) else [])


def follow_static_launcher(launcher: Any) -> None:
    for kind in vars(launcher).values():
        if isinstance(kind, type) and "load_kernel" in vars(kind):
            imports.surround(kind, "load_kernel", loading)


def follow_benchmarks(benchmarking: Any) -> None:
    for kind in vars(benchmarking).values():
        if isinstance(kind, type) and issubclass(kind, benchmarking.Benchmarker):
            for name in [name for name in vars(kind) if name.startswith("benchmark_gpu")]:
                imports.treat_as_tuning(kind, name)


ADAPTERS: dict[str, imports.Adapter] = {
    "torch._C": follow_allocator,
    "torch._inductor.runtime.triton_heuristics": pass_over_generated_code,
    "torch._inductor.runtime.static_cuda_launcher": follow_static_launcher,
    "torch._inductor.runtime.static_triton_launcher": follow_static_launcher,
    "torch._inductor.runtime.benchmarking": follow_benchmarks,
}
