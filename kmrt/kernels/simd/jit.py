"""These decorators compile kernels with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from kmrt.kernels.simd.cache import KernelCache
from kmrt.kernels.simd.compiler import KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}


def kernel(function: Function) -> Function:
    """Compile a serial function that Python alone calls. It is cached, releases the GIL and cannot allocate."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache, load_or_compile = KernelCache(function), dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        with dispatcher._cache.turn(signature):
            return load_or_compile(signature)

    dispatcher.compile = compile_in_turn
    dispatcher._compilation_chain_init_hook = lambda: None  # it would import every package that extends numba
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a part of a kernel. Only kernels can call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
