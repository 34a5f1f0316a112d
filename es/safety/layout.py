"""What one link's plain image shows of where things lie, and a check of another image by it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from es.binaries.elf import Elf
from es.policy.names import FunctionKey
from es.safety.placement import Placement, code_sections
from es.safety.routines import RoutineCalls
from es.safety.variables import Variables

Groups = Mapping[FunctionKey, Iterable[FunctionKey]]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The places that one link gives to code and variables."""

    code_sections: frozenset[str]
    placement: Placement | None  # None where all code lies in one section.
    placed: Mapping[FunctionKey, str]  # The project's functions, each with its output section.
    variables: Variables
    routine_calls: Sequence[RoutineCalls]

    @classmethod
    def of(
        cls, image: Elf, functions: Collection[FunctionKey], routines: Groups, start_up: Groups
    ) -> "Layout":
        """With `routines` or placed code, the file must have been linked with --emit-relocs."""
        placement = Placement.of(image) if has_placed_code(image) else None
        sections = {place.name: place.section for place in placement.placed} if placement else {}
        calls = [RoutineCalls.of(image, _by_name(routines))] if routines else []
        if placement:
            early = {f: {g for g in callees if g.name != "main"} for f, callees in start_up.items()}
            calls.append(RoutineCalls.of(image, _by_name(early), only=sections))
        return cls(
            code_sections=code_sections(image),
            placement=placement,
            placed={key: sections[key.name] for key in functions if key.name in sections},
            variables=Variables.of(image),
            routine_calls=calls,
        )

    @property
    def placed_without_outlined_code(self) -> set[FunctionKey]:
        """The placed functions whose outlined pieces would land in another section."""
        outlining = self.placement.sections_with_outlined_code if self.placement else ()
        return {function for function, section in self.placed.items() if section not in outlining}

    def needs_references(self, has_options: bool) -> bool:
        """Whether `violations` needs an image with its relocations."""
        return bool(self.placement or (has_options and self.routine_calls))

    def violations(self, image: Elf, has_options: bool) -> Iterator[str]:
        for name in sorted(code_sections(image) - self.code_sections):
            yield f"Code now lies in {name}."
        if self.placement:
            defined = {function.name for function in self.placed}
            yield from self.placement.violations(Placement.of(image), defined)
        yield from self.variables.violations(Variables.of(image))
        for calls in self.routine_calls if has_options else ():
            yield from calls.violations(image)


def has_placed_code(image: Elf) -> bool:
    return len(code_sections(image)) > 1


def _by_name(groups: Groups) -> dict[str, frozenset[str]]:
    return {f.name: frozenset(g.name for g in (f, *others)) for f, others in groups.items()}
