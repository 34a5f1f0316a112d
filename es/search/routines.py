"""Options that make the compiler call a routine, and whether the project's link has that."""

from es.binaries.elf import Elf
from es.policy.options import target_family
from es.project.project import Project
from es.project.undefined import is_hosted
from es.safety.inspection import revealed_image

_SAVE_RESTORE = {"save-restore": ("__riscv_save_0", "__riscv_save_4")}
# Any one of an option's routines will do. Every hosted system has these.
_MEMORY = {"max-store-memcpy": ("memcpy",), "max-store-memset": ("memset",)}
_ARM_MEMORY = {
    "max-store-memcpy": ("__aeabi_memcpy", "__aeabi_memcpy4"),
    "max-store-memset": ("__aeabi_memset", "__aeabi_memclr", "__aeabi_memclr4"),
}


def options_without_routine(project: Project) -> set[str]:
    """The options whose routine nothing in the link defines. This may take one link."""
    target, plain = project.modules[0].target, project.baseline
    family, needs = target_family(target), dict[str, tuple[str, ...]]()
    if family == "riscv":
        needs |= _SAVE_RESTORE
    if not is_hosted(target):
        needs |= _ARM_MEMORY if family in ("arm", "thumb1") and "eabi" in target else _MEMORY
    needs = {name: needs[name] for name in needs if name in project.compiler.options.rows}
    if not (needs and plain.elf and (needs := _unmet(needs, plain.elf))):
        return set()
    # An archive gives up a routine, and garbage collection spares it, only if it is asked for.
    asked = [f"--undefined={routine}" for routines in needs.values() for routine in routines]
    image = revealed_image(project.linker, plain.link.with_flags(*asked))
    return set(_unmet(needs, image)) if image else set()


def _unmet(needs: dict[str, tuple[str, ...]], image: Elf) -> dict[str, tuple[str, ...]]:
    defined = {image.symbol_name(symbol) for symbol in image.symbols if symbol.section}
    return {name: routines for name, routines in needs.items() if defined.isdisjoint(routines)}
