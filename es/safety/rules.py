"""The rules for what a result may change, as far as the code of a linked file shows it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from es.binaries.code.decoder import can_decode
from es.binaries.code.program import Program
from es.binaries.elf import Elf
from es.safety import code_rules
from es.safety.ram import ram_violations
from es.safety.stack import BARE_METAL, HOSTED, Chains, StackAllowance, stack_violations
from es.safety.violation import Violation


@dataclass(frozen=True)
class ImageRules:
    """The plain build's image, with symbols, for others to be held against."""

    plain: Elf
    is_bare_metal: bool
    rounding: Mapping[str, bool] = field(default_factory=dict)  # As `changed_arithmetic` takes it.
    only_called: Mapping[str, bool] = field(default_factory=dict)  # As `new_references` takes it.

    @cached_property
    def chains(self) -> Chains | None:
        """None on a processor whose code cannot be read."""
        return chains_of(self.plain)

    @property
    def allowance(self) -> StackAllowance:
        return BARE_METAL if self.is_bare_metal else HOSTED

    @cached_property
    def recursive(self) -> set[str]:
        """The names of the functions in cycles of calls."""
        if not (chains := self.chains):
            return set()
        return {name for cycle in chains.cycles for f in cycle for name in chains.program.names(f)}

    @cached_property
    def self_contained(self) -> set[str]:
        return code_rules.self_contained(self.chains.program) if self.chains else set()

    def violations(self, tuned: Elf) -> Iterator[Violation]:
        """Those that no consent lifts come first."""
        if self.chains and (chains := chains_of(tuned)):
            before, after = self.chains.program, chains.program
            yield from code_rules.lost_hardening(before, after)
            yield from code_rules.new_references(before, after, self.only_called)
            yield from code_rules.misaligned_handlers(before, after)
            yield from code_rules.changed_arithmetic(before, after, self.rounding)
            yield from code_rules.new_branches(before, after)
            yield from stack_violations(self.chains, chains, self.allowance)
        if self.is_bare_metal:
            yield from ram_violations(self.plain, tuned)


def chains_of(elf: Elf) -> Chains | None:
    return _chains_of(bytes(elf.data))


@lru_cache(maxsize=4)  # A search asks about its latest builds several times.
def _chains_of(image: bytes) -> Chains | None:
    return Chains(Program(elf)) if can_decode(elf := Elf(image)) else None
