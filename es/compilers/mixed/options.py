"""The options of clang and of gcc in one table. Each module takes those of its own compiler."""

from collections.abc import Collection
from dataclasses import replace

from es.policy.options import COMPILERS, Belief, BuildStep, Option, OptionTable, option_table

_TABLES = [option_table(name) for name in COMPILERS]


def _rows() -> dict[str, Option]:
    """A name that both have means the same to both, and is as hazardous as either makes it.

    No link runs the LTO of two compilers, so that option is left out.
    """
    rows: dict[str, Option] = {}
    for table in _TABLES:
        for name, option in table.rows.items():
            first = rows.get(name, option)
            rows[name] = replace(first, hazards=first.hazards | option.hazards)
    return {name: option for name, option in rows.items() if option.step is not BuildStep.LTO}


class _MixedTable(OptionTable):
    def decided_by(self, words: tuple[str, ...]) -> frozenset[str]:
        return frozenset().union(*(table.decided_by(words) for table in _TABLES))

    def required_by(self, flags: Collection[str]) -> dict[str, str]:
        return {n: value for table in _TABLES for n, value in table.required_by(flags).items()}

    def belief(
        self, option: Option, value: str, measured: Belief, lto: str | None, level: str
    ) -> Belief | None:
        own = next(table for table in _TABLES if option.name in table.rows)
        return own.belief(option, value, measured, lto, level)


TABLE = _MixedTable(
    _rows(),
    {name: attribute for table in _TABLES for name, attribute in table.attributes.items()},
    *(file for table in _TABLES for file in table.prior_files),
)
