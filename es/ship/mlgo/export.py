"""`es_export --format mlgo`: a SavedModel, its TFLite form and `output_spec.json`."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from es.errors import InputError
from es.files import make_output_folder, write_atomically
from es.ownership import require_own
from es.policy.file import write_policy
from es.policy.names import Decisions
from es.policy.policy import INLINING, Allocator, Policy, growth_flags
from es.ship.mlgo import layout
from es.ship.mlgo.conversion import convert

_OTHER_ROUTES = "es_cc and --format plugin apply them"
_LOSES_OPTIONS = "The export loses the policy's options and attributes, which es_cc applies."
GREEDY_FOLDER, SAMPLING_FOLDER = "saved_policy", "saved_collect_policy"


def export_mlgo(
    policy: Policy, directory: Path, problem: str | None = None, sampling: bool = False
) -> list[str]:
    """Returns warnings for the user. Other files in `directory` are left as they are."""
    held = [INLINING] * bool(policy.network) + sorted(policy.allocators)
    problem = problem or (held[0] if held and policy.problem not in held else policy.problem)
    _write(policy, problem, {directory: sampling}, "Writing --format mlgo")
    return _losses(policy, problem)


def save_greedy_and_sampling(policy: Policy, problem: str, directory: Path) -> None:
    """Writes the two models that ml-compiler-opt's PPO trainer leaves, under its names."""
    folders = {directory / GREEDY_FOLDER: False, directory / SAMPLING_FOLDER: True}
    _write(policy, problem, folders, f"Writing {GREEDY_FOLDER} and {SAMPLING_FOLDER}")


def _write(policy: Policy, problem: str, folders: Mapping[Path, bool], purpose: str) -> None:
    """`folders` says, for each, whether its model samples its answers."""
    for directory in folders:
        _check(policy, problem, directory)
    if problem == INLINING:
        alone = replace(policy, decisions=Decisions(), allocators={}, problem=problem)
    else:
        allocators = {problem: Allocator(policy.allocators[problem].network)}
        alone = Policy(trained_on=policy.trained_on, problem=problem, allocators=allocators)
    with tempfile.TemporaryDirectory(prefix="es-export-") as scratch:
        source, models = Path(scratch) / "policy.json", Path(scratch) / "models"
        write_policy(alone, source)
        kinds = {directory: layout.KINDS[sampling] for directory, sampling in folders.items()}
        convert("writer.write_models", source, models, purpose, *kinds.values())
        for directory, kind in kinds.items():
            files = (path for path in (models / kind).rglob("*") if path.is_file())
            # The graph goes first, since it is what marks the folder as an export.
            for file in sorted(files, key=lambda path: path.name != layout.GRAPH_FILE):
                target = directory / file.relative_to(models / kind)
                make_output_folder(target.parent)
                write_atomically(target, file.read_bytes())


def _losses(policy: Policy, problem: str) -> list[str]:
    losses = []
    held = [INLINING] * bool(policy.network or policy.decisions) + sorted(policy.allocators)
    if others := [each for each in held if each != problem]:
        losses.append(f"A model answers one problem, so this one loses {' and '.join(others)}.")
    if problem != INLINING:
        if choices := policy.allocators[problem].choices:
            losses.append(
                "The export holds the main network alone. It loses the choices by name "
                f"({sum(map(len, choices.values())):,} functions), and answers in the modules that "
                "the policy leaves to the compiler, so it may not gain. es_cc applies them."
            )
        return losses + [_LOSES_OPTIONS] * policy.has_options
    if policy.network and policy.network.memory:
        losses.append(
            "This network has memory, and an MLGO build of LLVM cannot carry a state, so do not "
            f"build the model into LLVM. Your own code must pass each {layout.NEXT_STATE} back as "
            f"{layout.STATE}, as es_cc and --format plugin do."
        )
    if policy.decisions:
        losses.append(
            "The export holds the network alone and loses the decisions by name "
            f"({len(policy.decisions):,}), since LLVM shows a model no names. {_OTHER_ROUTES}."
        )
    if policy.has_options:
        losses.append(_LOSES_OPTIONS)
    if policy.network and (flags := growth_flags(policy.network.growth_limit)):
        losses.append(
            f"Compile with {' '.join(flags)}, as the network was trained. Without it, LLVM stops "
            "asking early in a few files, and leaves them larger."
        )
    if policy.trained_on and policy.trained_on.cxx_only:
        losses.append(
            "This policy is for C++ only, and a model cannot tell C from C++. "
            "Pass -enable-ml-inliner for C++ files only."
        )
    if policy.is_library_only:
        losses.append(
            "This policy leaves alone LTO builds and the files with little code from the C++ "
            "standard library, and a model cannot. It may grow those: compare your linked sizes."
        )
    return losses


def _check(policy: Policy, problem: str, directory: Path) -> None:
    if policy.is_compiler:
        raise InputError(
            "This policy leaves every decision to the compiler, so there is no model to export. "
            "Build with plain clang, or give a policy that es_trainer improved."
        )
    if problem not in (INLINING, *policy.allocators) or (
        problem == INLINING and policy.allocators and not policy.network
    ):
        other = min(policy.allocators, default=INLINING)
        raise InputError(f"This policy has no network for {problem}.", f"Give --problem {other}.")
    if problem == INLINING and policy.network is None:
        raise InputError(
            "This policy holds only decisions by name, and LLVM shows a model no names. "
            f"{_OTHER_ROUTES}."
        )
    if problem == INLINING and policy.reads_link:
        raise InputError(
            "This network reads facts of a program's link, and LLVM shows a model none.",
            "Use es_cc or --format plugin, or train without Training.link_facts.",
        )
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a folder as --output_path.")
    graph_file = directory / layout.GRAPH_FILE
    if not graph_file.exists():
        for name in (layout.TFLITE_FILE, layout.OUTPUT_SPEC_FILE):
            require_own(directory / name)
        for path in directory.glob("variables/variables.*"):
            require_own(path)
    if graph_file.exists() and not layout.carried_policy(layout.read_part(graph_file)):
        raise InputError(
            f"{directory} holds a model that es_export did not write. "
            "Give another --output_path, so that it is not lost."
        )
