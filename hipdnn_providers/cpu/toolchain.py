"""Compiling drafts with LLVM, and linking them into a launch list."""

import functools
import os
import threading
from typing import Any

from hipdnn_backend import cache
from hipdnn_plugin_sdk.launch import Kernel, Launch, LaunchList
from hipdnn_providers.compiler.memory import MemoryPlan
from hipdnn_providers.compiler.parallel import compile_all
from hipdnn_providers.cpu.emit import DraftPlan
from hipdnn_providers.cpu.engine import toolchain_stamp
from hipdnn_providers.cpu.function import Program
from hipdnn_providers.cpu.image import link_image
from hipdnn_providers.cpu.processors import PROCESSORS

# llvmlite lets one thread in at a time. A fork waits for it, or the child could never compile.
_COMPILING = threading.Lock()
os.register_at_fork(
    before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
)


def link(plan: DraftPlan) -> LaunchList:
    version = toolchain_stamp()
    keys = {draft.program: cache.make_key(draft.program, version) for draft in plan.drafts}
    images = {program: cache.get("kernels", key) or b"" for program, key in keys.items()}
    if missing := [program for program, image in images.items() if not image]:
        for program, image in zip(missing, compile_all(compile_image, missing), strict=True):
            cache.put("kernels", keys[program], image)
            images[program] = image
    memory = MemoryPlan([draft.arguments for draft in plan.drafts])
    launches = tuple(
        Launch(
            Kernel(images[draft.program], draft.program.name),
            (draft.tasks, 1, 1),
            tuple(map(memory.argument, draft.arguments)),
            report=draft.report,
        )
        for draft in plan.drafts
    )
    return LaunchList(launches, memory.byte_count, guards=plan.guards)


@functools.cache
def _machine(arch: str) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor = PROCESSORS[arch]
    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.llvm_name, reloc="pic", codemodel="small")


def compile_object(program: Program) -> bytes:
    """The kernel as a relocatable ELF object."""
    with _COMPILING:
        import llvmlite.binding as llvm

        machine = _machine(program.arch)
        with llvm.create_context() as context, llvm.parse_assembly(program.text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            with (
                llvm.create_pipeline_tuning_options() as options,
                llvm.create_pass_builder(machine, options) as builder,
                llvm.create_new_module_pass_manager() as passes,
            ):
                passes.add_sroa_pass()
                passes.add_instruction_combine_pass()
                passes.add_simplify_cfg_pass()
                passes.add_aggressive_dce_pass()
                passes.run(module, builder)
            return bytes(machine.emit_object(module))


def compile_image(program: Program) -> bytes:
    return link_image(compile_object(program), program.name)
