"""The passes that each lever brings to a run."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from es.policy.options import in_compile
from es.policy.policy import Policy
from es.search.allocation import AllocationPass
from es.search.alternatives import AlternativesPass
from es.search.guess.guesser import FirstGuesser
from es.search.inlining.search import InliningPass
from es.search.options.attributes import AttributesPass
from es.search.options.features import cxx_share
from es.search.options.files import FileOptionsPass
from es.search.options.functions import FunctionOptionsPass
from es.search.options.level import LevelPass
from es.search.options.offers import OffersPass
from es.search.options.program import ProgramOptionsPass
from es.search.options.sample import SampledOptionsPass, sample_of
from es.search.options.short_list import has_room_for_options
from es.search.options.space import available_attributes, available_options
from es.search.order.search import OrderPass
from es.search.passes import FinalPass, Pass, Scout, View
from es.search.settings import ALLOCATION, INLINING, OPTIONS, ORDER, TuningSettings

# A retuned policy is read as a diff, so each changed line must save this many bytes.
_RETUNING_LEAST_GAIN = 8
_HEAD_START, _LONGEST_HEAD_START = 0.2, 30  # A share of the builds, and a number of them.
# The promise of a pass whose options a narrower one also searches.
_COVERED_FILE_PROMISE, _COVERED_PROGRAM_PROMISE = 0.0002, 0.0005
_CXX_INLINING_PROMISE, _CXX_INLINING_PROMISE_WITH_LTO = 0.004, 0.001  # Beyond what C has.
_ALLOCATION_SHARE = 0.25  # Of the builds, beside other levers.


class Passes(NamedTuple):
    """The passes of a run. The final ones work in the order in which they are listed."""

    rounds: list[Pass[Any]]
    final: list[FinalPass]  # They may change the result.
    measuring: list[FinalPass]  # They come last, and only add to the verdict.
    scout: Scout | None = None


def passes_for(
    settings: TuningSettings, view: View, earlier: Policy, guesser: FirstGuesser
) -> Passes:
    """`earlier` is the part of the starting policy that applies to this project."""
    start, seed, passes = settings.start, settings.seed, Passes([], [], [])
    if OPTIONS in settings.levers and has_room_for_options(view):
        passes = _option_passes(settings, view)
    if INLINING in settings.levers:
        inlining = InliningPass(
            seed=seed,
            by_caller=settings.by_caller or bool(start.decisions.pairs),
            least_gain=_RETUNING_LEAST_GAIN if start.decisions else 1,
            restarts=not passes.rounds,  # Another pass's round would make a restart's build stale.
            earlier=earlier,
        )
        more = _CXX_INLINING_PROMISE_WITH_LTO if view.project.is_lto else _CXX_INLINING_PROMISE
        inlining = replace(inlining, promise=inlining.promise + more * cxx_share(view.project))
        if view.guess:
            inlining = replace(inlining, adviser=partial(guesser.leanings, view.guess))
        passes.rounds.append(inlining)
        passes.final.append(inlining)
    if ALLOCATION in settings.levers:
        share = _ALLOCATION_SHARE if passes.rounds else 1
        passes.final.append(AllocationPass(seed=seed, share=share))
    only_orders = settings.levers == (ORDER,)
    if ORDER in settings.levers:
        passes.final.append(OrderPass(seed=seed, is_alone=only_orders))
    if not only_orders:
        passes.measuring.append(AlternativesPass(settings.levers))
    return passes


def _option_passes(settings: TuningSettings, view: View) -> Passes:
    start, seed, passes = settings.start, settings.seed, Passes([], [], [])
    is_cut = view.max_options is not None and len(start.options) > view.max_options
    least_gain = _RETUNING_LEAST_GAIN if start.has_options and not is_cut else 0
    options, table = available_options(view, settings.allow), view.project.compiler.options
    attributes = available_attributes(view, settings.allow)
    by_function = FunctionOptionsPass(
        attributes=[name for name in attributes if table.attributes[name].setting],
        seed=seed,
        least_gain=least_gain,
        head_start=min(int(_HEAD_START * view.meter.affordable_builds()), _LONGEST_HEAD_START),
    )
    others = [name for name in attributes if name not in by_function.attributes]
    if by_function.attributes:
        passes.rounds.append(by_function)
    if others or not by_function.attributes:
        passes.rounds.append(AttributesPass(attributes=others, least_gain=least_gain))
    # Where each function can have its own options, wider passes have little left to find.
    is_covered = bool(by_function.attributes) and not others and by_function.reaches_most_code(view)
    if not view.project.is_lto:
        per_file = [option for option in options if in_compile(option, None)]
        by_file = FileOptionsPass(options=per_file, seed=seed, least_gain=least_gain)
        if is_covered:
            rest = [option for option in per_file if not by_function.searches(option)]
            by_file = replace(by_file, options=rest, promise=_COVERED_FILE_PROMISE)
        passes.rounds.append(by_file)
        passes.final.append(by_file)
        is_covered |= by_file.has_files(view)
    whole = ProgramOptionsPass(options=options, seed=seed, least_gain=least_gain)
    if is_covered:
        whole = replace(whole, promise=_COVERED_PROGRAM_PROMISE)
    if sample := sample_of(view.project, seed):
        whole = SampledOptionsPass(**vars(whole), sample=sample)
    passes.rounds.append(whole)
    passes.final.extend([by_function, whole] if by_function.attributes else [whole])
    passes.measuring.extend([LevelPass(), OffersPass(settings.allow)])
    return passes._replace(scout=whole)
