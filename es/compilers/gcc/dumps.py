"""Reading what gcc reports of a compile: its symbols, what it inlined, and its calls and frames."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from es.jobs import CallSite
from es.policy.names import stable_name

_NODE = re.compile(r"^(\S+)/(\d+) \(.*\n((?: .*\n)+)", re.MULTILINE)
_NAMED = re.compile(r"(\S+)/\d+((?: \([^()]*(?:\([^()]*\))?[^()]*\))*)")
_CLONE = re.compile(
    r"^Callgraph clone;([^;]+);\d+;.*?;\d+;\d+;([^;]+);\d+;.*;inlining to$", re.MULTILINE
)
# A local function's title starts with its file.
_TITLE = r'"(?:[^"\n]*:)?([^":\n]+)"'
_FRAME = re.compile(rf"^node: {{ title: {_TITLE} label: .*\\n(\d+) bytes", re.MULTILINE)
_EDGE = re.compile(rf"^edge: {{ sourcename: {_TITLE} targetname: {_TITLE}", re.MULTILINE)


class GraphNode(NamedTuple):
    """A function or a variable, as -fdump-ipa-cgraph lists it."""

    name: str
    kind: frozenset[str]  # Such as "function", "definition" and "alias".
    visibility: frozenset[str]  # Such as "public", "weak" and "section:.ram".
    references: list[str]  # All that it names other than in a call.
    calls: list[tuple[str, bool]]  # Each callee, and whether it was inlined.
    calls_through_pointer: bool
    number: str
    inlined_into: str  # For a copy that was inlined, the number of the function that holds it.


def symbols(dump: str) -> Iterator[GraphNode]:
    """Those of the dump's first table."""
    text = dump.partition("Symbol table:\n")[2].partition("Symbol table:\n")[0]
    for name, number, lines in _NODE.findall(text):
        fields = dict(line.strip().partition(":")[::2] for line in lines.splitlines())
        calls, references = (_NAMED.findall(fields.get(key, "")) for key in ("Calls", "References"))
        yield GraphNode(
            symbol_name(name),
            frozenset(fields.get("Type", "").split()),
            frozenset(fields.get("Visibility", "").split()),
            [symbol_name(each) for each, _ in references],
            [(symbol_name(each), "(inlined)" in notes) for each, notes in calls],
            bool(re.search("(?i)indirect.*call", lines)),
            number,
            "".join(re.findall(r"is inline copy in .*/(\d+)$", lines, re.MULTILINE)),
        )


def symbol_name(dumped: str) -> str:
    """gcc puts a star before a name that it does not change for the assembler."""
    return dumped.removeprefix("*")


def compile_call_sites(clones: str, call_graph: str) -> tuple[CallSite, ...]:
    """From the files of -fdump-ipa-clones and -fcallgraph-info."""
    inlined = [(caller, callee, True) for callee, caller in _CLONE.findall(clones)]
    left = [(caller, callee, False) for caller, callee in _EDGE.findall(call_graph)]
    return _sites([*inlined, *left])


def link_call_sites(dump: str) -> tuple[CallSite, ...]:
    """From the file of -fdump-ipa-inline. A call counts for the function that holds it."""
    listed = {each.number: each for each in symbols(dump)}
    callers = ((listed.get(each.inlined_into, each).name, each) for each in listed.values())
    return _sites([(caller, *call) for caller, each in callers for call in each.calls])


def frames(call_graph: str) -> dict[str, int]:
    """A function that gcc has split or cloned counts with its largest frame."""
    found = sorted((int(size), symbol_name(name)) for name, size in _FRAME.findall(call_graph))
    return {stable_name(name): size for size, name in found}


def _sites(calls: list[tuple[str, str, bool]]) -> tuple[CallSite, ...]:
    """A clone counts as its original, so a call of a function's own part is no call."""
    found = []
    for caller, callee, inlined in calls:
        outer, inner = (stable_name(symbol_name(name)) for name in (caller, callee))
        if inner != "__indirect_call" and (outer != inner or caller == callee):
            found.append(CallSite(outer, inner, inlined, optional=True))
    return tuple(found)
