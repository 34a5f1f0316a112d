"""The flags of es_eval, and the request that they make."""

from pathlib import Path

from es.comparison import THRESHOLDS
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.ownership import REPORT_SIGN, require_own
from es.policy.program import BUNDLED, named_program_policy
from es.project.linker import LinkRunner
from es.report.verdict import Verdict
from es.requests import flags, inputs, pools
from es.requests.keywords import notice
from es.requests.programs import open_programs, policy_for
from es.safety.violation import LIFTABLE_RULES
from es.ship.policies import load_policies
from es.workflows.evaluate import EvaluationRequest
from es.workflows.program_policy import ProgramEvaluation

FLAGS = (
    flags.text("policy", f"A policy file, `{BUNDLED}` or `compiler`.", "pretrained"),
    flags.text("allocation_policy", "A policy for register allocation, to apply beside --policy."),
    flags.listed(
        "corpora",
        "Corpus folders or dataset:NAME, each linked on its own. A policy for whole programs also "
        "takes output folders of es_shrink.",
    ),
    flags.listed(
        "thresholds",
        "Values of -inline-threshold to try as rivals; empty for none.",
        [str(threshold) for threshold in THRESHOLDS],
    ),
    flags.switch("all_levels", "Apply the policy to -O3 modules too."),
    flags.number("min_gain", "Exit with 1 if the linked gain, in percent, is less.", least=None),
    flags.text("report", "Also write an HTML report to this file."),
    inputs.ALLOW,
    inputs.LINK,
    inputs.SIZE,
    *pools.SESSION_FLAGS,
)


def requested(values: flags.Values) -> EvaluationRequest | ProgramEvaluation:
    values.require("policy", "corpora")
    report_path, allow = _report_path(values), inputs.chosen_names(values, "allow", LIFTABLE_RULES)
    if values.policy == BUNDLED or named_program_policy(values.policy):
        for flag in ("thresholds", "allocation_policy", "all_levels"):
            if values[flag].present:
                raise InputError(
                    f"--{flag} is not for a policy for whole programs.", "Leave it out."
                )
        programs = open_programs(values.corpora, values)
        return ProgramEvaluation(
            policy=policy_for(values.policy, programs),
            policy_name=str(_path(values.policy) or "POLICY"),
            programs=programs,
            report_path=report_path,
            allow=allow,
        )
    try:
        thresholds = [int(threshold) for threshold in values.thresholds]
    except ValueError:
        raise InputError("--thresholds takes whole numbers, as in 15,25,40.") from None
    policy = load_policies(values.policy, values.allocation_policy)
    if policy.only_allocates and not values["thresholds"].present:
        thresholds = []  # An inlining threshold is no rival, since both can be used.
    toolchain = find_toolchain(values.clang_path)
    linker = LinkRunner(toolchain, values.link_command, values.size_command)
    corpora = inputs.open_corpora(values.corpora, toolchain)
    inputs.warn_of_mismatch(policy, corpora)
    if not values["policy"].present:
        notice("No --policy was given, so this measures the pretrained one.")
    return EvaluationRequest(
        policy=policy,
        policy_path=_path(values.policy),
        allocation_path=_path(values.allocation_policy),
        corpora=corpora,
        linker=linker,
        thresholds=thresholds,
        all_levels=values.all_levels,
        report_path=report_path,
        allow=allow,
    )


def _report_path(values: flags.Values) -> Path | None:
    report_path = Path(values.report).expanduser() if values.report else None
    if report_path and (report_path.is_dir() or not report_path.parent.is_dir()):
        raise InputError(f"Cannot write {report_path}. Give --report a file in an existing folder.")
    if report_path:
        require_own(report_path, REPORT_SIGN, "--report")
    return report_path


def _path(given: object) -> Path | None:
    """A policy that the API was given in memory has no path."""
    return Path(given) if given and isinstance(given, str) else None


def shortfall(verdict: Verdict, values: flags.Values) -> str | None:
    """Why the verdict does not meet --min_gain, if it does not."""
    if values.min_gain is not None and verdict.comparison.violations:
        return "A policy that changes the program does not meet --min_gain."
    if values.min_gain is not None and 100 * (saved := verdict.comparison.gain) < values.min_gain:
        return f"The gain, {saved:.2%}, is below --min_gain {values.min_gain:g}%."
    return None
