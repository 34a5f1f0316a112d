"""A clang and a gcc as one `Compiler`. Each module goes to its own, and the link to clang."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from es.binaries.lto import is_bitcode
from es.compilers.base import (
    Compiler,
    FrozenCorpus,
    LinkerProgram,
    LinkFlags,
    LinkShare,
    Module,
    SourceFlags,
)
from es.compilers.facts import ModuleFacts, Untested
from es.compilers.mixed import corpus
from es.compilers.mixed.options import TABLE
from es.compilers.recorded import SingleCompile
from es.jobs import Job, Result
from es.policy.options import MIXED, BuildStep, Option
from es.policy.policy import Policy

Value = TypeVar("Value")


def pair_of(clang: Compiler, gcc: Compiler) -> Compiler:
    return cast(Compiler, Toolchain(clang, gcc))


@dataclass(frozen=True)
class Toolchain:
    """What concerns only the link, or neither compiler's modules, is left to clang."""

    clang: Compiler
    gcc: Compiler
    name = MIXED
    options = TABLE

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "clang":  # Unpickling asks before the fields are set.
            raise AttributeError(name)
        return getattr(self.clang, name)

    @property
    def members(self) -> Sequence[Compiler]:
        return self.clang, self.gcc

    @property
    def version(self) -> str:
        return "+".join(each.version for each in self.members)

    @property
    def identity(self) -> str:
        return " and ".join(each.identity for each in self.members)

    @property
    def variables(self) -> Sequence[str]:
        return [name for each in self.members for name in each.variables]

    @property
    def ship_script(self) -> Path | None:
        return self.gcc.ship_script

    def freeze(self, compiles: Sequence[SingleCompile], folder: Path, threads: int) -> FrozenCorpus:
        return corpus.freeze(compiles, folder, cast(Compiler, self), threads)

    def has_option(
        self, option: Option, value: str, lto: str | None, linker: LinkerProgram | None
    ) -> bool:
        asked = [self.clang] if option.step is BuildStep.LINKER else self.members
        rows = ((each, each.options.rows.get(option.name)) for each in asked)
        return all(each.has_option(row, value, lto, linker) for each, row in rows if row)

    def has_attribute(self, name: str) -> bool:
        return any(name in m.options.attributes and m.has_attribute(name) for m in self.members)

    def decides_by_caller(self) -> bool:
        return False

    def untested(self, facts: ModuleFacts) -> Untested:
        """A module also does without the options of the other compiler."""
        own = self._compiler_of(facts)
        found = own.untested(facts)
        return found._replace(options=found.options | (TABLE.rows.keys() - own.options.rows.keys()))

    def share(
        self, policy: Policy, facts: ModuleFacts, all_levels: bool = False, unchecked: bool = False
    ) -> Policy:
        own = self._compiler_of(facts)
        return own.share(_part_for(own, policy, facts.source), facts, all_levels, unchecked)

    def link_share(self, policy: Policy, *rest: Any, **named: Any) -> LinkShare:
        return self.clang.link_share(_part_for(self.clang, policy), *rest, **named)

    def source_flags(
        self, policy: Policy, modules: Sequence[Module], all_levels: bool
    ) -> SourceFlags:
        own, source = self._compiler_of(modules[0].facts), modules[0].source
        return own.source_flags(_part_for(own, policy, source), modules, all_levels)

    def link_flags(self, policy: Policy, *rest: Any) -> LinkFlags:
        """Without LTO, the link's flags do not depend on the modules, which come last."""
        target, lto, linker, command = rest[:4]
        return self.clang.link_flags(_part_for(self.clang, policy), target, lto, linker, command)

    def execute(self, job: Job, scratch: Path | None = None) -> Result:
        return self._named(job.compiler).execute(job, scratch)

    def reproducer(self, job: Job, folder: Path) -> list[str]:
        return self._named(job.compiler).reproducer(job, folder)

    def reads_files(self, code: bytes) -> bool:
        return (self.clang if is_bitcode(code) else self.gcc).reads_files(code)

    def _named(self, name: str) -> Compiler:
        return self.gcc if name == self.gcc.name else self.clang

    def _compiler_of(self, facts: ModuleFacts) -> Compiler:
        return self.gcc if facts.compiler == self.gcc else self.clang


def _part_for(member: Compiler, policy: Policy, source: str = "") -> Policy:
    """The policy for one source, with only what this compiler's table has."""
    table = member.options
    given = ((f, names.intersection(table.attributes)) for f, names in policy.attributes.items())
    return replace(
        policy,
        compiler=member.name,
        options={n: value for n, value in policy.options_for(source).items() if n in table.rows},
        file_options={},
        attributes={function: names for function, names in given if names},
    )
