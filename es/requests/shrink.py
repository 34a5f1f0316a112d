"""The flags of es_tune and es_shrink, and the request that they make."""

import os
from pathlib import Path

from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import usable_cores
from es.errors import EsError, InputError
from es.policy.options import CONSENT
from es.policy.program import BUNDLED, named_program_policy
from es.project.linker import LinkRunner
from es.project.user_commands import UserCommand
from es.recording.build_system import ShrinkCommand
from es.report.verdict import Verdict
from es.requests import flags, inputs, pools
from es.runs.budget import Budget
from es.safety.violation import LIFTABLE_RULES
from es.search.options.offers import EXPERIMENTAL
from es.search.run import POLICY_FILE
from es.search.settings import INLINING, LEVERS, OPTIONS, ORDER, TuningSettings
from es.search.speed import SpeedLimit
from es.ship.policies import load_any_policy, load_policy
from es.workflows.shrink.request import BuildSource, CorpusSource, ShrinkRequest

_DEFAULT_MINUTES = 10

_SEARCH_FLAGS = (
    flags.text(
        "policy",
        "An earlier result or a learned policy to build on. By default the search starts from "
        f"`{BUNDLED}`, the bundled policy for whole programs; `compiler` does without.",
    ),
    flags.number(
        "max_minutes", f"Stop after about this long. Without any limit, {_DEFAULT_MINUTES} minutes."
    ),
    flags.whole("max_builds", "Stop within this many trial builds, counted across resumes."),
    flags.whole("max_compiles", "Stop within this many compiles, counted across resumes."),
    flags.whole("seed", "Without --max_minutes, the result depends on nothing else.", 0),
    flags.listed("allow", f"Consent to savings with a cost: {','.join(CONSENT)}.", []),
    flags.text("check_command", "Tests that each result must pass, as in './test.sh {output}'."),
    flags.whole("check_deadline", "Seconds after which a check or a timing has failed.", 600),
    flags.text("time_command", "Prints a number that grows with the run time of {output}."),
    flags.number("max_slowdown", "The most percent by which --time_command's number may grow."),
    flags.repeated(
        "keep_functions",
        "Leave functions that match this pattern, and their calls, as the compiler has them. "
        "It may use * and ?, and is matched to plain and mangled names. Repeat it for more.",
    ),
    flags.whole("max_stack_growth", "The most bytes by which any stack frame may grow."),
    flags.whole("max_options", "The most options that the result sets for the whole program."),
    flags.switch("by_caller", "Also decide for each caller apart. The result needs the plugin."),
    flags.switch("all_levels", "Tune -O3 modules too."),
)
_CORPUS_LEVERS = [lever for lever in LEVERS if lever != ORDER]
TUNE_FLAGS = (
    flags.text("corpus", "The project's corpus folder, or dataset:NAME."),
    flags.text("output_path", "The folder for policy.json and the record of the run."),
    inputs.LINK,
    inputs.SIZE,
    flags.listed("levers", f"What to search: {','.join(_CORPUS_LEVERS)}.", [INLINING]),
    *_SEARCH_FLAGS,
    *pools.SESSION_FLAGS,
)
SHRINK_FLAGS = (
    flags.repeated(
        "artifact",
        "The file to shrink, as the build writes it. Needed if it links several. To get one "
        "result for several images, name each",
    ),
    flags.text("output_path", "The folder for the result."),
    flags.whole(
        "max_bytes",
        "Exit with 1 if the result is larger. With --max_builds 0, which only measures, this "
        "checks a --policy against a budget.",
    ),
    inputs.SIZE,
    flags.listed("levers", f"What to search: {','.join(LEVERS)}.", [INLINING, OPTIONS, ORDER]),
    *_SEARCH_FLAGS,
    flags.text("clang_path", "The clang for the trials; by default, the one that the build runs."),
    inputs.JSON,
    *pools.POOL_FLAGS,
)


def tune_request(values: flags.Values) -> ShrinkRequest:
    values.require("corpus", "output_path")
    settings, toolchain = _settings(values), find_toolchain(values.clang_path)
    if ORDER in settings.levers:
        raise InputError(f"--levers {ORDER} needs the build's own link.", "Use es_shrink.")
    load_policy(settings.start)
    if settings.own_guess:
        settings.own_guess.require_compiler(toolchain.name)
    linker = LinkRunner(toolchain, values.link_command, values.size_command)
    corpus = inputs.open_corpus(values.corpus, toolchain)
    inputs.warn_of_mismatch(settings.start, [corpus])
    return _request(CorpusSource(corpus, linker), settings, values)


