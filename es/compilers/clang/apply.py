"""How a policy applies to a module and to a link.

This is the one place that decides it. Jobs, es_cc and the exports only carry it out, so what is
measured is what ships. es_cc imports it for every source file, so it must stay light.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from es.compilers.clang import attributes
from es.compilers.clang.facts import BitcodeContents, ReadableContents
from es.compilers.clang.installation import Installation, gold_plugin_flags
from es.compilers.clang.option_table import (
    FUNCTION_ATTRIBUTES,
    NO_INLINE,
    NO_OUTLINE,
    OPTIONS,
    PROTECTING_ATTRIBUTES,
)
from es.compilers.clang.options import (
    TABLE,
    compile_flags,
    front_end_attributes,
    front_end_flags,
    linker_flags,
)
from es.compilers.facts import (
    BUILT_WITH_LTO,
    OUT_OF_SCOPE,
    ModuleFacts,
    Untested,
    reason_to_leave_alone,
)
from es.linkers.linker import is_elf_target, linker_of_kind, lld_for, passed_to_llvm
from es.policy.names import ANY_LIBCXX_TAG, LITERAL_LABEL, Decisions, FunctionKey, stable_name
from es.policy.options import (
    CONSENT,
    BuildStep,
    Hazard,
    LinkerKind,
    in_compile,
    in_link,
    target_family,
)
from es.policy.policy import COMPILER, EVICTION, Network, Policy, growth_flags

# It may list a hinted register twice, and so have more than 32 candidates: llvm-project#193011.
OVERRUNS_EVICTION = "built for AArch64, where LLVM's eviction channel overruns its memory"

_Attributes = Mapping[FunctionKey, frozenset[str]]


@dataclass(frozen=True)
class Application:
    """What one compile must do to follow a policy. `policy` is the part that applies to it."""

    policy: Policy
    facts: ModuleFacts
    left_alone: str | None = None  # Why the compiler decides what to inline here.
    provisional: bool = False  # It may change once the module's contents are known.
    untested: frozenset[str] = frozenset()  # The traits for which it lost some of the policy.

    @property
    def adds_lto(self) -> bool:
        """Whether the policy makes this an LTO compile, which the user's flags do not."""
        is_decided = self.facts.lto or "-fno-lto" in self.facts.driver_flags
        return not is_decided and "lto" in self.policy.options_for(self.facts.source)

    @property
    def lto_to_come(self) -> str | None:
        return "full" if self.adds_lto else self.facts.lto_to_come

    @cached_property
    def options(self) -> dict[str, str]:
        """The options that act in this compile, less those that the user's flags decide."""
        options, lto = self.policy.options_for(self.facts.source), self.lto_to_come
        decided = TABLE.contradicted(self.facts.user_flags) if options else set()
        decided |= {"lto"} if self.facts.lto else set()
        return {
            name: value
            for name, value in options.items()
            if name not in decided
            and in_compile(OPTIONS[name], lto)
            and _suits(OPTIONS[name].targets, self.facts.target)
        }

    @property
    def option_flags(self) -> list[str]:
        """LLVM's options, as both the driver and `-cc1` take them."""
        major = self.facts.compiler.major if isinstance(self.facts.compiler, Installation) else 0
        return compile_flags(self.options, self.lto_to_come, major) if self.options else []

    @property
    def front_end_options(self) -> dict[str, str]:
        """Those that a source takes as flags, and its bitcode as attributes on every function."""
        return {n: v for n, v in self.options.items() if OPTIONS[n].step is BuildStep.FRONT_END}

    @property
    def driver_settings(self) -> list[list[str]]:
        """The words of each option that a compile from source needs beyond `prepare`."""
        front_end = [front_end_flags({n: v}) for n, v in self.front_end_options.items()]
        return [["-flto"], *front_end] if self.adds_lto else front_end

    @property
    def cc1_flags(self) -> tuple[str, ...]:
        """The module's own flags, changed as the driver would change them for -flto."""
        if not self.adds_lto:
            return self.facts.flags
        kept = (flag for flag in self.facts.flags if flag != "-emit-obj")
        return (*kept, "-emit-llvm-bc", "-flto=full", "-flto-unit")

    @property
    def network(self) -> Network | None:
        """Without the plugin, this answers the compiler's questions over the channel."""
        return self.policy.network

    @property
    def needs_plugin(self) -> bool:
        """Whether only the plugin does all that the policy says. It then takes the decisions."""
        return _needs_plugin(self.policy, self.facts.lto or self.lto_to_come)

    def attribute_rows(
        self, guessed_tags: Sequence[str] = (), with_plugin: bool = False
    ) -> list[tuple[str, str]]:
        """The rows of the side file: each function, and an attribute to give it.

        libc++'s names carry a version tag, which must be guessed until the module has been read.
        """
        spelling = attributes.MARKING_ATTRIBUTE if self.network else attributes.THRESHOLD_ATTRIBUTE
        callees = {} if with_plugin else self.policy.decisions.for_source(self.facts.source).callees
        decided = {
            symbol: spelling[inline]
            for key, inline in callees.items()
            for symbol in self._symbols(key.name, guessed_tags)
        }
        return [*decided.items(), *self._attributes(guessed_tags, removed=False)]

    def removal_flags(self, guessed_tags: Sequence[str] = ()) -> list[str]:
        """A side file can only add attributes, so those to take away go in flags."""
        return attributes.removal_flags(self._attributes(guessed_tags, removed=True))

    def prepare(
        self,
        side_file: Path,
        guessed_tags: Sequence[str] = (),
        with_plugin: bool = False,
        from_bitcode: bool = False,
    ) -> list[str]:
        """Writes the side file, if one is needed, and returns the compile's `-mllvm` flags."""
        flags = [*self.option_flags, *self.removal_flags(guessed_tags)]
        flags += growth_flags(self.network.growth_limit) if self.network else []
        decides = self.policy.decisions and not with_plugin
        rows = self._front_end_rows() if from_bitcode else []
        if rows or decides or self.policy.attributes:
            rows += self.attribute_rows(guessed_tags, with_plugin)  # A later row wins.
            side_file.write_bytes(attributes.attribute_file(rows))
            flags += ["-mllvm", f"-forceattrs-csv-path={side_file}"]
        return [*flags, "-mllvm", attributes.FULL_COST] if decides else flags

    def _front_end_rows(self) -> list[tuple[str, str]]:
        options, contents = self.front_end_options, self.facts.contents
        if not (options and isinstance(contents, BitcodeContents)):
            return []
        return [
            (name, text)
            for name, held in contents.valued_attributes.items()
            for text in front_end_attributes(options, self.facts.flags, held)
        ]

    def _attributes(self, guessed_tags: Sequence[str], removed: bool) -> Iterator[tuple[str, str]]:
        for function, names in sorted(self.policy.attributes_for(self.facts.source).items()):
            for name in sorted(names):
                text = _spelling(name, self.facts)
                if text and FUNCTION_ATTRIBUTES[name].removed == removed:
                    yield from ((symbol, text) for symbol in self._symbols(function, guessed_tags))

    def _symbols(self, name: str, guessed_tags: Sequence[str]) -> list[str]:
        """The names that the function may have in the IR."""
        contents = self.facts.contents
        if ANY_LIBCXX_TAG in name:
            tags = [contents.libcxx_tag] if contents else guessed_tags
            return [name.replace(ANY_LIBCXX_TAG, tag) for tag in tags if tag]
        if is_elf_target(self.facts.target or sys.platform):
            return [name]
        label = LITERAL_LABEL + name
        return [name, label] if not contents or label in contents.functions else [name]


