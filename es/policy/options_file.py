"""The keys of a policy file that hold the compiler, its options and attributes, and the scope.

A file can name only what the table has, so one from a stranger runs no code and writes no file.
"""

from dataclasses import asdict, replace
from typing import Any

from es.policy.names import FunctionKey, checked_name, checked_path
from es.policy.options import OptionTable, option_table
from es.policy.policy import CLANG, Policy
from es.policy.scope import Scope


def options_to_json(policy: Policy) -> dict[str, Any]:
    """Runs know their starting policy by its text, so a key is left out when it is empty."""
    by_file = sorted(policy.file_options.items())
    keys = {
        "compiler": policy.compiler != CLANG and policy.compiler,
        "options": dict(sorted(policy.options.items())),
        "file_options": {source: dict(sorted(changes.items())) for source, changes in by_file},
        "attributes": [
            {
                "function": name,
                **({"source": source} if source else {}),
                "attributes": sorted(given),
            }
            for (name, source), given in sorted(policy.attributes.items())
        ],
        "scope": policy.scope and _scope_to_json(policy.scope),
    }
    return {key: value for key, value in keys.items() if value}


def with_options_from_json(policy: Policy, document: Any) -> Policy:
    """Raises ValueError, KeyError, TypeError or AttributeError if the keys are damaged."""
    by_file = document.get("file_options", {})
    if not isinstance(by_file, dict) or not all(isinstance(row, dict) for row in by_file.values()):
        raise ValueError("file_options must map each source to its options")
    compiler = document.get("compiler", CLANG)
    table = option_table(compiler)
    return replace(
        policy,
        compiler=compiler,
        options=table.validated(document.get("options", {})),
        file_options={
            _name(source): _changes(changes, table) for source, changes in by_file.items()
        },
        attributes=_attributes(document.get("attributes", []), table),
        scope=_scope(document["scope"]) if "scope" in document else None,
    )


def _scope_to_json(scope: Scope) -> dict[str, Any]:
    lists = {key: sorted(value) for key, value in asdict(scope).items() if key != "artifact"}
    return {"artifact": scope.artifact, **{key: value for key, value in lists.items() if value}}


def _scope(row: Any) -> Scope:
    keys = ("sources", "other_sources", "other_outputs")
    sources, other_sources, other_outputs = (_names(row.get(key, [])) for key in keys)
    return Scope(sources, _name(row["artifact"]), other_sources, other_outputs)


def _changes(row: dict[str, Any], table: OptionTable) -> dict[str, str | None]:
    table.validated(
        {name: value for name, value in row.items() if value is not None or name not in table.rows}
    )
    return row


def _attributes(rows: Any, table: OptionTable) -> dict[FunctionKey, frozenset[str]]:
    found: dict[FunctionKey, frozenset[str]] = {}
    for row in rows:
        key = FunctionKey(checked_name(row["function"]), checked_path(row.get("source", "")))
        found[key] = found.get(key, frozenset()) | _names(row["attributes"])
        if unknown := found[key] - table.attributes.keys():
            raise ValueError(f"{min(unknown)!r:.80} is not an attribute that this version knows")
    return found


def _names(values: Any) -> frozenset[str]:
    if not isinstance(values, list):
        raise ValueError(f"{values!r:.80} is not a list of names")
    return frozenset(map(_name, values))


def _name(value: Any) -> str:
    if not value:
        raise ValueError(f"{value!r} is not a name")
    return checked_path(value)
