"""What each source of a project needs on its command line, as side files for an export."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from es.compilers.base import first_lto
from es.compilers.clang import attributes
from es.compilers.clang.apply import Application, LinkApplication, apply, apply_to_link
from es.compilers.clang.corpus import Module
from es.compilers.clang.option_table import FUNCTION_ATTRIBUTES, OPTIONS
from es.errors import InputError
from es.files import make_output_folder, write_if_changed
from es.policy.options import BuildStep, Hazard
from es.policy.policy import Policy
from es.policy.scope import portable_suffixes
from es.ship.script import settings_text

_SIDE_FILE = re.compile(r"[\w.-]*-[0-9a-f]{12}\.(?:csv|rsp)")
_NEEDS_SUMMARY = "--lto-whole-program-visibility|--lto=thin"


@dataclass(frozen=True, kw_only=True)
class SourceFlags:
    """A policy's flags for one source file, as they stand with the source as it is today."""

    source: str = ""
    level: str = ""
    rows: Sequence[tuple[str, str]] = ()  # The functions that it defines, each with an attribute.
    flags: Sequence[str] = ()  # Pairs of -mllvm and an option.
    full_cost: bool = False  # Whether it also takes the option that decisions need.
    driver_settings: Sequence[Sequence[str]] = ()
    rivals: str = ""  # A pattern for flags that the user may yet add, and that contradict these.
    spare: "SourceFlags | None" = None  # What is left for a compile that has such a flag.


class SideFiles(dict[str, bytes]):
    """Files named after their content, since ccache and build tools see a flag and not its file."""

    def attributes(self, flags: SourceFlags) -> str:
        """Adds the file of a source's attributes and returns its name, or nothing for no file."""
        return self._add(
            PurePosixPath(flags.source).name, "csv", attributes.attribute_file(flags.rows)
        )

    def settings(self, stem: str, settings: Sequence[Sequence[str]]) -> str:
        """The same for a file of settings."""
        return self._add(stem, "rsp", settings_text(settings).encode())

    def options(self, flags: SourceFlags, *more: str) -> str:
        """The same for a source's flags, and `more` of LLVM's options."""
        for_llvm = [("-mllvm", option) for option in (*flags.flags[1::2], *more)]
        return self.settings("compile", [*flags.driver_settings, *for_llvm])

    def write(self, folder: Path, then: Mapping[Path, bytes]) -> None:
        """Writes these, `then` those that name them, and only then removes the older ones.

        So the build works at every moment. Unchanged files keep their time.
        """
        make_output_folder(folder)
        for path, content in {
            **{folder / name: data for name, data in self.items()},
            **then,
        }.items():
            write_if_changed(path, content)
        for path in folder.iterdir():
            if path.name not in self and _SIDE_FILE.fullmatch(path.name):
                path.unlink()

    def _add(self, stem: str, extension: str, content: bytes) -> str:
        if not content:
            return ""
        stem = re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[:60]
        name = f"{stem}-{hashlib.sha256(content).hexdigest()[:12]}.{extension}"
        self[name] = content
        return name


def require_no_allocators(policy: Policy) -> None:
    if policy.allocators:
        raise InputError(
            "This policy answers the register allocator, which flags and the plugin cannot.",
            "Build with es_cc, or export with --format mlgo.",
        )


def require_plain_flags(policy: Policy) -> None:
    require_no_allocators(policy)
    if policy.network or policy.decisions.pairs:
        held = "a network" if policy.network else "decisions by caller"
        raise InputError(
            f"A ship folder carries only decisions by callee, and this policy holds {held}.",
            "Build with es_cc, or export with --format plugin.",
        )


def flags_by_suffix(
    policy: Policy, modules: Sequence[Module], all_levels: bool = False
) -> dict[str, SourceFlags]:
    """Each source's flags, by the end of its path. For any file, the longest suffix counts."""
    builds = defaultdict(list)
    for module in modules:
        builds[module.source].append(module)
    by_source = {source: _flags_of(policy, own, all_levels) for source, own in builds.items()}
    if policy.scope is None:
        keys: Mapping[str, str | None] = portable_suffixes(by_source)
        others: Collection[str] = ()
    else:
        keys = {source: policy.scope.source_key(source) for source in by_source}
        others = policy.scope.other_sources
    table = {key: by_source[source] for source, key in keys.items() if key}
    return dict(sorted({**dict.fromkeys(others, SourceFlags()), **table}.items()))


def usual_link(policy: Policy, modules: Sequence[Module]) -> LinkApplication:
    """The policy's application to a link of these modules by lld."""
    return apply_to_link(policy, modules[0].target, first_lto(modules))


def link_conflicts(policy: Policy, setting: Sequence[str]) -> str:
    """Returns a pattern for the linker flags that one setting of the link would override."""
    patterns = set()
    # The objects are sound only with a required option, so the link always gets that.
    required = {name for chosen in policy.options for name, _ in OPTIONS[chosen].requires}
    for name in policy.options.keys() - required:
        option = OPTIONS[name]
        words = option.words(policy.options[name])
        if option.step is BuildStep.PIPELINE:
            is_its_own = setting[0].startswith("--lto-newpm-passes=")
        else:
            is_its_own = any(setting[-1].endswith(word) for word in words if word)
        if is_its_own:
            patterns |= {
                option.conflicting_flags,
                _NEEDS_SUMMARY * (Hazard.DROPS_SUMMARY in option.hazards),
            }
    return "|".join(sorted(patterns - {""}))


def _flags_of(policy: Policy, modules: Sequence[Module], all_levels: bool) -> SourceFlags:
    """A source that is compiled several ways follows the compile that has a named section."""
    applied = [(module, apply(policy, module.facts, all_levels)) for module in modules]
    placed = [pair for pair in applied if pair[0].contents.in_named_sections]
    applied = placed or [pair for pair in applied if not pair[1].left_alone] or applied
    flags, rivals = _spelt(applied), _rivals(applied[0][1])
    if not rivals:
        return flags
    spare = _spelt([(module, _without_rivalled(application)) for module, application in applied])
    return replace(flags, rivals=rivals, spare=spare)


def _spelt(applied: Sequence[tuple[Module, Application]]) -> SourceFlags:
    # Clang complains of any name that the module lacks.
    rows = {
        row
        for module, application in applied
        for row in application.attribute_rows()
        if row[0] in module.contents.functions
    }
    module, first = applied[0]
    removals = [
        flag
        for option in first.removal_flags()[1::2]
        if option.partition("=")[2].partition(":")[0] in module.contents.functions
        for flag in ("-mllvm", option)
    ]
    return SourceFlags(
        source=module.source,
        level=module.level,
        rows=sorted(rows),
        flags=[*first.option_flags, *removals],
        full_cost=bool(first.policy.decisions),
        driver_settings=first.driver_settings,
    )


def _rivals(application: Application) -> str:
    given = application.policy.attributes_for(application.facts.source).values()
    patterns = {FUNCTION_ATTRIBUTES[name].conflicting_flags for names in given for name in names}
    patterns |= {OPTIONS[name].conflicting_flags for name in application.options if name != "lto"}
    return "|".join(sorted(patterns - {""}))


def _without_rivalled(application: Application) -> Application:
    policy = application.policy
    options = {
        n: v for n, v in policy.options.items() if n == "lto" or not OPTIONS[n].conflicting_flags
    }
    free = {
        name for name, attribute in FUNCTION_ATTRIBUTES.items() if not attribute.conflicting_flags
    }
    given = {key: names & free for key, names in policy.attributes.items()}
    return replace(application, policy=replace(policy, options=options, attributes=given))
