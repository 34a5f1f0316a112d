"""Write a policy in a form that a build can use without Python.

  ship        options and decisions by callee, for any build with one added line
  plugin      plugin.so for -fpass-plugin=, with the policy inside
  attributes  the same, as flags that you add to a recipe; it needs no shell script
  mlgo        a SavedModel and a TFLite model, for an MLGO build of LLVM

Example:
  es_export --policy run/policy.json --format plugin --output_path build/inliner
"""

from dataclasses import replace
from pathlib import Path

from absl import flags

from es.cli import inputs
from es.cli.command import notice, require, run_command
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.policy.names import Decisions
from es.policy.policy import PROBLEMS
from es.ship.attribute_export import default_corpus_paths, export_attributes, modules_to_export
from es.ship.mlgo.export import export_mlgo
from es.ship.plugin_export import export_plugin
from es.ship.policies import load_policy
from es.ship.ship import export_ship
from es.ship.source_flags import require_no_allocators

_FORMATS = ["ship", "plugin", "attributes", "mlgo"]


def _define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("policy", "pretrained", "A policy file, or a run's folder.", values)
    flags.DEFINE_enum("format", None, _FORMATS, "What to write.", values)
    flags.DEFINE_string("output_path", None, "The folder to write into.", values)
    flags.DEFINE_list(
        "corpus",
        [],
        "The corpus of the project, for ship and attributes. By default, that of the es_tune run.",
        values,
    )
    flags.DEFINE_bool("all_levels", False, "Apply the policy to -O3 files too.", values)
    which = "For mlgo, which of the policy's networks; by default, the one trained last."
    flags.DEFINE_enum("problem", None, PROBLEMS, which, values)
    flags.DEFINE_bool("sampling", False, "For mlgo, a model that draws its answers.", values)
    inputs.define_clang_flag(values)


def _run(values: flags.FlagValues) -> None:
    require(values, "format", "output_path")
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
    toolchain = find_toolchain(values.clang_path)
    if values.format == "plugin" and not policy.has_options:
        print(export_plugin(policy, toolchain, output, values.all_levels))
        return
    corpora = inputs.open_corpora(values.corpus or default_corpus_paths(values.policy), toolchain)
    if values.format == "attributes":
        print(export_attributes(policy, corpora, toolchain, output, values.all_levels))
        return
    modules = modules_to_export(corpora)
    if values.format == "plugin":
        print(export_plugin(policy, toolchain, output, values.all_levels))
        print("A plugin cannot set options, so use this folder as well.")
        policy, output = replace(policy, network=None, decisions=Decisions()), output / "ship"
    print(export_ship(policy, modules, toolchain, output, values.all_levels))


def main() -> None:
    run_command(__doc__, _define, _run)
