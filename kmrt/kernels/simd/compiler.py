"""This is numba's compiler without the work that kernels do not need. It gives the same machine code sooner."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, types

# Kernels have no `with`, closures, exceptions, array expressions or unrolled tuples.
_NEEDLESS_PASSES = {
    "with_lifting",
    "inline_closure_likes",
    "rewrite_dynamic_raises",
    "make_function_op_code_to_jit_function",
    "inline_inlinables",
    "find_literally",
    "literal_unroll",
    "LiteralPropagation",
    "inline_overloads",
    "nopython_rewrites",
    "annotate_types",
}

_signatures: dict[Any, Any] = {}


class _PartLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A part is optimised with the kernel that it ends up in, and needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@contextlib.contextmanager
def _remembering_signatures(context: Any) -> Iterator[None]:
    """Type each operator once for each set of operands. Numba would try every template again at every use."""
    resolve = context.resolve_function_type

    def remembered(function: Any, arguments: Any, keywords: Any) -> Any:
        is_plain = not keywords and all(isinstance(each, types.Type) for each in arguments)
        if not is_plain or isinstance(function, types.Dispatcher):
            return resolve(function, arguments, keywords)
        key = function, tuple(arguments)
        if _signatures.get(key) is None:
            _signatures[key] = resolve(function, arguments, keywords)
        return _signatures[key]

    context.resolve_function_type = remembered
    try:
        yield
    finally:
        del context.resolve_function_type


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        manager.passes = [each for each in manager.passes if each[0].name() not in _NEEDLESS_PASSES]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if self.state.flags.forceinline:
            self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__name__)
            return super().compile_extra(function)
        with _remembering_signatures(self.state.typingctx), contextlib.ExitStack() as stack:
            if gc.isenabled():  # collecting would add a tenth to the time, and find little
                stack.callback(gc.enable)
                gc.disable()
            return super().compile_extra(function)
