"""What a policy is. Imports no NumPy, since the launcher loads it once per source file."""

from __future__ import annotations

from array import array
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from es.errors import InputError
from es.policy.names import Decisions, FunctionKey, path_suffixes
from es.policy.order import LinkOrder
from es.policy.scope import Scope, longest_suffix

INLINING, EVICTION, PRIORITY = PROBLEMS = ("inlining", "eviction", "priority")
CLANG, GCC = "clang", "gcc"  # The first is the compiler of a policy or a job that names none.
AllocationChoices = Mapping[str, Mapping[str, "array[float]"]]  # Weights, by source and function.


@dataclass(frozen=True)
class Feature:
    """One of LLVM's named features, and the network inputs that it becomes.

    A value's bucket is the number of `boundaries` at or below it. Each of `tables` gives one
    input, by bucket. `linear`, a pair (mean, scale), adds the input `(value - mean) * scale`.
    """

    name: str
    boundaries: tuple[int, ...]
    tables: tuple[tuple[float, ...], ...]
    linear: tuple[float, float] | None = None

    @property
    def width(self) -> int:
        return len(self.tables) + (self.linear is not None)


@dataclass(frozen=True)
class Prior:
    """A fixed rule under a network: it adds `margin` to the score where `feature < below`.

    Elsewhere it subtracts the margin.
    """

    feature: str
    below: int
    margin: float


OZ_RULE = Prior("cost_estimate", below=5, margin=1.0)
# LLVM still counts the wrappers that it has inlined away, so good policies for C++ pass its own 2.
RAISED_GROWTH_LIMIT = 4


@dataclass(frozen=True)
class RecurrentCell:
    """An LSTM cell, which carries a state from each of a module's questions to the next.

    It reads what the dense layer at index `depth` reads, and that layer also reads its output.
    """

    units: int
    depth: int = 0

    @property
    def state_size(self) -> int:
        """A state holds the cell's last output, and then its contents."""
        return 2 * self.units


class LinkFeatures(NamedTuple):
    """What the plain link shows of one callee. The fields are features, in the file's order."""

    link_twins: int  # The functions that the linker folds into one body, with this one.
    link_can_leave: int  # 1 if the link drops it once its calls are gone.
    link_calls: int
    link_copies: int  # Those that were inlined.
    link_bytes: int
    link_exception_table: int


LINK_FEATURES = LinkFeatures._fields
CalleeFacts = Mapping[FunctionKey, LinkFeatures]


@dataclass(frozen=True)
class Network:
    """Dense layers with ReLU between them. A call is inlined when its score is above zero.

    The last layer has one output, the score, or two, whose difference (second less first) is
    the score. `weights` holds each layer's kernel, one row per input, then its bias. A `memory`
    counts as one more layer, just before the dense layer that it feeds.

    LLVM stops asking once a module's IR has grown by the factor `growth_limit`, or else by 2.

    One that reads `LINK_FEATURES` can decide only with the `link_facts` of a project. It leaves to
    the compiler any callee that they lack.
    """

    features: tuple[Feature, ...]
    layers: tuple[int, ...]
    weights: array[float]
    prior: Prior | None = None
    growth_limit: int | None = None
    memory: RecurrentCell | None = None
    link_facts: CalleeFacts | None = None

    @property
    def shapes(self) -> list[tuple[int, int]]:
        shapes = list(pairwise([sum(feature.width for feature in self.features), *self.layers]))
        if self.memory:
            units, depth = self.memory.units, self.memory.depth
            inputs, outputs = shapes[depth]
            shapes[depth : depth + 1] = [(inputs + units, 4 * units), (inputs + units, outputs)]
        return shapes

    @property
    def weight_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    @property
    def feature_names(self) -> list[str]:
        """Every feature that a decision reads."""
        names = [feature.name for feature in self.features]
        return list(dict.fromkeys([*names, self.prior.feature])) if self.prior else names

    @property
    def reads_link(self) -> bool:
        """Whether it takes facts of the whole link. Only the plugin knows whose they are."""
        names = self.feature_names
        return self.link_facts is not None or any(name in names for name in LINK_FEATURES)

    def require_features(self, supplied: Container[str]) -> None:
        missing = [name for name in self.feature_names if name not in supplied]
        if any(name in LINK_FEATURES for name in missing):
            raise InputError(
                "This policy reads facts of a program's link, which only the pass plugin supplies.",
                "Use a network that was trained without Training.link_facts.",
            )
        if missing:
            raise InputError(
                f"The policy reads {', '.join(missing)}, which this compiler does not supply. "
                "Use the clang that the policy was trained with, or train one with this clang."
            )

    def with_weights(self, weights: Iterable[float]) -> Network:
        values = weights.astype("f").tobytes() if hasattr(weights, "astype") else weights
        return replace(self, weights=array("f", values))


