"""Keeping the options of the whole program to the number that --max_options gives."""

from collections.abc import Mapping
from dataclasses import dataclass

from es.optimizers.effects import Array, Choices, ChoiceSpace, Prior
from es.optimizers.thompson import Thompson
from es.search.options.space import beliefs_about
from es.search.passes import View


def fixed_options(view: View) -> set[str]:
    """The options that every result has: LTO once it is taken, and those that safety requires."""
    return {*view.project.given_options, *view.limits.protections.confinement.required}


def has_room_for_options(view: View) -> bool:
    """Even a file's own option brings in the fixed ones, so the list must have room for those."""
    return view.max_options is None or view.max_options >= len(fixed_options(view))


def shortened(options: Mapping[str, str], view: View) -> dict[str, str]:
    """As many of the options as the list has room for, those that usually save most first."""
    if view.max_options is None:
        return dict(options)
    project, fixed = view.project, fixed_options(view)
    beliefs = beliefs_about([project.compiler.options.rows[name] for name in options], project)
    ranked = sorted(
        options.keys() - fixed,
        key=lambda name: (beliefs.get(name, {}).get(options[name], (0.0,))[0], name),
    )
    kept = {*fixed, *ranked[: max(view.max_options - len(fixed), 0)]}
    return {name: value for name, value in options.items() if name in kept}


@dataclass(frozen=True)
class ShortListSearch(Thompson):
    """A search whose trials hold at most `most` options, so a new one must push out an old one."""

    most: int = 0

    def _space(self) -> ChoiceSpace:
        return _ShortLists(self.prior, self.most)


class _ShortLists(ChoiceSpace):
    def __init__(self, beliefs: Prior, most: int) -> None:
        super().__init__(beliefs)
        self._most = most

    def toward_cheapest(
        self, effects: Array, start: Choices, changes: int, risks: Mapping[str, float]
    ) -> dict[str, str]:
        effect = dict(zip(self.columns, effects, strict=True))
        wanted = super().toward_cheapest(effects, start, changes, risks).items()
        return dict(sorted(sorted(wanted, key=effect.__getitem__)[: self._most]))
