"""Signs that a link took other members from its archives.

A member is linked only while something refers to it. If inlining adds or removes the last such
reference, its constructors and its definitions of weak symbols come or go with it.
"""

from collections.abc import Iterator

from es.binaries.elf import Elf, is_elf
from es.project.link import LinkPlan

_SHT_INIT_ARRAY = 14


def changed_members(before: Elf, after: Elf, baseline: LinkPlan, build: LinkPlan) -> Iterator[str]:
    """Compares the images that one link made from the baseline's objects and from a build's."""
    usual, now = _strengths(before), _strengths(after)
    for name in sorted(name for name in usual.keys() & now.keys() if usual[name] != now[name]):
        yield f"The link now takes a {'strong' if now[name] else 'weak'} definition of {name}."
    if baseline.is_lto or build.is_lto:
        return
    # The compiler may evaluate a constructor, which takes it from its object and the image alike.
    linked, compiled = _constructor_bytes(before), _compiled_constructor_bytes(baseline)
    is_visible = linked or not compiled  # A script may put the table into another section.
    change = _constructor_bytes(after) - linked - (_compiled_constructor_bytes(build) - compiled)
    if is_visible and change:
        yield f"The link now takes {'more' if change > 0 else 'fewer'} constructors from archives."


def _strengths(elf: Elf) -> dict[str, bool]:
    """Whether each global function is strong. The compiler's own helpers may be either."""
    functions = (s for s in elf.symbols if s.is_function and s.section and not s.is_local)
    named = {elf.symbol_name(symbol): symbol.is_strong for symbol in functions}
    return {name: strong for name, strong in named.items() if not name.startswith(("_Z", "__"))}


def _constructor_bytes(elf: Elf) -> int:
    return sum(section.size for section in elf.of_type(_SHT_INIT_ARRAY))


def _compiled_constructor_bytes(plan: LinkPlan) -> int:
    return sum(_constructor_bytes(Elf(data)) for data in plan.objects.values() if is_elf(data))
