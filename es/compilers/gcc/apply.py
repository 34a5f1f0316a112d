"""How a policy applies to a module. Jobs and the ship folder only carry that out."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from es.compilers.facts import OUT_OF_SCOPE, ModuleFacts, Untested, reason_to_leave_alone
from es.compilers.gcc import flags as gcc_flags
from es.compilers.gcc.functions import GccFunctions
from es.compilers.gcc.installation import Installation
from es.compilers.gcc.options import TABLE
from es.compilers.gcc.probe import is_in_force, optimize_attribute, redeclaration, restoring_flags
from es.errors import InputError
from es.policy.names import Decisions
from es.policy.options import BuildStep, Hazard, in_compile, target_family
from es.policy.policy import COMPILER, GCC, Policy

NEWEST_TESTED = 16
_TESTED_TARGETS = re.compile(
    r"(?:x86_64|aarch64|thumbv[67]m?|riscv(?:32|64))-(?!.*(?:ming|cyg|darw))"
)
_STRUCTURAL = frozenset(name for name, option in TABLE.rows.items() if option.is_structural)
_INLINING = {"level", *(n for n, row in TABLE.rows.items() if Hazard.MOVES_CODE in row.hazards)}
_OWN_FLAGS = (o.conflicting_flags for o in TABLE.rows.values() if o.step is BuildStep.COMPILE)
KNOWN_FLAGS = "|".join([gcc_flags.KNOWN, *(rf"(?=[^/]*$){each}" for each in _OWN_FLAGS)])
_KNOWN = re.compile(f"{KNOWN_FLAGS}|-x|{gcc_flags.C}|{re.escape(gcc_flags.CXX)}")
_WARNINGS = ("attributes", "redundant-decls", "deprecated-declarations", "overlength-strings")
_DECISIONS = {True: "__always_inline__", False: "__noinline__"}


def untested(facts: ModuleFacts) -> Untested:
    """What the module must do without, because that is not known to be safe in code like it."""
    found = _untested_build(facts)
    if isinstance(facts.contents, GccFunctions) and (causes := facts.contents.relies_on_inlining):
        found = found._replace(causes=found.causes | causes, options=found.options | _INLINING)
    # Any other level would also undo the -ffast-math in it.
    return found._replace(options=found.options | {"level"}) if facts.level == "Ofast" else found


def _untested_build(facts: ModuleFacts) -> Untested:
    gcc = facts.compiler
    assert isinstance(gcc, Installation)
    causes = {flag for flag in facts.flags if not _KNOWN.fullmatch(flag)}
    if not _TESTED_TARGETS.match(facts.target):
        causes = {f"the target {facts.target}"}
    if gcc.major > NEWEST_TESTED:
        causes = {f"gcc {gcc.major}"}
    if causes:
        return Untested(frozenset(causes), _STRUCTURAL, takes_attributes=False)
    if gcc_flags.C in facts.flags and restoring_flags(gcc, facts.flags) is None:
        cause = "flags that gcc's optimize attribute undoes"
        return Untested(frozenset({cause}), takes_attributes=False)
    return Untested()


def share(policy: Policy, facts: ModuleFacts, all_levels: bool = False) -> Policy:
    """The module's part of the policy. Equal shares give equal objects.

    An option acts on every function, so a file with code in a named section takes none.
    """
    reason = reason_to_leave_alone(replace(policy, network=None), facts, all_levels)
    applies = reason != OUT_OF_SCOPE and policy.applies_at(facts.level, all_levels)
    if policy.is_compiler or not applies:
        return COMPILER
    assert isinstance(facts.contents, GccFunctions)
    functions, limits = facts.contents.by_name, untested(facts)
    decided = TABLE.contradicted(facts.flags) | limits.options | ({"lto"} if facts.lto else set())
    options = {
        name: value
        for name, value in ({} if reason else policy.options_for(facts.source)).items()
        if name not in decided
        and in_compile(row := TABLE.rows[name], facts.lto)
        and (not row.targets or target_family(facts.target) in row.targets)
    }
    own = Policy(options=options, compiler=GCC)
    if limits.takes_attributes:
        given = policy.attributes_for(facts.source)
        callees = {} if reason else policy.decisions.for_source(facts.source).callees
        own = replace(
            own,
            attributes={
                key: names
                for key, listed in policy.attributes.items()
                if key.name in given and key.name in functions
                and functions[key.name].takes_attributes
                and f"/{facts.source}".endswith(f"/{key.source}" if key.source else "")
                and (names := frozenset(n for n in listed if n.partition("=")[0] not in decided))
            },
            decisions=Decisions(
                {
                    key: inline
                    for key, inline in callees.items()
                    if key.name in functions and functions[key.name].takes_decisions
                }
            ),
        )  # fmt: skip
    return COMPILER if own.is_compiler else own


def settings(own: Policy, step: BuildStep | None = None) -> list[list[str]]:
    """The words of each option of a share. With a `step`, only of those that act there."""
    spelt = TABLE.spelt(own.options)
    return [words for option, words in spelt if step in (None, option.step)]


def redeclarations(own: Policy, source: str, gcc: Installation, flags: tuple[str, ...]) -> str:
    """The lines that follow a module's text, to give its functions their part of a share."""
    attributes = defaultdict(list)
    for key, inline in own.decisions.for_source(source).callees.items():
        attributes[key.name] = [_DECISIONS[inline]]
    if given := own.attributes_for(source):
        repeated = restoring_flags(gcc, [*flags, *(w for words in settings(own) for w in words)])
        level = [*flags, *(w for words in settings(own, BuildStep.LEVEL) for w in words)]
        # A function that is always inlined takes the options of its callers.
        for name in given if repeated else ():
            if attributes[name] != [_DECISIONS[True]]:
                chosen = _words(given[name], gcc, level)
                attributes[name].append(optimize_attribute([*(repeated or ()), *chosen]))
    lines = "".join(_lines(attributes))
    return lines and "".join(f'#pragma GCC diagnostic ignored "-W{w}"\n' for w in _WARNINGS) + lines


def _words(attributes: Collection[str], gcc: Installation, flags: list[str]) -> Iterator[str]:
    """Taking a file's option back must not turn on what the user's own flags have turned off."""
    for name in sorted(attributes):
        (option, _, value), word = name.partition("="), TABLE.attributes[name].text
        if value in TABLE.rows[option].values or is_in_force(gcc, flags, word):
            yield word


def _lines(attributes: dict[str, list[str]]) -> Iterator[str]:
    for name in sorted(attributes):
        if not name.isidentifier():
            raise InputError(f"{name!r:.80} is not the name of a C function.")
        yield redeclaration(name, ", ".join(attributes[name]))
