"""The two kinds of kernel that the simulator takes: PTX text and `@cuda.jit` functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tilestore.simulator.launch import Launch
from tilestore.simulator.program import Program

type Parameters = list[tuple[str, Any]]


@dataclass(frozen=True)
class Loaded:
    """A decoded kernel. `exception` gives what a debug kernel raised in a launch, if anything."""

    name: str
    program: Program
    exception: Callable[[Launch], Exception | None] = lambda launch: None


def load(
    kernel: Any, entry: str | None, arch: str, check_axes: bool, values: Sequence[Any]
) -> tuple[Loaded, Parameters]:
    """The kernel as compiled for `values`, and the named parameters that they become."""
    if isinstance(kernel, str):
        return _from_ptx(kernel, entry), [(f"argument_{i}", each) for i, each in enumerate(values)]
    from tilestore.compiler import arguments  # PTX text needs no Numba.

    names = arguments.argument_names(kernel, len(values))
    kinds = arguments.argument_types(kernel, names, values)
    parameters = [
        parameter
        for argument in zip(names, kinds, values, strict=True)
        for parameter in arguments.flatten(kernel, *argument)
    ]
    return _from_numba(kernel, kinds, arch, check_axes), parameters


@lru_cache(maxsize=64)
def _from_ptx(text: str, entry: str | None) -> Loaded:
    program = Program(text, entry)
    return Loaded(program.name, program)


@lru_cache(maxsize=1024)
def _from_numba(kernel: Any, kinds: tuple[Any, ...], arch: str, check_axes: bool) -> Loaded:
    from tilestore.compiler import annotations, arguments, kernels

    with annotations.annotated(check_axes):
        compiled = kernels.compile_kernel(kernel, kinds, arch, lineinfo=True)
    program = Program(compiled.ptx(), compiled.entry, annotations.LABELS)
    if not kernel.targetoptions["debug"]:
        return Loaded(kernel.py_func.__name__, program)

    def exception(launch: Launch) -> Exception | None:
        return arguments.raised(compiled, launch.memory.global_integer)

    return Loaded(kernel.py_func.__name__, program, exception)