@dataclass(frozen=True)
class Allocator:
    """The answers to one kind of the register allocator's questions.

    Without `choices`, the network answers in every module. With them it answers only in the
    modules that they list, by the end of their path, and the rest are left to the compiler. In a
    listed module, a function that is named there uses other weights for the same network.
    """

    network: Network
    choices: AllocationChoices | None = None

    def for_source(self, source: str) -> Allocator | None:
        """What one file's compile needs, or None if it is left to the compiler."""
        if self.choices is None:
            return self
        suffix = longest_suffix(source, self.choices)
        return replace(self, choices={suffix: self.choices[suffix]}) if suffix else None


@dataclass(frozen=True)
class TrainedOn:
    """The compiler, target and code that a policy was made for."""

    clang: str
    target: str
    level: str
    corpora: tuple[str, ...] = ()  # Their signatures, so that a verdict can say what was seen.
    cxx_only: bool = False  # LLVM's features do not tell C from C++, and what helps one may hurt.
    # Only for files that are mostly the C++ standard library's code, and are built without LTO,
    # which takes the same gain by itself.
    library_only: bool = False
    lto: str | None = None  # "none", "thin" or "full", if it is known.
    # The ends of the paths of the files that a search built and checked. A policy's file lists them
    # only where nothing else shows that, so they take no part in comparisons.
    searched_sources: frozenset[str] = field(default=frozenset(), compare=False)


