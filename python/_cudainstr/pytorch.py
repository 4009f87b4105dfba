"""PyTorch: its allocator, its extensions, and how `torch.compile` loads, times and captures its kernels."""

import functools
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
    return shim.loading_triton("", names if len(names) == len(kernel.arg_tys) else [])


def follow_static_launcher(launcher: Any) -> None:
    for kind in vars(launcher).values():
        if isinstance(kind, type) and "load_kernel" in vars(kind):
            imports.surround(kind, "load_kernel", loading)


def follow_benchmarks(benchmarking: Any) -> None:
    for kind in vars(benchmarking).values():
        if isinstance(kind, type) and issubclass(kind, benchmarking.Benchmarker):
            for name in [name for name in vars(kind) if name.startswith("benchmark_gpu")]:
                imports.treat_as_tuning(kind, name)


def follow_graph_inputs(trees: Any) -> None:
    imports.surround(trees.CUDAGraphNode, "_allocate_and_copy_recording_inputs", lambda *_: shim.preparing_graph())


def ask_for_line_info(extensions: Any) -> None:
    """PyTorch may build machine code alone, which keeps its PTX only with line info. The usual build stays as it is."""
    build, usual_folder = extensions._jit_compile, extensions._get_build_directory

    @functools.wraps(build)
    def build_with_lines(name: str, sources: Any, host_flags: Any, cuda_flags: Any, *rest: Any, **keywords: Any) -> Any:
        return build(name, sources, host_flags, [*(cuda_flags or []), "-lineinfo"], *rest, **keywords)

    @functools.wraps(usual_folder)
    def own_folder(*arguments: Any, **keywords: Any) -> str:
        folder = os.path.join(usual_folder(*arguments, **keywords), "cudainstr")
        os.makedirs(folder, exist_ok=True)
        return folder

    extensions._jit_compile, extensions._get_build_directory = build_with_lines, own_folder


ADAPTERS: dict[str, imports.Adapter] = {
    "torch._C": follow_allocator,
    "torch.utils.cpp_extension": ask_for_line_info,
    "torch._inductor.cudagraph_trees": follow_graph_inputs,
    "torch._inductor.runtime.triton_heuristics": pass_over_generated_code,
    "torch._inductor.runtime.static_cuda_launcher": follow_static_launcher,
    "torch._inductor.runtime.static_triton_launcher": follow_static_launcher,
    "torch._inductor.runtime.benchmarking": follow_benchmarks,
}
