"""One build of a project: each module's object, and what the link made of them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from es.binaries.bindings import Bindings, read_bindings
from es.binaries.elf import Elf, is_elf
from es.jobs import Output, Result
from es.policy.names import Choices, FunctionKey
from es.policy.policy import Policy
from es.project.link import LinkPlan

_LAST_CALL_BONUS = 15000


class Site(NamedTuple):
    """A call site that the inliner looked at."""

    caller: FunctionKey
    callee: FunctionKey
    inlined: bool
    decidable: bool  # False where no policy has a say.
    cost: int | None

    @property
    def is_last_call(self) -> bool:
        """LLVM takes a large bonus off the cost of the only call of a local function."""
        return self.cost is not None and self.cost < -1000

    @property
    def plain_cost(self) -> int:
        """The cost without that bonus."""
        return (self.cost or 0) + _LAST_CALL_BONUS * self.is_last_call


Calls = Mapping[FunctionKey, Sequence[Site]]  # By caller.


@dataclass(frozen=True)
class CompiledModule:
    """One module's compile. The tables by function are filled as `outputs` asked."""

    policy: Policy
    outputs: Output
    result: Result
    sizes: Mapping[FunctionKey, int] = field(default_factory=dict)
    frames: Mapping[FunctionKey, int] = field(default_factory=dict)
    calls: Calls = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Build:
    """A project compiled and linked under one policy. Modules are named by their index."""

    policy: Policy
    outputs: Output
    parts: Sequence[CompiledModule]
    link: LinkPlan
    linked_bytes: int
    image: bytes = field(default=b"", repr=False)  # The linked file.
    fits: bool = True  # False if the image overflows a memory region.
    sizes: Mapping[FunctionKey, int] = field(default_factory=dict)  # The image's functions.
    # For a function that the linker folded, all that share its address.
    folds: Mapping[FunctionKey, frozenset[FunctionKey]] = field(default_factory=dict)
    has_symbols: bool = False  # Without them, `sizes` also holds what the link dropped.
    link_calls: Calls | None = None  # What the inliner did in an LTO link.
    link_frames: Mapping[FunctionKey, int] = field(default_factory=dict)  # Laid out by LTO.
    failures: Mapping[int, str] = field(default_factory=dict)  # These modules kept an older part.
    caveat: str | None = None  # Why the policy could not apply inside an LTO link.
    order_refusal: str | None = None  # Why the link did not take the policy's order.

    @cached_property
    def choices(self) -> Choices:
        return self.policy.decisions.choices()

    @property
    def elf(self) -> Elf | None:
        return Elf(self.image) if is_elf(self.image) else None

    @cached_property
    def bindings(self) -> Bindings:
        return read_bindings(self.image)

    def bytes_of(self, functions: Collection[FunctionKey]) -> int:
        """What the image would lose without them. Code shared with another function is free."""
        sizes, folds = self.sizes, self.folds
        alone = sum(sizes.get(function, 0) for function in functions if function not in folds)
        held = Counter(folds[function] for function in functions if function in folds)
        return alone + sum(sizes[min(fold)] for fold, count in held.items() if count == len(fold))

    def modules_giving(self, functions: Iterable[FunctionKey]) -> set[int]:
        """The modules whose copies of these functions the link takes, without LTO."""
        return {self._first_holders[f] for f in functions if f in self._first_holders}

    @cached_property
    def _first_holders(self) -> dict[FunctionKey, int]:
        return {f: at for at, part in reversed([*enumerate(self.parts)]) for f in part.sizes}

    @cached_property
    def frames(self) -> dict[FunctionKey, int]:
        """The bytes of each function's stack frame."""
        compiled = {f: size for part in reversed(self.parts) for f, size in part.frames.items()}
        return {**compiled, **self.link_frames}

    def every_site(self) -> Iterator[Site]:
        """The call sites of all copies of all functions."""
        for calls in [*(part.calls for part in self.parts), self.link_calls or {}]:
            for sites in calls.values():
                yield from sites

    def calls(self) -> Calls:
        """Each function's call sites, from the first module that has them."""
        calls = {f: sites for part in reversed(self.parts) for f, sites in part.calls.items()}
        if self.link_calls is None:
            return calls
        # The link decides anew on every call that the compile left in a function that it sees.
        seen = {*self.link_calls, *self.sizes} - {f for part in self.parts for f in part.sizes}
        for function in seen:
            inlined = [site for site in calls.get(function, ()) if site.inlined]
            calls[function] = [*inlined, *self.link_calls.get(function, ())]
        return calls


@dataclass(frozen=True)
class BuildSummary:
    """The figures of a build that verdicts show. Training checkpoints store these fields."""

    linked_bytes: int
    module_bytes: Mapping[str, int]  # By module name.
    failures: Mapping[str, str] = field(default_factory=dict)  # The compiler's message.
    left_alone: Mapping[str, str] = field(default_factory=dict)  # The reason.
    function_bytes: Mapping[str, int] = field(default_factory=dict)
    caveat: str | None = None
    fits: bool = True
    violation: str | None = None  # How the program may now behave differently.

    @property
    def object_bytes(self) -> int:
        return sum(self.module_bytes.values())
