"""What a refresh changed in a result, in a few lines."""

from collections.abc import Mapping

from es.binaries.symbols import demangled, short_name
from es.policy.policy import Policy
from es.report.blocks import counted

_LINES_SHOWN = 8


def changes_between(before: Policy, after: Policy) -> list[str]:
    old, new = _entries(before), _entries(after)
    lines = [f"- {old[key]}" for key in old if key not in new]
    lines += [f"+ {new[key]}" for key in new if key not in old]
    if not lines:
        return ["The earlier result holds as it is."]
    kept, more = len(old.keys() & new.keys()), len(lines) - _LINES_SHOWN
    return [
        f"Of the earlier result's {counted(len(old), 'setting')}, this one keeps {kept:,}. "
        "It drops those marked -, and adds those marked +:",
        *(f"  {line}" for line in lines[:_LINES_SHOWN]),
        *([f"  and {counted(more, 'more change')}"] if more > 0 else []),
    ]


def _entries(policy: Policy) -> Mapping[object, str]:
    """Each setting of the policy, with the words for it."""
    entries: dict[object, str] = {}
    for source, options in {"": policy.options, **policy.file_options}.items():
        for name, value in options.items():
            setting = f"no {name}" if value is None else f"{name}={value}"
            entries[source, name, value] = f"{setting} in {source}" if source else setting
    for (caller, callee), inline in policy.decisions.choices().items():
        verb = "inline" if inline else "call"
        where = f" in {_plain(caller.name)}" if caller.name else ""
        entries[caller, callee, inline] = f"{verb} {_plain(callee.name)}{where}"
    for function, names in policy.attributes.items():
        entries |= {
            (function, name): f"{name} on {_plain(function.name)}" for name in sorted(names)
        }
    if policy.order:
        entries[policy.order] = f"an order of {counted(len(policy.order), 'section')}"
    return entries


def _plain(symbol: str) -> str:
    return short_name(demangled(symbol))
