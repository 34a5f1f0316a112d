"""Measure a policy on corpora: object and linked bytes, beside -Oz and the best plain threshold.

Example:
  es_eval --policy run/policy.json --corpora corpus
"""

import json
from pathlib import Path

from absl import flags

from es.cli import inputs, pools
from es.cli.command import notice, require, run_command
from es.compiler.corpus import Module, all_modules
from es.compiler.toolchain import find_toolchain
from es.deploy.policies import load_policy
from es.errors import InputError
from es.policy.policy import Policy
from es.project.comparison import THRESHOLDS, Comparison, compare
from es.project.link import Linker
from es.project.project import Project
from es.report.features import sample_observations
from es.report.page import Report, write_report
from es.report.verdict import verdict
from es.tuning.catalog import count_applicable


def _define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("policy", "pretrained", "A policy file, or `compiler`.", values)
    flags.DEFINE_list("corpora", None, "Corpus folders; each is linked on its own.", values)
    flags.DEFINE_list(
        "thresholds",
        [str(threshold) for threshold in THRESHOLDS],
        "Values of -inline-threshold to try as rivals; empty for none.",
        values,
    )
    flags.DEFINE_bool("all_levels", False, "Apply the policy to -O3 modules too.", values)
    flags.DEFINE_float(
        "min_gain", None, "Exit with 1 if the linked gain, in percent, is less.", flag_values=values
    )
    flags.DEFINE_string("report", None, "Also write an HTML report to this file.", values)
    inputs.define_link_flag(values)
    inputs.define_clang_flag(values)
    inputs.define_json_flag(values)
    pools.define_pool_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "policy", "corpora")
    try:
        thresholds = [int(threshold) for threshold in values.thresholds]
    except ValueError:
        raise InputError("--thresholds takes whole numbers, as in 15,25,40.") from None
    policy = load_policy(values.policy)
    report_path = Path(values.report).expanduser() if values.report else None
    if report_path and (report_path.is_dir() or not report_path.parent.is_dir()):
        raise InputError(f"Cannot write {report_path}. Give --report a file in an existing folder.")
    toolchain = find_toolchain(values.clang_path)
    linker = Linker(toolchain, values.link_command)
    corpora = inputs.open_corpora(values.corpora, toolchain)
    inputs.warn_of_mismatch(policy, corpora)
    if not values["policy"].present:
        notice("No --policy was given, so this measures the pretrained one.")

    modules = all_modules(corpora)
    total = len(modules) * (len(thresholds) + 1 + (not policy.is_compiler))
    with pools.open_session(values, toolchain) as session:
        session.progress.start(total)
        runner = session.runner
        by_function = bool(values.report)
        projects = (
            Project(c.modules, runner, linker, values.all_levels, by_function) for c in corpora
        )
        comparison = Comparison([compare(project, policy, thresholds) for project in projects])
        seen = sample_observations(modules, policy, runner) if report_path else []

    _print(comparison, policy, modules, values.json)
    if report_path:
        report = Report(
            "evaluation",
            comparison,
            policy=policy,
            policy_path=Path(values.policy),
            observations=seen,
            all_levels=values.all_levels,
        )
        write_report(report_path, report)
    if values.min_gain is not None and 100 * comparison.gain < values.min_gain:
        notice(f"The gain, {comparison.gain:.2%}, is below --min_gain {values.min_gain:g}%.")
        return 1
    return 0


def _print(comparison: Comparison, policy: Policy, modules: list[Module], as_json: bool) -> None:
    named = len(policy.decisions)
    applicable = count_applicable(policy.decisions, modules) if named else 0
    if as_json:
        counts = {"decisions": named, "decisions_applicable": applicable}
        print(json.dumps({**comparison.to_json(), **counts}, indent=1))
        return
    print(verdict(comparison))
    left_alone = sum(len(project.policy.left_alone) for project in comparison.projects)
    if policy.is_library_only and 2 * left_alone > len(modules):
        print("This policy leaves most of these modules alone. es_tune fits any code: try it.")
    if named:
        print(f"{applicable:,} of {named:,} decisions by name still apply.")


def main() -> None:
    run_command(__doc__, _define, _run)
