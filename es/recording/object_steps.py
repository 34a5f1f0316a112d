"""The steps that a build takes between a compile and a link, such as objcopy or `ld -r`.

The compiler takes its object for final. A step that is not listed here may rebind or patch
anything in it, so the sources behind such a step are left alone.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from es.project.link import ObjectEdit
from es.recording.recording import IN_PLACE, RecordedStep, Recording
from es.tool_names import OBJECT_EDITORS, tool_name

# A flag that takes a value has it after `=` or in the next word.
_KEEPS_BINDINGS = re.compile(
    r"-[gSdpDUvX]+|--(?:strip-(?:debug|dwo)|(?:de)?compress-debug-sections(?:=.*)?|preserve-dates"
    r"|(?:en|dis)able-deterministic-archives|verbose|discard-locals|keep-file-symbols"
    r"|localize-hidden)"
)
_HIDES_LOCALS = re.compile(r"-x|--discard-all|--strip-unneeded")
# The image shows where a renamed section ends up, so the checks of placement cover these.
_KEEPS_BINDINGS_WITH_VALUE = re.compile(
    r"-[oGK]|--(?:keep-(?:global-)?symbols?|keep-section|add-gnu-debuglink|add-section"
    r"|rename-section|prefix-(?:alloc-)?sections|set-section-(?:flags|alignment))"
)
_REMOVES_SECTION = re.compile(r"-R|--remove-section")
_SECTION_WITHOUT_CODE = re.compile(
    r"\.(?:comment|note.*|(?:rela?\.)?debug.*|llvm_addrsig|llvm(?:bc|cmd)|\w+\.attributes"
    r"|eh_frame|ARM\.ex(?:idx|tab).*|stack_sizes)"
)
_NAMES_SYMBOL = re.compile(
    r"-[WL]|--(?:(?:weaken|localize|globalize)-symbol|redefine-sym)(?P<in_file>s)?"
)
_PARTIAL_LINK = re.compile(
    r"-(?:[rdiSXgt]|Ur|d[cp]|E[LB]|O\d|[LlmuTeoz].*|[()]|B(?:static|dynamic)|static|no-?pie"
    r"|nostdlib|melf\w+|Map(?:=.*)?)|--?(?:relocatable|(?:no-)?whole-archive|(?:start|end)-group"
    r"|(?:no-)?(?:as-needed|gc-sections|relax|fatal-warnings|undefined|warn-[\w-]+)|eh-frame-hdr"
    r"|(?:push|pop)-state|force-group-allocation|strip-debug|discard-locals|target2=.*"
    r"|allow-multiple-definition|plugin(?:-opt=.*)?|cref|print-[\w-]+|compress-debug-sections=.*"
    r"|(?:build-id|hash-style|sysroot|script|output|undefined|entry|library(?:-path)?|unique"
    r"|dynamic-linker|Map|dependency-file|wrap|defsym|threads|color-diagnostics)(?:=.*)?)"
)


class _UnknownStepError(Exception):
    """The message is the word that is not understood, or nothing for the whole program."""


@dataclass
class ObjectSteps:
    """What is done to objects on their way into some links. Objects go by digest."""

    edits: list[ObjectEdit] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)  # Why each must stay as it is.

    def add(self, recording: Recording, link: RecordedStep, needs_locals: bool) -> None:
        """`needs_locals` says that the link may place functions, which only their names show."""
        behind = map(recording.producers.get, recording.behind(link.inputs.values()))
        steps = {id(step): step for step in behind if step and not step.is_final_link}
        for step in steps.values():
            objects = frozenset(recording.behind(step.inputs.values()))
            try:
                edit = _edit_of(recording, step, objects, needs_locals)
            except _UnknownStepError as error:
                tool = f"{os.path.basename(step.command.words[0])} {error}".strip()
                reason = f"the build passes its object through {tool}, whose effect is not known"
                self.unknown |= dict.fromkeys(objects, reason)
            else:
                self.edits += [edit] * (edit not in self.edits)

    def by_module(self, digests: Mapping[str, str]) -> list[ObjectEdit]:
        """The edits of the modules that have these objects."""
        edits = (
            edit._replace(modules=frozenset(n for n in digests if digests[n] in edit.modules))
            for edit in self.edits
        )
        return [edit for edit in edits if edit.modules]


def _edit_of(
    recording: Recording, step: RecordedStep, objects: frozenset[str], needs_locals: bool
) -> ObjectEdit:
    program, *words = step.command.words
    if step.linked:
        for word in words:
            is_harmless = _HIDES_LOCALS.fullmatch(word) and not needs_locals
            if word.startswith("-") and not (is_harmless or _PARTIAL_LINK.fullmatch(word)):
                raise _UnknownStepError(word)
        return ObjectEdit(objects, link_words=tuple(words))
    if tool_name(program) not in OBJECT_EDITORS:
        raise _UnknownStepError
    symbols = _rebound_symbols(recording, step, needs_locals)
    return ObjectEdit(objects, symbols=tuple(symbols))


def _rebound_symbols(recording: Recording, step: RecordedStep, needs_locals: bool) -> Iterator[str]:
    """Patterns for the symbols that a run of objcopy or strip weakens, renames or hides."""
    words = iter(step.command.words[1:])
    has_wildcards = not {"-w", "--wildcard"}.isdisjoint(step.command.words)
    for word in words:
        flag, _, value = word.partition("=") if word[:2] == "--" else (word[:2], "", word[2:])
        if word == "--weaken":
            yield "*"
        elif found := _NAMES_SYMBOL.fullmatch(flag):
            value = value or next(words, "")
            text = _text_of(recording, step, value) if found["in_file"] else value
            for name in re.findall(r"[^\s=]+", re.sub("#.*", "", text)):
                yield name.replace("[^", "[!") if has_wildcards else glob.escape(name)
        elif _KEEPS_BINDINGS_WITH_VALUE.fullmatch(flag):
            value = value or next(words, "")
        elif _REMOVES_SECTION.fullmatch(flag):
            if not _SECTION_WITHOUT_CODE.fullmatch(value := value or next(words, "")):
                raise _UnknownStepError(f"{flag} {value}")
        elif not (
            word in ("-w", "--wildcard")
            or word[:1] not in "-@"
            or _KEEPS_BINDINGS.fullmatch(word)
            or (_HIDES_LOCALS.fullmatch(word) and not needs_locals)
        ):
            raise _UnknownStepError(word)


def _text_of(recording: Recording, step: RecordedStep, name: str) -> str:
    digest = step.inputs.get(name, IN_PLACE)
    path = Path(step.command.path(name)) if digest == IN_PLACE else recording.file(digest)
    try:
        return path.read_text(errors="replace")
    except OSError:
        raise _UnknownStepError(name) from None
