"""Write a policy in a form that a build can use without Python.

  ship        options and decisions by callee, for any build with one added line
  plugin      plugin.so for -fpass-plugin=, with the policy inside
  mlgo        a SavedModel and a TFLite model, for an MLGO build of LLVM

Example:
  es_export --policy run/policy.json --format plugin --output_path build/inliner
"""

import os
from dataclasses import replace
from pathlib import Path

from es.cli.command import command
from es.compilers.clang.corpus import all_modules
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.policy.names import Decisions
from es.policy.policy import PROBLEMS
from es.requests import flags, inputs
from es.requests.keywords import notice
from es.runs.directory import stored_identity
from es.ship.adoption import adoption_table
from es.ship.mlgo.export import export_mlgo
from es.ship.plugin_export import export_plugin
from es.ship.policies import load_policy
from es.ship.ship import require_no_allocators, require_plain_flags, write_ship
from es.ship.survey import corpus_survey

_FORMATS = ("ship", "plugin", "mlgo")

_FLAGS = (
    flags.text("policy", "A policy file, or a run's folder.", "pretrained"),
    flags.text("format", f"What to write: {', '.join(_FORMATS)}."),
    flags.text("output_path", "The folder to write into."),
    flags.listed(
        "corpus", "The corpus of the project, for ship. By default, that of the es_tune run.", []
    ),
    flags.text("link_command", "For ship, the link that was tuned. By default, that of the run."),
    flags.switch("all_levels", "Apply the policy to -O3 files too."),
    flags.choice(
        "problem",
        "For mlgo, which of the policy's networks; by default, the one trained last.",
        PROBLEMS,
    ),
    flags.switch("sampling", "For mlgo, a model that draws its answers."),
    inputs.CLANG,
)


def _run_folder(policy: str) -> Path:
    path = Path(policy).expanduser()
    return path if path.is_dir() else path.parent


def _corpus_paths(values: flags.Values) -> list[str]:
    """Returns --corpus, or else the corpus of the es_tune run whose folder holds the policy."""
    note = _run_folder(values.policy) / "corpus_path.txt"
    noted = note.read_bytes().splitlines() if note.is_file() else []
    if paths := values.corpus or [os.fsdecode(line) for line in noted if os.path.isdir(line)]:
        return paths
    raise InputError(
        "An export of flags needs to know which functions each source holds.",
        "Give --corpus the folder that es_tune was given.",
    )


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> None:
    values.require("format", "output_path")
    if values.format not in _FORMATS:
        raise InputError(
            f"There is no --format {values.format}.",
            "Give --format ship for flags and attributes, or --format plugin or mlgo.",
        )
    policy, output = load_policy(values.policy), Path(values.output_path).expanduser()
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give a folder as --output_path.")
    if values.format == "mlgo":
        for warning in export_mlgo(policy, output, values.problem, values.sampling):
            notice(warning)
        print(f"Wrote a SavedModel, model.tflite and output_spec.json to {output}.")
        return
    if values.problem or values.sampling:
        raise InputError("--problem and --sampling go with --format mlgo.", "Leave them out.")
    require_no_allocators(policy)
    if values.format == "ship":
        require_plain_flags(policy)
    toolchain = find_toolchain(values.clang_path)
    if values.format == "plugin" and not policy.has_options:
        print(export_plugin(policy, toolchain, output, values.all_levels))
        return
    modules = all_modules(inputs.open_corpora(_corpus_paths(values), toolchain))
    if values.format == "plugin":
        print(export_plugin(policy, toolchain, output, values.all_levels))
        print("A plugin cannot set options, so use this folder as well.")
        policy, output = replace(policy, network=None, decisions=Decisions()), output / "ship"
    link = values.link_command or stored_identity(_run_folder(values.policy)).get("--link_command")
    survey = corpus_survey(modules, link or "")
    write_ship(policy, modules, output, (), [toolchain.path.name], values.all_levels, survey)
    print(f"Wrote {output}. Add one line to the build.\n{adoption_table(output)}")
