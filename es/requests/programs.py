"""Opening the whole programs that a flag lists, and the program policy that one names."""

from collections.abc import Sequence
from pathlib import Path

from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.policy.program import BUNDLED, ProgramPolicy, bundled_program_policy, named_program_policy
from es.requests import flags, inputs
from es.training.program.request import ProgramSource
from es.workflows.programs import CorpusProgram, RecordedProgram


def open_programs(paths: Sequence[str], values: flags.Values) -> list[ProgramSource]:
    """Each is an output folder of es_shrink, which has its own link, or else a corpus."""
    folders = {path: Path(path).expanduser() for path in paths if path}
    recorded = [folder for folder in folders.values() if RecordedProgram.is_in(folder)]
    programs: list[ProgramSource] = [RecordedProgram.open(f, values.size_command) for f in recorded]
    others = [path for path, folder in folders.items() if folder not in recorded]
    corpora = inputs.open_corpora(others, find_toolchain(values.clang_path)) if others else []
    if values.link_command and len(corpora) != 1:
        raise InputError(
            "--link_command links one corpus.",
            "For several programs with links of their own, give the output folders of es_shrink.",
        )
    return programs + [CorpusProgram(c, values.link_command, values.size_command) for c in corpora]


def policy_for(
    name: object, programs: Sequence[ProgramSource], trained: bool = True
) -> ProgramPolicy:
    """The named policy. Without a name, it is a bundled one for the programs' compiler."""
    first = programs[0]
    if other := next(
        (each for each in programs if each.compiler.name != first.compiler.name), None
    ):
        raise InputError(
            f"{first.compiler.name} builds {first.name}, and {other.compiler.name} builds "
            f"{other.name}.",
            "A policy is for one compiler, so give the programs of one.",
        )
    if not name or name == BUNDLED:
        return bundled_program_policy(first.compiler.name, trained or bool(name))
    if not (policy := named_program_policy(name)):
        raise InputError(
            f"{name} is not a policy for whole programs.",
            f"Give {BUNDLED}, or a result of es_trainer --problem program.",
        )
    policy.require_compiler(first.compiler.name)
    return policy
