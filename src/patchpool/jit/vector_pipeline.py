"""A short way through LLVM, for kernels whose loops are already written in vectors.

Inlining and one round of simplification are all that they need. The rest of the usual passes would
take most of the time, to vectorise and unroll loops that gain nothing from it.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:  # Such as Numba's own `min`.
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
    """Numba's compiler, with those few passes."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
