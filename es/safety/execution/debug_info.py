"""The sizes of functions' results, from DWARF."""

from __future__ import annotations

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.die import DIE

from es.safety.execution.image import LoadedImage

MAX_BYTES = 4 << 20  # Past this, reading the description would take longer than the whole check.
_FLOAT = 4  # DW_ATE_float
_TRANSPARENT = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")
_POINTERS = ("pointer_type", "reference_type", "rvalue_reference_type")


def declared_results(image: LoadedImage) -> dict[str, dict[str, int]]:
    """For each function whose result is plain or `void`, the registers and bytes that hold it."""
    section = image.elf.get_section_by_name(".debug_info")
    if section is None or section.data_size > MAX_BYTES:
        return {}
    results = {}
    try:
        for unit in image.elf.get_dwarf_info(follow_links=False).iter_CUs():
            for entry in unit.iter_DIEs():
                if entry.tag != "DW_TAG_subprogram" or "DW_AT_low_pc" not in entry.attributes:
                    continue
                start = image.base + entry.attributes["DW_AT_low_pc"].value
                function = image.functions.by_start.get(start)
                # The optimizer may drop the result of a private function, and not say so.
                known = function and not function.private and len(function.names) == 1
                if function and known and (registers := _registers(image, entry)) is not None:
                    results[function.name] = registers
    except (DWARFError, ELFError, KeyError, NotImplementedError):
        pass  # What the code itself shows stands in for the rest.
    return results


def _registers(image: LoadedImage, function: DIE) -> dict[str, int] | None:
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in function.attributes:
            function = function.get_DIE_from_attribute(link)
    kind = function
    while kind is function or str(kind.tag).removeprefix("DW_TAG_") in _TRANSPARENT:
        if "DW_AT_type" not in kind.attributes:
            # Assembly and -gline-tables-only leave out every type.
            typed = "DW_AT_prototyped" in function.attributes
            return {} if typed else None
        kind = kind.get_DIE_from_attribute("DW_AT_type")
    target, tag = image.target, str(kind.tag).removeprefix("DW_TAG_")
    if tag in _POINTERS:
        return {target.results[0]: target.word}
    if tag not in ("base_type", "enumeration_type") or "DW_AT_byte_size" not in kind.attributes:
        return None
    size, encoding = kind.attributes["DW_AT_byte_size"].value, kind.attributes.get("DW_AT_encoding")
    if encoding and encoding.value == _FLOAT:
        real = [each for each in target.results if each in target.floats]
        return {real[0]: size} if real and target.word == 8 and size <= 8 else None
    if size == 2 * target.word:
        return dict.fromkeys(target.results[:2], target.word)
    return {target.results[0]: size} if size <= target.word else None
