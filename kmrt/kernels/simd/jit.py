"""Compiling kernels, and a disk cache for them that a kill or a race cannot spoil.

Numba's own cache misses edits to a callee, and shares one index among writers. Here each compiled kernel is one
checksummed file, renamed into place, and named by all that went into it.
"""

import contextlib
import functools
import gc
import inspect
import logging
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import llvmlite
import numba
import platformdirs
import xxhash
from llvmlite import binding
from numba.core import caching, codegen, compiler, serialize

from kmrt.kernels.simd.cpu import CPU_FEATURES, CPU_NAME

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = 8


@functools.cache
def _folder() -> Path:
    build = (sys.version, numba.__version__, llvmlite.__version__, CPU_NAME, CPU_FEATURES)
    return Path(os.environ.get("KMRT_CACHE_DIR") or platformdirs.user_cache_dir("kmrt")) / _digest(repr(build))


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())


@functools.cache
def _source_digest(module: str) -> str:
    """Of a module and all that it imports from kmrt."""
    source = Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8")
    return _digest(source + "".join(map(_source_digest, re.findall(r"^from (kmrt\S+) import", source, re.MULTILINE))))


@functools.cache
def _announce() -> None:
    logging.getLogger("kmrt.compile").info("Compiling kernels for this CPU and type of data; later runs reuse them")


def _without_bitcode(compiled: Any) -> tuple[Any, ...]:
    """Numba keeps bitcode for other kernels to inline. None does, and parsing it would be most of the time to load."""
    (name, kind, (machine_code, _)), *rest = compiled._reduce()
    entry = binding.parse_assembly(f'define void @"{compiled.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
    return (name, kind, (machine_code, entry.as_bitcode())), *rest


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        # Now, and not at the first call: by then an upgrade may have replaced the source of a running process.
        self._source, self._name = _source_digest(function.__module__), function.__name__

    def _path(self, signature: Any) -> Path:
        return _folder() / f"{self._name}-{_digest(self._source + str(signature))}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError):
            stored = self._path(signature).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if xxhash.xxh3_64_digest(payload) == checksum:
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        payload = serialize.dumps(_without_bitcode(compiled))
        with contextlib.suppress(OSError):  # with nowhere to write, each process compiles for itself
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = _folder() / f".{uuid.uuid4().hex}"
            draft.write_bytes(xxhash.xxh3_64_digest(payload) + payload)
            draft.replace(self._path(signature))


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
    """A serial function that Python alone calls. It releases the GIL and cannot allocate."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    dispatcher._compilation_chain_init_hook = lambda: None  # it would import every package that extends numba
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A part of a kernel. Only kernels can call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
