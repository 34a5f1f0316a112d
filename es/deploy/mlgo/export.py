"""`es_export --format mlgo`: a SavedModel, its TFLite form and `output_spec.json`."""

import tempfile
from dataclasses import replace
from pathlib import Path

from es.deploy.mlgo import layout
from es.deploy.mlgo.child import convert
from es.errors import InputError
from es.files import make_output_folder, write_atomically
from es.policy.file import write_policy
from es.policy.names import Decisions
from es.policy.policy import Policy

_OTHER_ROUTES = "es_cc and --format plugin apply them"


def export_mlgo(policy: Policy, directory: Path) -> list[str]:
    """Returns warnings for the user. Other files in `directory` are left as they are."""
    _check(policy, directory)
    with tempfile.TemporaryDirectory(prefix="es-export-") as scratch:
        source, model = Path(scratch) / "policy.json", Path(scratch) / "model"
        write_policy(replace(policy, decisions=Decisions()), source)
        convert("export", source, model, "Writing --format mlgo")
        for file in sorted(path for path in model.rglob("*") if path.is_file()):
            target = directory / file.relative_to(model)
            make_output_folder(target.parent)
            write_atomically(target, file.read_bytes())
    return _losses(policy)


def _losses(policy: Policy) -> list[str]:
    losses = []
    if policy.decisions:
        losses.append(
            "The export holds the network alone and loses the decisions by name "
            f"({len(policy.decisions):,}), since LLVM shows a model no names. {_OTHER_ROUTES}."
        )
    if policy.has_options:
        losses.append("The export loses the policy's options and attributes, which es_cc applies.")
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


def _check(policy: Policy, directory: Path) -> None:
    if policy.is_compiler:
        raise InputError(
            "This policy leaves every decision to the compiler, so there is no model to export. "
            "Build with plain clang, or give a policy that es_trainer improved."
        )
    if policy.network is None:
        raise InputError(
            "This policy holds only decisions by name, and LLVM shows a model no names. "
            f"{_OTHER_ROUTES}."
        )
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a folder as --output_path.")
    graph_file = directory / layout.GRAPH_FILE
    if graph_file.exists() and not layout.carried_policy(layout.read_part(graph_file)):
        raise InputError(
            f"{directory} holds a model that es_export did not write. "
            "Give another --output_path, so that it is not lost."
        )
