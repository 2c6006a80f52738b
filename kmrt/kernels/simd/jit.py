"""These decorators compile kernels with numba."""

import contextlib
import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler

from kmrt.kernels.simd.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _PartLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A part is optimised with the kernel that it ends up in, and needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if self.state.flags.forceinline:
            self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__name__)
        with contextlib.ExitStack() as stack:
            if gc.isenabled():  # collecting would add a tenth to the time, and find little
                stack.callback(gc.enable)
                gc.disable()
            return super().compile_extra(function)


_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}


def kernel(function: Function) -> Function:
    """Compile a serial function that Python alone calls. It is cached, releases the GIL and cannot allocate."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    dispatcher._compilation_chain_init_hook = lambda: None  # it would import every package that extends numba
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a part of a kernel. Only kernels can call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
