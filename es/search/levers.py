"""The passes that each lever brings to a run."""

from typing import Any, NamedTuple

from es.policy.options import in_compile
from es.policy.policy import Policy
from es.search.allocation import AllocationPass
from es.search.alternatives import AlternativesPass
from es.search.inlining.search import InliningPass
from es.search.options.attributes import AttributesPass
from es.search.options.files import FileOptionsPass
from es.search.options.functions import FunctionOptionsPass
from es.search.options.level import LevelPass
from es.search.options.offers import OffersPass
from es.search.options.program import ProgramOptionsPass
from es.search.options.sample import SampledOptionsPass, sample_of
from es.search.options.short_list import has_room_for_options
from es.search.options.space import available_attributes, available_options
from es.search.passes import FinalPass, Pass, View
from es.search.settings import ALLOCATION, INLINING, OPTIONS, TuningSettings

# A retuned policy is read as a diff, so each changed line must save this many bytes.
_RETUNING_LEAST_GAIN = 8
_HEAD_START, _LONGEST_HEAD_START = 0.2, 30  # A share of the builds, and a number of them.
_ALLOCATION_SHARE = 0.25  # Of the builds, beside other levers.


class Passes(NamedTuple):
    """The passes of a run. The final ones work in the order in which they are listed."""

    rounds: list[Pass[Any]]
    final: list[FinalPass]  # They may change the result.
    measuring: list[FinalPass]  # They come last, and only add to the verdict.


def passes_for(settings: TuningSettings, view: View, earlier: Policy) -> Passes:
    """`earlier` is the part of the starting policy that applies to this project."""
    start, seed, passes = settings.start, settings.seed, Passes([], [], [])
    if OPTIONS in settings.levers and has_room_for_options(view):
        is_cut = view.max_options is not None and len(start.options) > view.max_options
        least_gain = _RETUNING_LEAST_GAIN if start.has_options and not is_cut else 0
        options, attributes = (
            available_options(view, settings.allow),
            available_attributes(view, settings.allow),
        )
        table, by_function = view.project.compiler.options, None
        setting = [name for name in attributes if table.attributes[name].setting]
        if setting:
            head_start = min(int(_HEAD_START * view.meter.affordable_builds()), _LONGEST_HEAD_START)
            by_function = FunctionOptionsPass(
                attributes=setting, seed=seed, least_gain=least_gain, head_start=head_start
            )
            passes.rounds.append(by_function)
        if (others := [name for name in attributes if name not in setting]) or not setting:
            passes.rounds.append(AttributesPass(attributes=others, least_gain=least_gain))
        if not view.project.is_lto:
            per_file = [option for option in options if in_compile(option, None)]
            if by_function and by_function.reaches_most_code(view):
                per_file = [each for each in per_file if not by_function.searches(each)]
            by_file = FileOptionsPass(options=per_file, seed=seed, least_gain=least_gain)
            passes.rounds.append(by_file)
            passes.final.append(by_file)
        whole = ProgramOptionsPass(options=options, seed=seed, least_gain=least_gain)
        if sample := sample_of(view.project, seed):
            whole = SampledOptionsPass(**vars(whole), sample=sample)
        passes.rounds.append(whole)
        passes.final.extend([by_function, whole] if by_function else [whole])
        passes.measuring.extend([LevelPass(), OffersPass(settings.allow)])
    if INLINING in settings.levers:
        inlining = InliningPass(
            seed=seed,
            by_caller=settings.by_caller or bool(start.decisions.pairs),
            least_gain=_RETUNING_LEAST_GAIN if start.decisions else 1,
            restarts=not passes.rounds,  # Another pass's round would make a restart's build stale.
            adviser=settings.adviser,
            earlier=earlier,
        )
        passes.rounds.append(inlining)
        passes.final.append(inlining)
    if ALLOCATION in settings.levers:
        share = _ALLOCATION_SHARE if passes.rounds else 1
        passes.final.append(AllocationPass(seed=seed, share=share))
    passes.measuring.append(AlternativesPass(settings.levers))
    return passes