@dataclass(frozen=True)
class LinkApplication:
    """What a link must do to follow a policy. Each setting is a few words for the linker itself."""

    settings: tuple[tuple[str, ...], ...] = ()
    needs_plugin: bool = False  # Where it cannot be loaded, the flags still hold.
    # The policy adds LTO, and this linker reads bitcode only through LLVMgold.
    needs_gold_plugin: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        """The words to put after the link's own."""
        return tuple(word for setting in self.settings for word in setting)

    def flags_with(self, toolchain: Installation) -> tuple[str, ...]:
        """The same, after those that load this toolchain's LLVMgold if the link needs it."""
        return (*(gold_plugin_flags(toolchain) if self.needs_gold_plugin else ()), *self.flags)


def overruns_eviction(target: str) -> bool:
    return target.startswith(("aarch64", "arm64"))


def reason_not_to_allocate(
    policy: Policy, problem: str, facts: ModuleFacts, all_levels: bool = False
) -> str | None:
    """Why the policy must not answer these questions of the register allocator in this module."""
    if problem == EVICTION and overruns_eviction(facts.target):
        return OVERRUNS_EVICTION
    if Application(policy, facts).lto_to_come:
        return BUILT_WITH_LTO  # The linker allocates the registers, and has no channel.
    return reason_to_leave_alone(replace(policy, network=None), facts, all_levels)


