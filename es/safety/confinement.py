"""Keeping a policy's options away from the files and functions that they could harm."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from es.policy.names import FunctionKey
from es.policy.options import BuildStep, Hazard, Option, in_compile, in_link
from es.policy.policy import Policy
from es.project.catalog import Catalog

_NO_OUTLINE = "no-outline"
_FRAME_POINTER, _NO_FRAME_POINTER = "frame-pointer", "no-frame-pointer"


@dataclass(frozen=True, kw_only=True)
class OptionExceptions:
    """The options that each source file must do without, and the functions never to outline."""

    excluded: Mapping[str, frozenset[str]] = field(default_factory=dict)  # By source.
    unoutlined: frozenset[FunctionKey] = frozenset()
    unconfined: frozenset[str] = frozenset()  # Options that would reach kept functions.
    required: Mapping[str, str] = field(default_factory=dict)  # By the user's own flags.
    unframed: frozenset[FunctionKey] = frozenset()  # Functions that gain no frame pointer.
    banned: frozenset[str] = frozenset()  # Options that cannot be kept from where they would harm.

    def without(
        self, name: str, functions: Collection[FunctionKey], catalog: Catalog
    ) -> "OptionExceptions | None":
        """With an option kept from these functions too. None if that changes nothing."""
        option, modules = (
            catalog.modules[0].compiler.options.rows[name],
            _defining(catalog, functions),
        )
        if _is_machine_outliner(option):
            narrowed = replace(self, unoutlined=self.unoutlined | set(functions))
        elif any(in_link(option, catalog.modules[index].lto) for index in modules):
            return None
        else:
            sources = {catalog.sources[index] for index in modules}
            more = {source: self.excluded.get(source, frozenset()) | {name} for source in sources}
            narrowed = replace(self, excluded=dict(sorted({**self.excluded, **more}.items())))
        return narrowed if narrowed != self else None

    def removed(self, policy: Policy) -> Policy:
        """The policy without what `applied` has added to it."""
        by_file = {
            source: {
                name: value
                for name, value in changes.items()
                if name not in self.excluded.get(source, ())
            }
            for source, changes in policy.file_options.items()
        }
        given = dict(policy.attributes)
        for functions, name in ((self.unoutlined, _NO_OUTLINE), (self.unframed, _NO_FRAME_POINTER)):
            given |= {function: given[function] - {name} for function in functions & given.keys()}
        return replace(
            policy,
            file_options={source: changes for source, changes in by_file.items() if changes},
            attributes={function: names for function, names in given.items() if names},
        )

    def applied(self, policy: Policy) -> Policy:
        """The policy with these exceptions to its options, and none that has become needless."""
        if not (policy.has_options and self != OptionExceptions()):
            return policy
        dropped = self.banned | self.unconfined
        options = {name: value for name, value in policy.options.items() if name not in dropped}
        policy = replace(policy, options={**options, **self.required})
        by_file = {
            source: {name: value for name, value in changes.items() if name not in self.required}
            for source, changes in policy.file_options.items()
        }
        for source, excluded in self.excluded.items():
            kept = {n: value for n, value in by_file.get(source, {}).items() if n not in excluded}
            by_file[source] = kept | {name: None for name in policy.options if name in excluded}
        by_file = {source: changes for source, changes in by_file.items() if changes}
        needed = {_NO_OUTLINE} if policy.options or by_file else set()
        given = dict(policy.attributes)
        for function in sorted(self.unoutlined):
            given[function] = given.get(function, frozenset()) - {_NO_OUTLINE} | needed
        has_frames = any(each.get(_FRAME_POINTER) for each in (policy.options, *by_file.values()))
        for function in sorted(self.unframed):
            own = given.get(function, frozenset()) - {_FRAME_POINTER, _NO_FRAME_POINTER}
            given[function] = own | {_NO_FRAME_POINTER} if has_frames else own
        given = {function: names for function, names in given.items() if names}
        return replace(policy, file_options=by_file, attributes=given)


def find_confinement(
    catalog: Catalog,
    *,
    kept: Collection[FunctionKey],
    placed: Collection[FunctionKey],
    with_seen_frames: Collection[FunctionKey],
    unoutlined: Collection[FunctionKey],
    without_lto: Collection[FunctionKey],
    recursive: Collection[FunctionKey] = (),
    rearranged: Collection[FunctionKey] = (),
) -> OptionExceptions:
    """An option acts on a whole file, so a function's needs hold for the files that define it."""
    table = catalog.modules[0].compiler.options
    every = list(table.rows.values())
    # An attribute keeps the machine outliner out of one function, so the rest of its file gains.
    by_file = [option for option in every if not _is_machine_outliner(option)]
    moving = [o for o in by_file if o.hazards & (Hazard.MOVES_CODE | Hazard.MOVES_DATA)]
    framing = [
        o for o in by_file if Hazard.DEEPENS_STACK in o.hazards or o.step is BuildStep.FRONT_END
    ]
    needs = [
        (kept, every),
        (rearranged, by_file),
        (placed, moving),
        (with_seen_frames, framing),
        ([*placed, *with_seen_frames, *without_lto], [o for o in every if o.step is BuildStep.LTO]),
    ]
    excluded: dict[str, set[str]] = defaultdict(set)
    for functions, options in needs:
        for index in _defining(catalog, functions):
            lto = catalog.modules[index].lto
            excluded[catalog.sources[index]].update(o.name for o in options if in_compile(o, lto))
    modes = {f: {catalog.modules[i].lto for i in _defining(catalog, [f])} for f in kept}
    in_lto = [function for function in kept if any(modes[function])]
    outlines = _NO_OUTLINE in table.attributes
    required = table.required_by({flag for m in catalog.modules for flag in m.facts.flags})
    return OptionExceptions(
        required=required,
        excluded={source: frozenset(excluded[source]) for source in sorted(excluded)},
        unoutlined=frozenset([*in_lto, *with_seen_frames, *unoutlined] if outlines else ()),
        unframed=frozenset(recursive if _NO_FRAME_POINTER in table.attributes else ()),
        banned=frozenset(
            option.name
            for lto in {catalog.modules[i].lto for i in _defining(catalog, rearranged)}
            for option in by_file
            if in_link(option, lto) and option.step is not BuildStep.LINKER
        ),
        unconfined=frozenset(
            option.name
            for lto in set().union(*modes.values())
            for option in by_file
            if in_link(option, lto)
            and option.step is not BuildStep.LINKER
            and option.name not in required
        ),
    )


def _defining(catalog: Catalog, functions: Iterable[FunctionKey]) -> set[int]:
    return {index for function in functions for index in catalog.defining_modules.get(function, ())}


def _is_machine_outliner(option: Option) -> bool:
    return option.step is BuildStep.BACK_END and option.is_outliner
