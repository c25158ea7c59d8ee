"""Functions that only kernels call, kept as LLVM code until a kernel takes them in.

Numba would make machine code of each one, which nothing runs, and would compile it again for each
constant that is passed.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.extending import lower_builtin, type_callable

from patchpool.jit.vector_pipeline import VectorCompiler

Function = TypeVar("Function", bound=Callable[..., Any])


class _ForLinking(JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Unoptimised(_ForLinking):
    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass


def subroutine(function: Function) -> Function:
    """Let kernels call `function`. It is compiled with their options, and cached within them."""
    results: dict[object, Any] = {}

    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags = ConfigStack().top().copy()
        flags.no_compile = flags.no_cpython_wrapper = flags.forceinline = True
        if (key := (arguments, flags.get_mangle_string())) not in results:
            contexts = cpu_target.typing_context, cpu_target.target_context
            # LLVM vectorises a loop best before it is inlined. A vector kernel has no such loop.
            in_vectors = not flags.nrt
            kind = _Unoptimised if in_vectors else _ForLinking
            results[key] = compiler.compile_extra(
                *contexts,
                function,
                arguments,
                return_type=None,
                flags=flags,
                locals={},
                library=kind(contexts[1].codegen(), function.__name__),
                pipeline_class=VectorCompiler if in_vectors else compiler.Compiler,
            )
        return results[key]

    @wraps(function)
    def signature_for(*arguments: Any) -> Any:
        return compiled(arguments).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    type_callable(function)(lambda _: signature_for)
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function
