"""Clang as a `Compiler`.

es_cc finds a toolchain for every source file and runs no job, so methods import what they need.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from es.compilers.clang.apply import apply, apply_to_link, reason_not_to_allocate
from es.compilers.clang.installation import PLUGIN_SWITCH, Installation, find_installation
from es.compilers.clang.options import TABLE
from es.policy.policy import CLANG, Policy

if TYPE_CHECKING:
    from es.compilers.allow_list import AllowList
    from es.compilers.base import (
        FrozenCorpus,
        LinkerProgram,
        LinkFlags,
        LinkShare,
        Module,
        Origin,
        SourceFlags,
    )
    from es.compilers.facts import ModuleFacts, Untested
    from es.compilers.recorded import RecordedCommand, SeenCompile, SingleCompile
    from es.jobs import Job, Output, Result
    from es.policy.options import LinkerKind, Option


class Toolchain(Installation):
    """An installed clang, with all that `es.compilers.base.Compiler` asks of it."""

    name = CLANG
    variables = (PLUGIN_SWITCH,)
    options = TABLE
    ship_script = None
    reason_not_to_allocate = staticmethod(reason_not_to_allocate)

    @property
    def members(self) -> Sequence[Toolchain]:
        return (self,)

    @property
    def path(self) -> Path:
        return self.clang

    @staticmethod
    def recognise(command: RecordedCommand, parent: RecordedCommand | None) -> SeenCompile | None:
        from es.compilers.clang.recorded import recognise

        return recognise(command, parent)

    def freeze(self, compiles: Sequence[SingleCompile], folder: Path, threads: int) -> FrozenCorpus:
        from es.compilers.clang.recorded import freeze

        return freeze(compiles, folder, self, threads)

    def has_option(
        self, option: Option, value: str, lto: str | None, linker: LinkerProgram | None
    ) -> bool:
        from es.compilers.clang.option_probe import has_option

        return has_option(option, value, self, lto, linker)

    def has_attribute(self, name: str) -> bool:
        return True

    def decides_by_caller(self) -> bool:
        from es.compilers.clang.plugin.build import find_plugin

        return find_plugin(self) is not None

    def untested(self, facts: ModuleFacts) -> Untested:
        from es.compilers.clang.tested import untested

        return untested(facts)

    def share(
        self, policy: Policy, facts: ModuleFacts, all_levels: bool = False, unchecked: bool = False
    ) -> Policy:
        return apply(policy, facts, all_levels, unchecked).policy

    def lto_inputs(self, paths: Iterable[Path], known: Container[bytes]) -> list[ModuleFacts]:
        from es.compilers.clang.link_inputs import bitcode_inputs

        return list(bitcode_inputs(paths, lambda: self, known))

    def link_share(
        self,
        policy: Policy,
        target: str,
        lto: str | None,
        linker: LinkerKind | None,
        command: Sequence[str],
        all_levels: bool,
        outputs: Output,
        inputs: Sequence[ModuleFacts] = (),
        unchecked: bool = False,
    ) -> LinkShare:
        from es.compilers.base import LinkShare
        from es.compilers.clang.plugin.link import PluginInLink
        from es.compilers.clang.plugin.settings import PluginSettings
        from es.jobs import Output

        applied = apply_to_link(policy, target, lto, linker, command, None, inputs, unchecked)
        traced = Output.CALL_SITES in outputs
        settings = PluginSettings(policy, all_levels=all_levels, trace_sites=traced)
        plugin = PluginInLink(self, settings) if applied.needs_plugin else None
        return LinkShare(applied.flags_with(self), plugin)

    def source_flags(
        self, policy: Policy, modules: Sequence[Module], all_levels: bool
    ) -> SourceFlags:
        from es.compilers.clang.shipping import source_flags

        return source_flags(policy, modules, all_levels)

    def origin(self, module: Module) -> Origin:
        from es.compilers.clang.shipping import origin

        return origin(module)

    def link_flags(
        self,
        policy: Policy,
        target: str,
        lto: str | None,
        linker: LinkerKind | None,
        command: Sequence[str],
        modules: Sequence[Module] = (),
    ) -> LinkFlags:
        from es.compilers.clang.shipping import link_flags

        return link_flags(policy, target, lto, linker, command, modules)

    def remark_passes(self, outputs: Output) -> str:
        from es.compilers.clang.remarks import link_passes

        return link_passes(outputs)

    def read_remarks(self, text: str) -> Result:
        from es.compilers.clang.remarks import link_result

        return link_result(text)

    def execute(self, job: Job, scratch: Path | None = None) -> Result:
        from es.compilers.clang.execute import execute

        return execute(job, self, scratch)

    def reads_files(self, code: bytes) -> bool:
        from es.binaries.assembly import assembly_reads_files

        return assembly_reads_files(code)

    def reproducer(self, job: Job, folder: Path) -> list[str]:
        from es.compilers.clang.execute import reproducer

        return reproducer(job, self, folder)

    def allow_list(self, extra: Iterable[str] = ()) -> AllowList:
        from es.compilers.clang.allow_list import ClangAllowList

        return ClangAllowList(extra)

    def code_bytes(self, file: Path) -> int:
        from es.compilers.clang.execute import file_text_bytes

        return file_text_bytes(file, self)


def find_toolchain(clang_path: str | Path | None = None, needs_lld: bool = False) -> Toolchain:
    """The named clang; by default `clang` on PATH, else the newest `clang-N` or a fetched one."""
    return Toolchain(**vars(find_installation(clang_path, needs_lld)))