def apply(
    policy: Policy, facts: ModuleFacts, all_levels: bool = False, unchecked: bool = False
) -> Application:
    """The module's share of the policy. Equal shares give equal objects.

    A module whose inlining is left alone still takes its attributes, since they are what keeps an
    LTO link's options out of a function. One with a named section takes the options that can be
    confined. With `unchecked`, nothing will check the linked program, so fragile code is spared,
    unless a search has checked this file.
    """
    unchecked = unchecked and not policy.was_searched_with(facts.source)
    reason = reason_to_leave_alone(policy, facts, all_levels)
    if reason == OUT_OF_SCOPE or facts.level == "O0":
        return Application(COMPILER, facts, reason)
    wanted = policy.options_for(facts.source) if policy.applies_at(facts.level, all_levels) else {}
    given = _uncontradicted(policy.attributes, facts) if policy.attributes_for(facts.source) else {}
    lost: frozenset[str] = frozenset()
    if policy.has_options:
        wanted, given, lost = _tested_part(policy, wanted, given, facts)
    inlines = not reason and bool(policy.network or policy.decisions)
    if unchecked and (inlines or wanted or given) and isinstance(facts.contents, ReadableContents):
        fragile = facts.contents.fragility
        # Under LTO, any other module may call the function.
        has_lto = facts.lto or "lto" in wanted
        buffers = fragile.with_buffers if has_lto else fragile.with_buffers & fragile.called
        if fragile.reason or (buffers and not _spelling(NO_INLINE, facts)):
            return Application(COMPILER, facts, fragile.reason or "holds buffers on the stack")
        given = _with_attribute(given, buffers, NO_INLINE)
    outlines = any(OPTIONS[name].is_outliner for name in wanted)
    if wanted and facts.contents and (placed := facts.contents.in_named_sections):
        wanted = {name: value for name, value in wanted.items() if _can_be_confined(name)}
        given = _with_attribute(given, placed, NO_OUTLINE) if outlines else given
    options = Application(Policy(options=wanted), facts).options
    share = replace(
        policy, options=options, file_options={}, attributes=given, scope=None, order=()
    )
    if reason:
        share = replace(share, network=None, decisions=Decisions())
    if policy.allocators:
        allocators = {
            problem: allocator
            for problem, allocator in policy.allocators_for(facts.source).items()
            if not reason_not_to_allocate(policy, problem, facts, all_levels)
        }
        share = replace(share, allocators=allocators)
    provisional = not facts.contents and (outlines or not share.is_compiler)
    return Application(COMPILER if share.is_compiler else share, facts, reason, provisional, lost)


def apply_to_link(
    policy: Policy,
    target: str,
    lto: str | None,
    linker: LinkerKind | None = None,
    command: Sequence[str] = (),
    output: str | None = None,
    inputs: Iterable[ModuleFacts] = (),
    unchecked: bool = False,
) -> LinkApplication:
    """How the policy applies to a link. With `lto`, "full" or "thin", the linker inlines again.

    `command` holds the linker's own arguments, which no option overrides. A link whose `output` is
    given and is not the policy's artifact gets only what it needs to read the artifact's objects.
    `inputs` are the modules whose code the link generates. They are read only if that matters.
    """
    program = linker_of_kind(linker) if linker else lld_for(target)
    adds_lto = "lto" in policy.options
    needs_gold = adds_lto and program.lacks_lto(command)
    if policy.scope and output is not None and not policy.scope.holds_output(output):
        return LinkApplication(needs_gold_plugin=needs_gold)
    lto = lto or ("full" if adds_lto else None)
    decided = TABLE.contradicted(command, is_linker=True) if policy.options else ()
    options = {name: value for name, value in policy.options.items() if name not in decided}
    inlines = bool(lto) and not policy.is_library_only
    in_lto = {n for n in options if in_link(OPTIONS[n], lto) and not in_link(OPTIONS[n], None)}
    inputs = list(inputs) if in_lto or (inlines and unchecked) else []
    if unchecked and any(_must_be_spared(policy, facts) for facts in inputs):
        # The link cannot tell files apart. Objects that rely on a second option still get it.
        required = dict(pair for name in options for pair in OPTIONS[name].requires)
        options = {name: options[name] for name in options.keys() - in_lto} | required
        inlines = False
    elif in_lto:
        left_out = _untested_in_link(policy, command, inputs)
        options = {name: options[name] for name in options.keys() - (in_lto & left_out)}
    words = linker_flags(options, lto, program.kind)
    needs_plugin = inlines and _needs_plugin(policy, lto)
    if inlines and policy.decisions and not needs_plugin:
        # The attributes themselves travel in the bitcode.
        words += program.llvm_flags([attributes.FULL_COST])
    words += program.cache_key_flags(words, command)
    return LinkApplication(_settings(words), needs_plugin, needs_gold)


def is_required(policy: Policy, setting: Sequence[str]) -> bool:
    """Whether the objects are sound only with this setting, which one of their options needs."""
    chosen = {*policy.options, *(name for own in policy.file_options.values() for name in own)}
    needed = (
        OPTIONS[name].words(value) for each in chosen for name, value in OPTIONS[each].requires
    )
    return setting[-1].endswith(tuple(word for words in needed for word in words))


