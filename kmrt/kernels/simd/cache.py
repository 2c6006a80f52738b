"""This is a disk cache for compiled kernels that no edit, kill or race can spoil.

Numba's own cache misses edits to a callee, and shares one index among writers. Here each compiled kernel is one
checksummed file, renamed into place, and named by all the code that went into it.
"""

import ast
import contextlib
import functools
import importlib.util
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
import xxhash
from llvmlite import binding
from numba.core import caching, compiler, serialize

from kmrt.kernels.simd.cpu import CPU_FEATURES, CPU_NAME

_CHECKSUM_BYTES = 8
LONGEST_WAIT_S = 20.0  # for another process that compiles the same kernel, and may be frozen


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())


_BUILD = _digest(sys.version, numba.__version__, llvmlite.__version__, CPU_NAME, CPU_FEATURES)
_OWN_SOURCE = _digest(Path(__file__).read_bytes())


def cache_folder() -> Path:
    return Path(os.environ.get("KMRT_CACHE_DIR") or platformdirs.user_cache_dir("kmrt"), _BUILD)


def _read(name: str) -> Any:
    """Return what was stored under the name, or None if that is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = (cache_folder() / name).read_bytes()
        if xxhash.xxh3_64_digest(payload := stored[_CHECKSUM_BYTES:]) == stored[:_CHECKSUM_BYTES]:
            return pickle.loads(payload)
    return None


def _write(name: str, value: Any) -> str:
    """Store the value under the name, and return why that failed, or an empty string."""
    payload, draft = serialize.dumps(value), cache_folder() / f".{uuid.uuid4().hex}"
    try:
        draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(xxhash.xxh3_64_digest(payload) + payload)
        with contextlib.suppress(PermissionError):  # on Windows, while another process reads its equal
            draft.replace(draft.with_name(name))
    except OSError as error:
        return f"{draft.parent.parent} cannot be written ({error.strerror})"
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return ""


def why_unwritable() -> str:
    """Return why no kernel can be stored, or an empty string."""
    return _write("writable", True)


def count_kernels() -> int:
    return len(list(cache_folder().glob("*.kernel")))


def _imports(source: bytes, package: str) -> list[str]:
    """Return the name of every module that the source may import."""
    nodes: list[ast.AST] = [ast.parse(source)]
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):  # `import a.b` gives access to `a` as well
            names |= {alias.name.rsplit(".", up)[0] for alias in node.names for up in range(alias.name.count(".") + 1)}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        nodes += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return sorted(names)


@functools.cache
def _summarise(module: str) -> tuple[str, list[str]] | None:
    """Return a module's digest and imports, or None if there is no such module. Parsing is slow, so they are stored."""
    top, *inner = module.split(".")
    if inner:  # by path, as it may not have been imported yet
        stems = [Path(folder, *inner) for folder in getattr(sys.modules[top], "__path__", [])]
        paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    else:
        paths = [Path(getattr(sys.modules[top], "__file__", None) or "")]
    for path in filter(Path.is_file, paths):
        source, package = path.read_bytes(), module if path.stem == "__init__" else module.rpartition(".")[0]
        digest = xxhash.xxh3_64_hexdigest(source)
        if (imports := _read(key := f"source-{_digest(_OWN_SOURCE, digest, package)}")) is None:
            _write(key, imports := _imports(source, package))
        return digest, imports
    return None


@functools.cache
def _code_digest(module: str) -> str:
    """Return a digest of a module and of all that it imports, by any route, from kmrt or from its own package."""
    packages, digests, pending = ("kmrt", module.partition(".")[0]), {}, [module]
    for name in pending:
        if name not in digests and name.partition(".")[0] in packages and (summary := _summarise(name)):
            digests[name] = summary[0]
            pending += summary[1]
    return _digest(digests)


def is_first_use(module: str, use: str) -> bool:
    """Return True once for each use of a module's code, however many processes ask, and only if kernels can be kept."""
    try:
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (cache_folder() / f"used-{_digest(_code_digest(module), use)}").touch(exist_ok=False)
    except OSError:
        return False
    return True


@functools.cache
def _announce(failure: str) -> None:
    log, compiling = logging.getLogger("kmrt.compile"), "Compiling kernels for this CPU and type of data"
    if failure:
        log.warning("%s. Every run will, as %s: set KMRT_CACHE_DIR to a folder that can", compiling, failure)
    else:
        log.info("%s; later runs reuse them", compiling)


def _machine_code_only(compiled: Any) -> tuple[Any, ...]:
    """Leave out what numba keeps for uses that no kernel has, and that would be most of the time to load.

    That is the bitcode, for other kernels to inline, and the environments of callees, which hold Python objects and
    would import the modules of numba that define them.
    """
    (name, kind, (machine_code, _)), *rest, _environments = compiled._reduce()
    entry = binding.parse_assembly(f'define void @"{compiled.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
    return (name, kind, (machine_code, entry.as_bitcode())), *rest, ()


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Keeps one kernel's machine code, for each signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Now, and not at the first call: by then an upgrade may have replaced the source of a running process.
        self._code, self._name = _code_digest(function.__module__), function.__name__

    def _key(self, signature: Any) -> str:
        return f"{self._name}-{_digest(self._code, str(signature))}.kernel"

    @contextlib.contextmanager
    def turn(self, signature: Any) -> Iterator[None]:
        """Wait while another process compiles this kernel. The lock only saves work, so its failure does not matter."""
        path = cache_folder() / self._key(signature)
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, NotImplementedError):
                if not path.exists():
                    import filelock

                    _announce(why_unwritable())
                    lock = filelock.FileLock(path.with_suffix(".lock"), LONGEST_WAIT_S, fallback_to_soft=False)
                    stack.enter_context(lock.acquire(poll_interval=0.02))
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (stored := _read(self._key(signature))) is not None:
            return compiler.CompileResult._rebuild(context, *stored)
        _announce(why_unwritable())
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        _announce(_write(self._key(signature), _machine_code_only(compiled)))
