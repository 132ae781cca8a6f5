"""LLVM itself: IR in, assembly or an object out."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from treecomp.targets import Architecture, ObjectFormat, Target

_BASELINES = {Architecture.X86_64: "x86-64", Architecture.AARCH64: "generic"}


@functools.cache
def llvm() -> Any:
    """Return `llvmlite.binding`, ready for every architecture."""
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def function_attributes(target: Target) -> dict[str, str]:
    # A frame larger than a page touches each page in turn, so that it cannot skip the stack's guard page.
    if target.object_format is ObjectFormat.COFF:
        return _tuning(target)  # LLVM calls the system's `__chkstk` for that.
    return {"probe-stack": "inline-asm"} | _tuning(target)


def _tuning(target: Target) -> dict[str, str]:
    """Return the tuning attributes, which enable no instruction and follow from the features alone."""
    if "avx512f" in target.features:
        return {"tune-cpu": "icelake-server", "prefer-vector-width": "512", "min-legal-vector-width": "512"}
    return {"tune-cpu": "haswell"} if "avx2" in target.features else {}


def to_object(text: str, target: Target) -> bytes:
    with _optimised(text, target) as (machine, module):
        return bytes(machine.emit_object(module))


def to_assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as (machine, module):
        return str(machine.emit_assembly(module))


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """Yield a machine and the tidied module. The CPU is the baseline plus the target's features alone."""
    binding = llvm()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    with (
        binding.Target.from_triple(target.triple).create_target_machine(
            _BASELINES[target.architecture], features, reloc="pic", codemodel="small"
        ) as machine,
        binding.create_context() as context,  # The global context would keep every constant for ever.
        binding.parse_assembly(text, context) as module,
    ):
        module.data_layout = str(machine.target_data)
        module.verify()
        # The kernels are unrolled and vectorised as written, so tidying is all that they need.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        yield machine, module
