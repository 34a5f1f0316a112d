"""What the user could save without any tuning: by a plain threshold, or by a flag of the link."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from es.comparison import LIKELIEST_THRESHOLD, THRESHOLDS, threshold_summary
from es.compilers.clang.flags import FlagEdits
from es.errors import InputError
from es.jobs import Output
from es.linkers.kinds import usual_linker
from es.policy.options import LinkerKind
from es.project.build import BuildSummary
from es.project.link import LinkPlan
from es.project.project import Project
from es.safety.protections import Protections
from es.search.meter import Meter

_WORTH_TELLING = 0.01
_DROPS_UNUSED = frozenset({"--gc-sections", "-gc-sections", "-dead_strip"})
_TO_BITCODE = FlagEdits(add=("-emit-llvm-bc", "-flto=full", "-flto-unit"), delete=("-emit-obj",))


@dataclass
class Rivals:
    """The rivals measured so far. `unused_options` gives the baseline's size under each flag."""

    thresholds: dict[int, BuildSummary] = field(default_factory=dict)
    unused_options: dict[str, int] | None = None
    tried_lto: bool = False

    def try_thresholds(self, meter: Meter, protections: Protections, count: int) -> None:
        """Goes on from the best so far, so that a small budget still meets a strong rival."""
        tried = self.thresholds
        while len(tried) < count and meter.allows(1, whole=True):
            best = min(tried, key=lambda t: tried[t].linked_bytes, default=LIKELIEST_THRESHOLD)
            _, threshold = min((abs(t - best), t) for t in THRESHOLDS if t not in tried)
            tried[threshold] = threshold_summary(protections, threshold)

    def try_link_flags(self, meter: Meter, may_compile: bool) -> None:
        if self.unused_options is None:
            with_lto = may_compile and meter.allows(1, whole=True)
            self.unused_options = _unused_options(meter, _link_flags(meter.project), with_lto)
            self.tried_lto = with_lto

    def try_garbage_collection(self, meter: Meter) -> None:
        """The one flag here that is no option of the table, since it can drop what is needed."""
        if _DROPS_UNUSED.isdisjoint(meter.project.linker_words):
            flags = [flag for flag in _link_flags(meter.project) if "icf" not in flag]
            self.unused_options = _unused_options(meter, flags, with_lto=False)

    def skipped_flags(self, project: Project) -> list[str]:
        """The flags that would have been measured with a larger budget."""
        flags = _link_flags(project) if self.unused_options is None else []
        return [*flags, "-flto"] if _could_use_lto(project) and not self.tried_lto else flags

    def encode(self) -> dict[str, Any]:
        sizes = {t: [each.linked_bytes, each.module_bytes] for t, each in self.thresholds.items()}
        return {
            "thresholds": sizes,
            "unused_options": self.unused_options,
            "tried_lto": self.tried_lto,
        }

    @classmethod
    def decode(cls, values: Mapping[str, Any]) -> "Rivals":
        thresholds = {int(t): BuildSummary(*sizes) for t, sizes in values["thresholds"].items()}
        unused = values["unused_options"]
        return cls(thresholds, unused, values.get("tried_lto", "-flto" in (unused or ())))


def _link_flags(project: Project) -> list[str]:
    # Joined objects have no entry point, so garbage collection or LTO would leave nothing.
    if project.linker.link.keeps_every_function:
        return ["-Wl,--icf=all"]
    is_macho = usual_linker(project.modules[0].target) is LinkerKind.MACHO
    return ["-Wl,-dead_strip" if is_macho else "-Wl,--gc-sections", "-Wl,--icf=all"]


def _could_use_lto(project: Project) -> bool:
    return not (project.linker.link.keeps_every_function or project.is_lto)


def _unused_options(meter: Meter, flags: Sequence[str], with_lto: bool) -> dict[str, int]:
    project, baseline = meter.project, meter.project.baseline
    plans = {f: baseline.link.with_flags(f.removeprefix("-Wl,")) for f in flags}
    if with_lto and _could_use_lto(project):
        plans["-flto"] = LinkPlan({**baseline.link.objects, **_as_bitcode(project)})
    sizes = {}
    for option, plan in plans.items():
        if meter.budget.max_builds is not None and not meter.has_room(1):
            break
        project.builds += 1
        with contextlib.suppress(InputError):
            sizes[option] = project.linker.linked_bytes(plan)
    limit = (1 - _WORTH_TELLING) * baseline.linked_bytes
    return {option: size for option, size in sizes.items() if 0 < size <= limit}


def _as_bitcode(project: Project) -> dict[str, bytes]:
    modules = [project.modules[index] for index in project.tunable_modules]
    jobs = [module.job(outputs=Output.OBJECT) for module in modules]
    jobs = [replace(job, flags=_TO_BITCODE.apply(job.flags)) for job in jobs]
    results = project.runner.run(list(zip(modules, jobs, strict=True)))
    return {m.name: r.object for m, r in zip(modules, results, strict=True) if not r.failure}
