"""Reading clang's optimization record, for the names of callers and callees."""

import json
import re
from collections.abc import Iterator

from es.compilers.clang.answers import feature_rows
from es.jobs import CallSite, Observations, Output, Result

_REMARK = re.compile(
    r"^Name: +(\w+)\n(?:DebugLoc: .*\n(?: .*\n)*)?Function: +(.+)\n(?:.*\n)+?  - Callee: +(.+)\n",
    re.MULTILINE,
)
_INSTRUCTION_COUNT = re.compile(
    r"^Name: +InstructionCount\n(?:DebugLoc: .*\n(?: .*\n)*)?Function: +(.+)\n(?:.*\n)+?"
    r"  - NumInstructions: +'(\d+)'",
    re.MULTILINE,
)
_STACK_SIZE = re.compile(
    r"^Name: +StackSize\n(?:DebugLoc: .*\n(?: .*\n)*)?Function: +(.+)\n(?:.*\n)+?"
    r"  - NumStackBytes: +'(\d+)",
    re.MULTILINE,
)
_FUNCTION_BYTES, _INSTRUCTION_BYTES = 8, 4
_COST = re.compile(r"- (?:Cost|cost_estimate): +'(-?\d+)'")
_INLINED = {"Inlined", "AlwaysInline", "InliningSuccess", "InliningSuccessWithCalleeDeleted"}
_ABSENT = "NoDefinition"
_FORCED = {"AlwaysInline", "NeverInline", "NotInlined", _ABSENT}
_MATCHED_FEATURES = ("node_count", "edge_count", "cost_estimate", "callee_users")


def record_flags(file_name: str, over_channel: bool, count_instructions: bool = False) -> list[str]:
    """The `-cc1` flags that write the inliner's remarks to a file."""
    passes = "^inline-ml$" if over_channel else "^inline$"
    if count_instructions:
        passes += "|^asm-printer$"
    return ["-opt-record-file", file_name, "-opt-record-passes", passes]


def estimated_function_sizes(record: str) -> dict[str, int]:
    """Sizes estimated from instruction counts, for object formats that do not give them."""
    return {
        _unquoted(name): _FUNCTION_BYTES + _INSTRUCTION_BYTES * int(count)
        for name, count in _INSTRUCTION_COUNT.findall(record)
    }


def link_passes(outputs: Output) -> str:
    """A pattern for the passes of an LTO link whose remarks tell these outputs."""
    passes = {Output.STACK_FRAMES: "^prolog-?epilog$", Output.CALL_SITES: "^inline$"}
    if Output.CALL_SITES in outputs:
        outputs |= Output.STACK_FRAMES  # They show which module of ThinLTO emits a function.
    return "|".join(pattern for output, pattern in passes.items() if output in outputs)


def link_result(record: str) -> Result:
    """The frames and call sites of one part of an LTO link. Namesakes count as the largest.

    The sites include calls of a function that this part lacks, since those keep it in the link.
    """
    frames = dict(sorted((_unquoted(name), int(n)) for name, n in _STACK_SIZE.findall(record)))
    sites = tuple(site for site, _ in _remarks(record, with_absent=True))
    return Result(stack_frames=frames, call_sites=sites)


def compiler_call_sites(record: str) -> tuple[CallSite, ...]:
    """The call sites that the compiler's own inliner decided."""
    return tuple(site for site, _ in _remarks(record))


def channel_call_sites(record: str, observations: Observations) -> tuple[CallSite, ...]:
    """The call sites of a compile over the channel. Those marked match the questions in order."""
    remarks = list(_remarks(record))
    rows = feature_rows(observations)
    if len(remarks) == len(rows):
        return tuple(site._replace(optional=True) for site, _ in remarks)
    # A mandatory inlining leaves a remark too, with the stale features of the last question.
    names = observations.feature_names
    columns = [(f"- {name}: ", names.index(name)) for name in _MATCHED_FEATURES if name in names]
    sites, asked = [], 0
    for site, text in remarks:
        squeezed = re.sub(" +", " ", text)
        is_question = asked < len(rows) and all(
            f"{label}'{rows[asked, column]}'" in squeezed for label, column in columns
        )
        sites.append(site._replace(optional=is_question))
        asked += is_question
    return tuple(sites)


def _remarks(record: str, with_absent: bool = False) -> Iterator[tuple[CallSite, str]]:
    for text in record.split("\n--- !"):
        found = _REMARK.search(text)
        if found and (with_absent or found[1] != _ABSENT):
            kind, caller, callee = found.groups()
            cost = _COST.search(text, found.end())
            site = CallSite(
                _unquoted(caller),
                _unquoted(callee),
                inlined=kind in _INLINED,
                optional=kind not in _FORCED,
                cost=int(cost[1]) if cost else None,
            )
            yield site, text


def _unquoted(scalar: str) -> str:
    if scalar.startswith("'"):
        return scalar[1:-1].replace("''", "'")
    if scalar.startswith('"'):
        return str(json.loads(scalar.replace("\\x", "\\u00"))).lstrip("\x01")
    return scalar
