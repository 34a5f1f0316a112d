"""What es_trainer says when it ends: the verdict, and the next command to type."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es.project.comparison import Comparison
from es.report.verdict import verdict, winning_thresholds
from es.runs.reproducers import FAILURES_FOLDER


@dataclass(frozen=True)
class TrainingSummary:
    comparison: Comparison  # Of the best network, which is saved only if it gains.
    policy_path: Path
    corpora: Sequence[Path]
    held_out: bool
    steps: int
    optimizer_steps: int
    compiles: int
    failures: int
    idle_modules: int
    finished: bool
    next_step_compiles: int = 0

    def to_json(self) -> dict[str, Any]:
        counts = ("steps", "optimizer_steps", "compiles", "failures", "idle_modules")
        return {
            **self.comparison.to_json(),
            **{name: getattr(self, name) for name in (*counts, "held_out", "finished")},
            "policy": str(self.policy_path),
            "leaves_it_to_the_compiler": self.comparison.gain <= 0,
        }

    def text(self) -> str:
        return "\n\n".join(["\n".join(self._facts()), verdict(self.comparison), self._advice()])

    def _facts(self) -> list[str]:
        warm = self.steps - self.optimizer_steps
        lines = [
            f"{'Trained' if self.finished else 'Interrupted after training'} for {self.steps} "
            f"steps ({warm} of warm start, {self.optimizer_steps} of the optimizer) "
            f"and {self.compiles:,} compiles."
        ]
        if self.finished and not self.steps:
            lines.append(
                f"The limit left no room for one step, which takes up to "
                f"{self.next_step_compiles:,} compiles. Raise it, and the same command goes on."
            )
        if self.failures:
            folder = self.policy_path.with_name(FAILURES_FOLDER)
            lines.append(f"Failed compiles: {self.failures:,}. Reproducers are in {folder}.")
        if self.idle_modules:
            lines.append(f"Modules with no decisions, which are not sampled: {self.idle_modules}.")
        if not self.held_out:
            lines.append("Validation used training modules; --eval_corpora holds others out.")
        return lines

    def _advice(self) -> str:
        policy = shlex.quote(str(self.policy_path))
        corpus = shlex.quote(str(self.corpora[0]))
        if flags := winning_thresholds(self.comparison):
            lines = [f"Next, add to {name}'s compiler flags:\n  {flag}" for name, flag in flags]
            lines.append(
                f"or search its own calls:\n  es_tune --corpus {corpus} --output_path tuned"
            )
        elif self.comparison.gain > 0:
            lines = [
                "Next, build with it, by putting this before your compiler:",
                f"  es_cc --policy {policy} clang++ ...",
                "or measure it on whole projects:",
                f"  es_eval --policy {policy} --corpora {corpus}",
            ]
        else:
            lines = [
                f"So {self.policy_path} leaves every decision to the compiler. Train for longer, "
                "or search this project's own calls:",
                f"  es_tune --corpus {corpus} --output_path tuned",
            ]
        return "\n".join(lines if self.finished else [*lines, "The same command again resumes."])