def shrink_request(command: ShrinkCommand, values: flags.Values) -> ShrinkRequest:
    values.require("output_path")
    if values.size_command:
        UserCommand("--size_command", values.size_command)  # A fault in it shows before the build.
    if "" in values.artifact:
        raise InputError("--artifact is empty.", "Give it a value, or leave it out.")
    settings, artifacts = _settings(values), [Path(name).expanduser() for name in values.artifact]
    toolchain = values.clang_path and find_toolchain(values.clang_path)
    return _request(BuildSource(command, artifacts, toolchain), settings, values)


def _request(
    source: CorpusSource | BuildSource, settings: TuningSettings, values: flags.Values
) -> ShrinkRequest:
    out = Path(values.output_path).expanduser()
    is_start = values.policy and not (settings.names_guess or _is_own(values.policy, out))
    return ShrinkRequest(
        source=source,
        output_path=out,
        settings=settings,
        policy=settings.start if is_start else None,
        policy_folder=None if settings.names_guess else _folder_of(values.policy),
        size_command=values.size_command,
        all_levels=values.all_levels,
        threads=values.num_workers or usable_cores(),
    )


def require_within_limit(verdict: Verdict, values: flags.Values) -> None:
    size, most = verdict.policy_bytes, getattr(values, "max_bytes", None)
    if most is not None and size > most:
        raise EsError(f"The result has {size:,} bytes, {size - most:,} more than --max_bytes.")
    if hasattr(values, "max_bytes") and not verdict.fits:
        raise EsError("The result does not fit its memory.", "Search longer, or take an offer.")


def _folder_of(policy: object) -> Path | None:
    if not isinstance(policy, (str, Path)):
        return None
    path = Path(policy).expanduser()
    return path.parent if path.name == POLICY_FILE else path if path.is_dir() else None


def _is_own(policy: object, out: Path) -> bool:
    own = map(os.path.realpath, (out, out / POLICY_FILE))
    return isinstance(policy, str) and os.path.realpath(os.path.expanduser(policy)) in own


def _settings(values: flags.Values) -> TuningSettings:
    values.refuse_empty("link_command", "check_command", "time_command", "policy")
    check = values.check_command
    levers, allow = (
        inputs.chosen_names(values, "levers", LEVERS),
        inputs.chosen_names(values, "allow", list(CONSENT)),
    )
    if not levers:
        raise InputError("--levers is empty.", f"Give one or more of {','.join(LEVERS)}.")
    if set(allow) - set(LIFTABLE_RULES) and OPTIONS not in levers:
        raise InputError("--allow is for options.", f"Add --levers {INLINING},{OPTIONS}.")
    if EXPERIMENTAL in allow and not check:
        cause = f"--allow {EXPERIMENTAL} needs --check_command. {CONSENT[EXPERIMENTAL]}"
        raise InputError(cause, "Give your tests, as in --check_command './test.sh {output}'.")
    own_guess = None if values.policy == BUNDLED else named_program_policy(values.policy)
    names_guess = bool(own_guess) or values.policy == BUNDLED
    return TuningSettings(
        budget=_budget(values),
        seed=values.seed,
        levers=levers,
        allow=frozenset(allow),
        start=load_any_policy("compiler" if names_guess or not values.policy else values.policy),
        guesses=names_guess or not values.policy,
        own_guess=own_guess,
        names_guess=names_guess,
        by_caller=values.by_caller,
        check=check and UserCommand("--check_command", check, values.check_deadline),
        speed=_speed(values),
        max_stack_growth=values.max_stack_growth,
        max_options=values.max_options,
        keep_functions=tuple(values.keep_functions),
    )


def _budget(values: flags.Values) -> Budget:
    minutes = values.max_minutes
    if minutes is not None and not 0 < minutes < 1e9:
        raise InputError(f"--max_minutes is {minutes:g}.", "Give a number above 0.")
    budget = Budget(values.max_compiles, minutes and 60 * minutes, values.max_builds)
    return Budget(max_seconds=60 * _DEFAULT_MINUTES) if budget == Budget() else budget


def _speed(values: flags.Values) -> SpeedLimit | None:
    if values.time_command:
        command = UserCommand("--time_command", values.time_command, values.check_deadline)
        return SpeedLimit(command, values.max_slowdown)
    if values.max_slowdown is not None:
        fix = "Give one that prints the run time of {output}."
        raise InputError("--max_slowdown needs --time_command.", fix)
    return None
