"""gcc as a `Compiler`."""

import os
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from es.binaries.elf import Elf, is_elf
from es.binaries.image_size import image_bytes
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
from es.compilers.facts import ModuleFacts
from es.compilers.gcc import apply, corpus, execute, flags, link, probe
from es.compilers.gcc.installation import Installation, find_installation
from es.compilers.gcc.options import TABLE
from es.compilers.gnu_driver import Invocation, output_of
from es.compilers.recorded import RecordedCommand, SeenCompile, SingleCompile, plain_compile
from es.errors import InputError
from es.jobs import Job, Output, Result
from es.policy.options import BuildStep, LinkerKind, Option
from es.policy.policy import COMPILER, GCC, Policy
from es.processes.limited import run_tool
from es.tool_names import ASSEMBLER, tool_name

# The last three start macros, which can put any directive together from pieces.
_READS_FILE = re.compile(rb'"[^"\n]*\.(?:incbin|include|macro|irp|rep)', re.IGNORECASE)


class Toolchain(Installation):
    """An installed gcc, with all that `es.compilers.base.Compiler` asks of it."""

    name = GCC
    variables = ("SOURCE_DATE_EPOCH", "GCC_EXEC_PREFIX", "COMPILER_PATH")
    options = TABLE
    ship_script = Path(__file__).with_name("compiler.sh")
    untested = staticmethod(apply.untested)

    @property
    def members(self) -> Sequence["Toolchain"]:
        return (self,)

    @staticmethod
    def recognise(command: RecordedCommand, parent: RecordedCommand | None) -> SeenCompile | None:
        if tool_name(command.words[0]) != ASSEMBLER:
            return plain_compile(command)
        # A driver that has several sources, or links too, assembles each into a file soon deleted.
        if not parent or plain_compile(parent):
            return None
        output = output_of(list(command.words))
        sources = Invocation(list(parent.words[1:]), parent.directory).sources
        named = _source_of(Path(command.path(output))) if sources else ""
        found = [source for source in sources if os.path.basename(source) == named]
        return SeenCompile(parent, found[0], output) if len(found) == 1 else None

    def freeze(self, compiles: Sequence[SingleCompile], folder: Path, threads: int) -> FrozenCorpus:
        return corpus.freeze(compiles, folder, self, threads)

    def has_option(
        self, option: Option, value: str, lto: str | None, linker: LinkerProgram | None
    ) -> bool:
        words = option.words(value)
        if option.step is BuildStep.LINKER:
            return not linker or words[-1].encode() in run_tool([linker.path, "--help"]).stdout
        return probe.accepted_words(self).issuperset(words)

    def has_attribute(self, name: str) -> bool:
        return name in probe.accepted_attributes(self)

    def decides_by_caller(self) -> bool:
        return False

    def share(
        self, policy: Policy, facts: ModuleFacts, all_levels: bool = False, unchecked: bool = False
    ) -> Policy:
        return COMPILER if unchecked else apply.share(policy, facts, all_levels)

    def reason_not_to_allocate(
        self, policy: Policy, problem: str, facts: ModuleFacts, all_levels: bool = False
    ) -> str | None:
        return "built with gcc, whose register allocator takes no advice"

    def lto_inputs(self, paths: Iterable[Path], known: Container[bytes]) -> list[ModuleFacts]:
        """No option of the table acts in an LTO link, so other code there keeps its own."""
        return []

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
        sections, records = link.added_sections(policy, inputs), Output.CALL_SITES in outputs
        settings = link.link_settings(policy, linker, command, sections)
        run = link.LtoRun(sections, records) if lto and (sections or records) else None
        return LinkShare(tuple(word for each in settings for word in each), run)

    def source_flags(
        self, policy: Policy, modules: Sequence[Module], all_levels: bool
    ) -> SourceFlags:
        """A source that is compiled in ways that need different flags gets none."""
        found = set()
        for module in modules:
            own = apply.share(policy, module.facts, all_levels)
            lines = apply.redeclarations(own, module.source, self, module.facts.flags)
            found.add((tuple(map(tuple, apply.settings(own))), lines.encode()))
        return SourceFlags(*found.pop(), "h") if len(found) == 1 else SourceFlags()

    def origin(self, module: Module) -> Origin:
        return Origin(os.path.abspath(module.source), (), ())

    def link_flags(
        self,
        policy: Policy,
        target: str,
        lto: str | None,
        linker: LinkerKind | None,
        command: Sequence[str],
        modules: Sequence[Module] = (),
    ) -> LinkFlags:
        inputs = [each.facts for each in modules if "lto" in policy.options_for(each.source)]
        settings = link.link_settings(policy, linker, command, link.added_sections(policy, inputs))
        return LinkFlags(dict.fromkeys(settings, ""))

    def remark_passes(self, outputs: Output) -> str:
        return ""

    def read_remarks(self, text: str) -> Result:
        return Result()

    def execute(self, job: Job, scratch: Path | None = None) -> Result:
        return execute.execute(job, self, scratch)

    def reads_files(self, code: bytes) -> bool:
        return bool(_READS_FILE.search(code))

    def reproducer(self, job: Job, folder: Path) -> list[str]:
        return execute.prepared_command(job, self, folder)

    def allow_list(self, extra: Iterable[str] = ()) -> AllowList:
        languages = f"{flags.C}|{re.escape(flags.CXX)}"
        return AllowList(f"{apply.KNOWN_FLAGS}|{flags.HARMLESS}", [("-x", languages)], extra)

    def code_bytes(self, file: Path) -> int:
        if (size := image_bytes(file.read_bytes())) is None:
            raise InputError(f"{file.name} is not ELF, and only such files of gcc's are measured.")
        return size


def _source_of(assembled: Path) -> str:
    """The name of the file that an object was compiled from."""
    data = assembled.read_bytes() if assembled.is_file() else b""
    if not is_elf(data):
        return ""
    elf = Elf(data)
    return next((elf.symbol_name(symbol) for symbol in elf.symbols if symbol.is_file), "")


def find_toolchain(path: str | Path | None = None) -> Toolchain:
    """The named gcc, or else `gcc` on PATH."""
    return Toolchain(**vars(find_installation(path)))
