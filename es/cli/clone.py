"""Fit a general policy to the compiler's own decisions, best trajectories or traces.

The result is a start for es_trainer's --pretrained_policy_path.

Example:
  es_clone --train_corpora corpus --trajectories tuned --output_path cloned
  es_clone --train_corpora corpus --rounds 5 --gin_files recurrent --output_path cloned
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from es.cli.command import command
from es.comparison import gain
from es.compilers.base import Module
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.config.load import CloningConfiguration, configure_cloning
from es.errors import InputError
from es.files import make_output_folder
from es.policy.file import write_policy
from es.policy.policy import INLINING
from es.report.tensorboard import EventLog
from es.requests import flags, inputs, pools
from es.requests.keywords import notice
from es.ship.mlgo.traces import read_traces
from es.training.cloning import Curve
from es.training.settings import MAX_LAYER_WIDTH, MAX_LAYERS
from es.trajectories.file import read_for_corpus, repository_path
from es.trajectories.replay import Trajectory
from es.workflows.clone import ClonedPolicy, CloningRequest, clone_corpora, clone_traces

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
    flags.text("output_path", "The folder for policy.json and the curve for TensorBoard."),
    flags.listed("hidden_layers", "The widths of the network's layers; by default, 64,64."),
    flags.repeated(
        "gin_files", "A gin file, such as `recurrent` or ml-compiler-opt's for cloning."
    ),
    flags.repeated("gin_bindings", "One setting, as in 'train_eval.num_iterations = 10000'."),
    flags.whole("rounds", "Go on for this many rounds of BC-Max: explore, and clone the best.", 0),
    flags.whole(
        "explorations",
        "How often a round explores each module.",
        CloningRequest.explorations,
        least=1,
    ),
    flags.whole("max_modules", "Learn from a sample of at most this many.", 500, least=1),
    flags.whole("seed", "Fixes the sample and the fit.", 0),
    *pools.SESSION_FLAGS,
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> None:
    values.require("traces" if values.traces else "train_corpora", "output_path")
    configuration = configure_cloning(values.gin_files, values.gin_bindings)
    if values.hidden_layers is not None:
        settings = replace(configuration.settings, hidden_layers=_widths(values.hidden_layers))
        configuration = replace(configuration, settings=settings)
    output = Path(values.output_path).expanduser() / "policy.json"
    if output.exists():
        raise InputError(f"{output} exists. Remove it, or give another --output_path.")
    if values.traces and (values.train_corpora or values.trajectories):
        raise InputError("--traces holds all that is cloned.", "Leave out the corpora.")
    if values.traces and values.rounds:
        raise InputError("Rounds compile modules, and traces hold none.", "Give --train_corpora.")
    if configuration.notices:
        notice(" ".join(configuration.notices))
    clone = _from_traces if values.traces else _from_corpora
    cloned = clone(values, configuration, output.parent)
    write_policy(cloned.policy, output)
    _print(cloned, output, values.json)


def _from_traces(values: flags.Values, given: CloningConfiguration, folder: Path) -> ClonedPolicy:
    recorded = read_traces([Path(name).expanduser() for name in values.traces])
    _require_problem(given, recorded.problem, "the traces")
    with _curve(folder) as curve:
        return clone_traces(recorded, given.settings, values.seed, curve)


def _from_corpora(values: flags.Values, given: CloningConfiguration, folder: Path) -> ClonedPolicy:
    _require_problem(given, INLINING, "a corpus's trajectories")
    toolchain = find_toolchain(values.clang_path or given.machine.clang_path)
    corpora = inputs.open_corpora(values.train_corpora, toolchain, given.flag_edits)
    request = CloningRequest(
        corpora=corpora,
        trajectories=None if values.trajectories is None else _stored(values.trajectories, corpora),
        settings=given.settings,
        max_modules=values.max_modules,
        seed=values.seed,
        output_path=folder,
        rounds=values.rounds,
        explorations=values.explorations,
    )
    with _curve(folder) as curve, pools.open_session(values, toolchain) as session:
        return clone_corpora(request, session, curve)


@contextmanager
def _curve(folder: Path) -> Iterator[Curve]:
    make_output_folder(folder)
    with EventLog(folder / "tensorboard", ()) as events:
        yield Curve(events.add)


def _require_problem(given: CloningConfiguration, problem: str, source: str) -> None:
    if given.problem not in (None, problem):
        raise InputError(
            f"The gin settings are for {given.problem}, and {source} are for {problem}.",
            "Give --traces and gin files of the same problem.",
        )


def _widths(texts: list[str]) -> tuple[int, ...]:
    widths = tuple(int(text) if text.isdecimal() and len(text) < 9 else 0 for text in texts)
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
        if cloned.round_bytes:
            result |= {"baseline_bytes": cloned.baseline_bytes, "round_bytes": cloned.round_bytes}
        print(json.dumps(result, indent=1))
        return
    skipped = f" ({len(cloned.skipped):,} skipped)" if cloned.skipped else ""
    where = f", in {cloned.modules:,} modules{skipped}" if cloned.modules else ""
    rule, flag = "the -Oz rule", ""
    if problem != INLINING:
        rule, flag = "the untrained network", f"--problem {problem} "
    size = "Its size is not measured yet."
    if plain := cloned.baseline_bytes:
        best = min(cloned.round_bytes)
        size = (
            f"It is the clone of round {cloned.round_bytes.index(best)}, and links those "
            f"modules to {best:,} bytes. The compiler gives {plain:,}, so the gain is "
            f"{gain(plain, best):.2%}."
        )
    print(
        f"The policy repeats {clone.agreement:.2%} of the {clone.decisions:,} decisions it was "
        f"fitted to{where}; {rule} repeats {clone.rule_agreement:.2%}.\n"
        f"{size} Check it with es_eval, or train on with "
        f"es_trainer {flag}--pretrained_policy_path {shlex.quote(str(output))}"
    )
