"""A program policy: a few named weights that make a first guess for any program.

Unlike a `Policy`, it names nothing in the program, and no compile can follow it. It is applied to
the facts of a whole link, and gives plain decisions and options. docs/formats.md has its file.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from es.errors import InputError
from es.files import read_json, write_atomically
from es.policy.options import COMPILERS, option_table
from es.policy.policy import CLANG

PROGRAM = "program"  # Its name for --problem.
BUNDLED = "first_guess"  # The name for --policy of the one that es-inliner ships.
FORMAT_VERSION = 1

# The terms of each part, with the change in each that counts as one unit of a flattened weight.
CALLEE_TERMS = {
    # The bytes that an inlined copy adds, for each unit of these:
    "copy": 6.0,
    "copy, body bytes": 0.15,
    "copy, body bytes of C++": 0.1,
    "copy, own calls": 2.0,
    "copy, arguments": 2.0,
    "copy, constant arguments": 3.0,
    "copy, exception table": 10.0,
    "copy, cost": 0.1,
    # The bytes that are saved when one copy takes the place of a function that leaves the link:
    "leaving": 10.0,
    "leaving, overhead": 0.4,  # For each byte that a function has beside its code.
    "leaving, body bytes": 0.08,  # Up to a limit.
    "leaving, long body": 0.04,  # Beyond that limit.
    "leaving, library": 15.0,
    # The bytes that each copy saves when a function that the compiler inlines is called instead:
    "calling": 3.0,
    "calling, cost": 0.1,
    # The bytes that a decision must be expected to save:
    "least to inline": 6.0,
    "least to forbid": 10.0,
}
# The percent that an option must be expected to save, to be set for the program, or to be set or
# taken back for one file or one function.
MARGINS = {"program": 0.04, "file": 0.2, "function": 0.2}
# What an option's effect may depend on.
CODE_FEATURES = ("always", "C++", "LTO", "bare metal", "function size", "call density")

_FIX = "Give a policy.json written by es_trainer --problem program."
_LARGEST_WEIGHT = 1e6


@dataclass(frozen=True)
class ProgramPolicy:
    """The weights for one compiler. An option's value that has none goes by its prior alone."""

    compiler: str
    callees: Mapping[str, float]
    margins: Mapping[str, float]
    options: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # By "name=value".
    trained_on: tuple[str, ...] = ()  # The signatures of the programs.

    @property
    def weights(self) -> list[float]:
        """Flattened, and scaled so that a like change in any of them matters about as much."""
        return [
            *(self.callees[term] / unit for term, unit in CALLEE_TERMS.items()),
            *(self.margins[scope] / unit for scope, unit in MARGINS.items()),
            *(weight for own in self.options.values() for weight in own.values()),
        ]

    def with_weights(self, weights: Iterable[float]) -> "ProgramPolicy":
        """Weights are rounded, so that what is built is what the file will hold."""
        left = iter(weights)

        def taken(units: Mapping[str, float]) -> dict[str, float]:
            return {name: round(float(next(left)) * unit, 4) for name, unit in units.items()}

        callees, margins = taken(CALLEE_TERMS), taken(MARGINS)
        options = {setting: taken(dict.fromkeys(own, 1.0)) for setting, own in self.options.items()}
        return replace(self, callees=callees, margins=margins, options=options)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()[:12]

    def require_compiler(self, name: str) -> None:
        if name != self.compiler:
            cause = f"The policy is for {self.compiler}, and this program compiles with {name}."
            raise InputError(cause, f"Train one on programs that {name} builds, or leave it out.")

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "problem": PROGRAM, **vars(self)}


def bundled_program_policy(compiler: str, trained: bool = True) -> ProgramPolicy:
    """The one that es-inliner ships, or the one that its training starts from.

    A build that mixes compilers takes clang's rule for callees, and the prior of each option.
    """
    if compiler not in COMPILERS:
        return replace(bundled_program_policy(CLANG, trained), compiler=compiler, options={})
    name = "first_guess.json" if trained else "first_guess_start.json"
    return read_program_policy(option_table(compiler).prior_files[0].with_name(name))


def write_program_policy(policy: ProgramPolicy, path: Path) -> None:
    write_atomically(path, json.dumps(policy.to_json(), indent=1) + "\n")


def is_program_policy(document: object) -> bool:
    return isinstance(document, dict) and document.get("problem") == PROGRAM


def named_program_policy(name: object) -> ProgramPolicy | None:
    """The one that a --policy value names as a file or a run's folder, if it is of this kind."""
    if isinstance(name, ProgramPolicy):
        return name
    if not isinstance(name, str | Path) or name in ("compiler", "pretrained"):
        return None
    path = Path(os.path.expanduser(name))
    path = path / "policy.json" if os.path.isdir(path) else path
    try:
        document = read_json(path, _FIX)
    except InputError:  # The reader of ordinary policies says what is wrong.
        return None
    return read_program_policy(path) if is_program_policy(document) else None


def read_program_policy(path: Path) -> ProgramPolicy:
    document = read_json(path, _FIX)
    if not is_program_policy(document):
        raise InputError(f"{path} is not a policy for --problem {PROGRAM}.", _FIX)
    if (version := document.get("format_version")) != FORMAT_VERSION:
        cause = f"{path} has format version {version!r:.20}, and this es-inliner reads version 1."
        raise InputError(cause, "Upgrade es-inliner.")
    try:
        return _checked(document)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}.", _FIX) from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}.", _FIX) from None


def _checked(document: dict[str, Any]) -> ProgramPolicy:
    table = option_table(document["compiler"])
    for setting, own in document["options"].items():
        name, _, value = setting.partition("=")
        table.validated({name: value})
        if unknown := sorted(own.keys() - set(CODE_FEATURES)):
            raise ValueError(f"{unknown[0]!r:.80} is not one of {', '.join(CODE_FEATURES)}")
    return ProgramPolicy(
        document["compiler"],
        {term: _weight(document["callees"][term]) for term in CALLEE_TERMS},
        {scope: _weight(document["margins"][scope]) for scope in MARGINS},
        {s: {f: _weight(w) for f, w in own.items()} for s, own in document["options"].items()},
        tuple(map(str, document.get("trained_on", ()))),
    )


def _weight(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) <= _LARGEST_WEIGHT:
        raise ValueError(f"{value!r:.80} is not a number within {_LARGEST_WEIGHT:,.0f} of zero")
    return float(value)
