"""Fit a general policy to the compiler's own decisions, best trajectories or traces.

The result is a start for es_trainer's --pretrained_policy_path.

Example:
  es_clone --train_corpora corpus --trajectories tuned --output_path cloned
"""

import json
import shlex
from pathlib import Path

from es.cli.command import command
from es.compilers.base import Module
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.files import make_output_folder
from es.policy.file import write_policy
from es.policy.policy import INLINING
from es.requests import flags, inputs, pools
from es.training.settings import MAX_LAYER_WIDTH, MAX_LAYERS, TrainingSettings
from es.trajectories.file import read_for_corpus, repository_path
from es.trajectories.replay import Trajectory
from es.workflows.clone import ClonedPolicy, clone_corpora, clone_traces

_FLAGS = (
    flags.listed("train_corpora", "Corpus folders."),
    flags.listed(
        "trajectories",
        "For each corpus, in the same order, a best_trajectory_repo.json or the folder that holds "
        "it. Without this flag, the compiler's own decisions are cloned.",
    ),
    flags.listed(
        "traces", "In place of corpora, ml-compiler-opt's TFRecord files for inlining or eviction."
    ),
    flags.text("output_path", "The folder for policy.json."),
    flags.listed(
        "hidden_layers",
        "The widths of the network's layers.",
        ",".join(map(str, TrainingSettings.hidden_layers)),
    ),
    flags.whole("max_modules", "Learn from a sample of at most this many.", 500, least=1),
    flags.whole("seed", "Fixes the sample and the fit.", 0),
    *pools.SESSION_FLAGS,
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> None:
    values.require("traces" if values.traces else "train_corpora", "output_path")
    hidden_layers = _widths(values.hidden_layers)
    output = Path(values.output_path).expanduser() / "policy.json"
    if output.exists():
        raise InputError(f"{output} exists. Remove it, or give another --output_path.")
    if values.traces and (values.train_corpora or values.trajectories):
        raise InputError("--traces holds all that is cloned.", "Leave out the corpora.")
    if values.traces:
        paths = [Path(name).expanduser() for name in values.traces]
        asked = hidden_layers if values["hidden_layers"].present else None
        cloned = clone_traces(paths, asked, values.seed)
        make_output_folder(output.parent)
    else:
        toolchain = find_toolchain(values.clang_path)
        corpora = inputs.open_corpora(values.train_corpora, toolchain)
        stored = None if values.trajectories is None else _stored(values.trajectories, corpora)
        make_output_folder(output.parent)
        with pools.open_session(values, toolchain) as session:
            cloned = clone_corpora(
                corpora, stored, hidden_layers, values.max_modules, values.seed, session
            )
    write_policy(cloned.policy, output)
    _print(cloned, output, values.json)


def _widths(texts: list[str]) -> list[int]:
    widths = [int(text) if text.isdecimal() and len(text) < 9 else 0 for text in texts]
    if len(widths) > MAX_LAYERS or not all(0 < width <= MAX_LAYER_WIDTH for width in widths):
        raise InputError(
            f"--hidden_layers takes up to {MAX_LAYERS} widths from 1 to {MAX_LAYER_WIDTH}, "
            "as in 64,64."
        )
    return widths


def _stored(names: list[str], corpora: list[Corpus]) -> dict[Module, Trajectory]:
    if len(names) != len(corpora) or not all(names):
        raise InputError(
            f"--trajectories needs one file for each corpus ({len(corpora)}), in the same order. "
            "To join several files of one corpus, use es_replay --output_path."
        )
    stored: dict[Module, Trajectory] = {}
    for name, corpus in zip(names, corpora, strict=True):
        stored |= read_for_corpus(repository_path(name), corpus)[0]
    return stored


def _print(cloned: ClonedPolicy, output: Path, as_json: bool) -> None:
    clone, problem = cloned.fit, cloned.policy.problem
    if as_json:
        result = {
            "policy": str(output),
            "modules": cloned.modules,
            "skipped": cloned.skipped,
            "decisions": clone.decisions,
            "agreement": clone.agreement,
            "rule_agreement": clone.rule_agreement,
        }
        print(json.dumps(result, indent=1))
        return
    skipped = f" ({len(cloned.skipped):,} skipped)" if cloned.skipped else ""
    where = f", in {cloned.modules:,} modules{skipped}" if cloned.modules else ""
    rule, flag = "the -Oz rule", ""
    if problem != INLINING:
        rule, flag = "the untrained network", f"--problem {problem} "
    print(
        f"The policy repeats {clone.agreement:.2%} of the {clone.decisions:,} decisions it was "
        f"fitted to{where}; {rule} repeats {clone.rule_agreement:.2%}.\n"
        "Its size is not measured yet. Check it with es_eval, or train on with "
        f"es_trainer {flag}--pretrained_policy_path {shlex.quote(str(output))}"
    )