def _tested_part(
    policy: Policy, wanted: dict[str, str], given: _Attributes, facts: ModuleFacts
) -> tuple[dict[str, str], _Attributes, frozenset[str]]:
    """The options and attributes that have been run on such code, and why any others are lost."""
    from es.compilers.clang.tested import STRUCTURAL, outlining_options, untested

    named = {*wanted, *policy.options}  # Those of the link count even where the file unsets them.
    tunes_functions = any(names - {*PROTECTING_ATTRIBUTES} for names in given.values())
    found = Untested() if named.isdisjoint(STRUCTURAL) and not tunes_functions else untested(facts)
    kept = {name: value for name, value in wanted.items() if name not in found.options}
    allowed = given
    if found.spared or not found.takes_attributes:
        spared = {stable_name(name) for name in found.spared}
        allowed = {
            key: names if found.takes_attributes and key.name not in spared else protecting
            for key, names in given.items()
            if (protecting := names & {*PROTECTING_ATTRIBUTES})
            or (found.takes_attributes and key.name not in spared)
        }
    is_less = kept != wanted or allowed != given
    if (named - found.options) & outlining_options(facts.target):
        allowed = _with_attribute(allowed, found.spared, NO_OUTLINE)
    return kept, allowed, found.causes if is_less else frozenset()


def _untested_in_link(
    policy: Policy, command: Sequence[str], inputs: Sequence[ModuleFacts]
) -> set[str]:
    """A link cannot tell files apart, so it does without what any one of them must."""
    from es.compilers.clang.tested import MACHINE_OUTLINERS, STRUCTURAL, untested
    from es.compilers.clang.traits import llvm_option_traits

    if STRUCTURAL.isdisjoint(policy.options):
        return set()
    left_out = set(STRUCTURAL if llvm_option_traits(passed_to_llvm(command)) else ())
    for facts in inputs:
        found = untested(facts)
        left_out |= found.options
        # A module with no level has been compiled already, and shows the attributes that it took.
        gets_attributes = facts.level not in ("", "O0") and (
            not policy.scope or policy.scope.source_key(facts.source)
        )
        contents = facts.contents
        marked = contents.traits.never_outlined if isinstance(contents, ReadableContents) else ()
        if found.spared.difference(marked) and not gets_attributes:
            left_out |= MACHINE_OUTLINERS
    return left_out


def _must_be_spared(policy: Policy, facts: ModuleFacts) -> bool:
    """Whether an input of a link is fragile, and no search has checked it under this policy."""
    contents = facts.contents
    if not (isinstance(contents, ReadableContents) and contents.fragility.reason):
        return False
    if not policy.searched_sources:
        return True
    # A module with no level has been compiled already, and goes by the path of its object.
    return not policy.was_searched_with(facts.source if facts.level else contents.source_name)


def _spelling(attribute: str, facts: ModuleFacts) -> str | None:
    """An attribute that protects code is spelt as a probe has seen the compiler obey it."""
    if attribute in PROTECTING_ATTRIBUTES and isinstance(facts.compiler, Installation):
        from es.compilers.clang.option_probe import attribute_spelling

        return attribute_spelling(facts.compiler, attribute)
    return FUNCTION_ATTRIBUTES[attribute].text


def _settings(words: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    remaining = iter(words)
    return tuple((w, next(remaining)) if w in ("-mllvm", "-z") else (w,) for w in remaining)


def _needs_plugin(policy: Policy, lto: str | None) -> bool:
    """Attributes cannot name a caller, a channel names no callee, and a linker has no channel."""
    return bool(policy.decisions.pairs or policy.reads_link or (policy.network and lto))


def _suits(families: Sequence[str], target: str) -> bool:
    """A cross-build may compile one of the artifact's sources for the host too."""
    return not (families and target) or target_family(target) in families


def _uncontradicted(given: _Attributes, facts: ModuleFacts) -> _Attributes:
    offered = TABLE.offered_attributes(facts.target, facts.user_flags, allow=CONSENT)
    allowed = frozenset([*offered, *PROTECTING_ATTRIBUTES])
    if all(names <= allowed for names in given.values()):
        return given  # Workers are sent the same mapping only once.
    return {key: names & allowed for key, names in given.items() if names & allowed}


def _can_be_confined(name: str) -> bool:
    """Whether an option keeps code in its section. Any in the middle end can change inlining."""
    moves = OPTIONS[name].hazards & (Hazard.MOVES_CODE | Hazard.MOVES_DATA)
    return OPTIONS[name].step is BuildStep.BACK_END and (not moves or OPTIONS[name].is_outliner)


def _with_attribute(given: _Attributes, functions: frozenset[str], name: str) -> _Attributes:
    if not functions:
        return given
    keys = map(FunctionKey, sorted(functions))
    return {**given, **{key: given.get(key, frozenset()) | {name} for key in keys}}
