"""A short way through LLVM, for kernels whose loops are already written in vectors.

Inlining and one round of simplification are all that they need. The rest of the usual passes would
take most of the time, to vectorise and unroll loops that gain nothing from it.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# These serve closures, `with`, array expressions and the like, and each analyses the code anew.
_UNUSED_PASSES = {
    "inline_closure_likes",
    "inline_inlinables",
    "inline_overloads",
    "literal_unroll",
    "LiteralPropagation",
    "make_function_op_code_to_jit_function",
    "nopython_rewrites",
    "Rewrite dynamic raises",
    "rewrite_semantic_constants",
    "with_lifting",
}


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in module.functions:
            linked = function.linkage == binding.Linkage.linkonce_odr  # Such as Numba's own `min`.
            if linked and b"noinline" not in b" ".join(function.attributes):
                function.add_function_attribute("alwaysinline")
        passes = self._passes(level=0)
        passes.getModulePassManager().run(module, passes)
        for function in module.functions:
            if not function.is_declaration:
                passes = self._passes(level=2)  # This also unrolls loops of a few constant steps.
                passes.getFunctionPassManager().run(function, passes)

    def _passes(self, level: int) -> Any:
        options = binding.create_pipeline_tuning_options(speed_level=level)
        return binding.create_pass_builder(self.codegen._tm, options)


class VectorCompiler(Compiler):
    """Numba's compiler, with only the passes that a vector kernel or its subroutines need."""

    def compile_extra(self, function: Any) -> Any:
        if self.state.library is None:
            self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].name() not in _UNUSED_PASSES]
        return [pipeline]