@dataclass(frozen=True)
class Policy:
    """How to compile a program: what to inline, which options to use, and who gets a register.

    Decisions by name come first, then the network; with neither, the compiler decides.
    """

    network: Network | None = None
    decisions: Decisions = field(default_factory=Decisions)
    trained_on: TrainedOn | None = None
    problem: str = INLINING
    options: Mapping[str, str] = field(default_factory=dict)  # Each option's value, by its name.
    # Changes to `options` in one file's compile, by the end of its path. None unsets an option.
    file_options: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    attributes: Mapping[FunctionKey, frozenset[str]] = field(default_factory=dict)
    scope: Scope | None = None  # Without one, the policy applies to every compile and link.
    allocators: Mapping[str, Allocator] = field(default_factory=dict)  # By their problem.
    compiler: str = CLANG  # Whose table the options and attributes come from.
    order: LinkOrder = ()  # Of the sections in the artifact's link.

    @property
    def is_compiler(self) -> bool:
        return not (self.changes_code or self.order)

    @property
    def changes_code(self) -> bool:
        return bool(self.network or self.decisions or self.has_options or self.allocators)

    @property
    def has_options(self) -> bool:
        """Whether it gives the compiler options or attributes."""
        return bool(self.options or self.file_options or self.attributes)

    @property
    def reads_link(self) -> bool:
        return bool(self.network and self.network.reads_link)

    @property
    def lacks_link_facts(self) -> bool:
        """Whether it must be given the facts of a project before anything can be built with it."""
        return bool(self.network and self.reads_link and self.network.link_facts is None)

    @property
    def is_tuned(self) -> bool:
        """Whether a search made it for one program, and so has checked that program's link."""
        is_general = self.network and self.network.link_facts is None
        was_searched = self.trained_on and self.trained_on.corpora and not is_general
        return bool(self.scope or was_searched)

    @property
    def searched_sources(self) -> frozenset[str]:
        """The files for which a search has checked a network that could apply to any code."""
        if self.is_tuned or not self.trained_on:
            return frozenset()
        return self.trained_on.searched_sources

    def was_searched_with(self, source: str) -> bool:
        return bool(longest_suffix(source, self.searched_sources))

    @property
    def only_allocates(self) -> bool:
        return bool(self.allocators) and replace(self, allocators={}).is_compiler

    @property
    def needs(self) -> list[str]:
        """What a reader must understand beyond a network. It refuses a need that it lacks."""
        held = {
            "memory": self.network and self.network.memory,
            "link_facts": self.reads_link,
            "callee_names": self.decisions,
            "caller_names": self.decisions.pairs,
            "options": self.options,
            "file_options": self.file_options,
            "attributes": self.attributes,
            "scope": self.scope,
            "allocators": self.allocators,
            "order": self.order,
        }
        return [need for need, content in held.items() if content]

    def options_for(self, source: str) -> dict[str, str]:
        """The options of one file's compile. Only the longest suffix in `file_options` counts."""
        suffix = longest_suffix(source, self.file_options) if self.file_options else None
        merged = {**self.options, **(self.file_options[suffix] if suffix else {})}
        return {name: value for name, value in merged.items() if value is not None}

    def allocators_for(self, source: str) -> dict[str, Allocator]:
        shares = {problem: each.for_source(source) for problem, each in self.allocators.items()}
        return {problem: share for problem, share in shares.items() if share}

    def attributes_for(self, source: str) -> dict[str, frozenset[str]]:
        """The attributes of each function that one file may define, by the function's name."""
        visible = {"", *path_suffixes(source)} if self.attributes else ()
        found: dict[str, frozenset[str]] = {}
        for key, names in self.attributes.items():
            if key.source in visible:
                found[key.name] = found.get(key.name, frozenset()) | names
        return found

    def applies_at(self, level: str, all_levels: bool = False) -> bool:
        """Code built for speed is left alone, unless the user asks or trained on such code."""
        trained_level = self.trained_on.level if self.trained_on else None
        for_speed = level in ("O3", "O4", "Ofast") and level != trained_level
        return level != "O0" and (all_levels or not for_speed)

    def applies_to(self, source: str) -> bool:
        """A network for C++ only leaves C files alone, unless decisions were tuned on top of it."""
        cxx_only = self.network and self.trained_on and self.trained_on.cxx_only
        return not (cxx_only and not self.decisions and source.endswith(".c"))

    @property
    def is_library_only(self) -> bool:
        """Whether LTO builds, and files that fail `is_mostly_library`, are left alone."""
        scoped = self.network and self.trained_on and self.trained_on.library_only
        return bool(scoped and not self.decisions)

    def mismatch(self, target: str, level: str, lto: str | None = None) -> str | None:
        """A warning, if the policy was trained for another architecture or level, or for no LTO."""
        if self.trained_on is None:
            return None
        trained = f"{_architecture(self.trained_on.target)} at -{self.trained_on.level}"
        used = f"{_architecture(target)} at -{level}"
        if lto and self.trained_on.lto == "none" and "lto" not in self.options:
            trained, used = f"{trained} without LTO", f"{used} with LTO"
        if trained == used:
            return None
        return (
            f"The policy was trained for {trained} and is used for {used}. "
            "It works, but may gain less or lose; check with es_eval."
        )


COMPILER = Policy()


def growth_flags(limit: int | None) -> list[str]:
    """What tells the compiler a network's `growth_limit`."""
    return ["-mllvm", f"-ml-advisor-size-increase-threshold={limit}"] if limit else []


def _architecture(target: str) -> str:
    name = target.split("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)
