"""The policy file. docs/formats.md describes it.

It can name only what its compiler's table has, so one from a stranger runs no code.
"""

import hashlib
import json
import math
from array import array
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from es.errors import InputError
from es.files import read_json, write_atomically
from es.policy.names import Decisions, FunctionKey, checked_name, checked_path
from es.policy.options import OptionTable, option_table
from es.policy.order import order_from_lines
from es.policy.policy import (
    CLANG,
    EVICTION,
    LINK_FEATURES,
    PRIORITY,
    PROBLEMS,
    Allocator,
    CalleeFacts,
    Feature,
    LinkFeatures,
    Network,
    Policy,
    Prior,
    RecurrentCell,
    TrainedOn,
)
from es.policy.scope import Scope

FORMAT_VERSION = 1
MAX_BOUNDARY = 1 << 40
# Each need that a policy can state, and the key that holds what it speaks of.
_KEY_OF_NEED = {
    **dict.fromkeys(("callee_names", "caller_names"), "decisions"),
    **{key: key for key in ("memory", "link_facts", "options", "file_options", "attributes")},
    **{key: key for key in ("scope", "allocators", "order")},
}
_ONE_ROW_A_LINE = ("features", "link_facts", "decisions", "attributes", "allocators", "order")
_FIX = "Give a policy.json written by es_trainer or es_tune."


def read_policy(path: Path) -> Policy:
    return policy_from_json(read_json(path, _FIX), str(path))


def write_policy(policy: Policy, path: Path) -> None:
    write_atomically(path, policy_text(policy))


def policy_text(policy: Policy) -> str:
    """JSON with one feature, decision or option a line, so that it diffs well."""

    def entry(key: str, value: Any) -> str:
        if key in ("options", "file_options"):
            rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value[name])}" for name in value)
            return f' "{key}": {{\n{rows}\n }}'
        if key == "scope":
            return f' "{key}": ' + json.dumps(value, indent=1).replace("\n", "\n ")
        if key in _ONE_ROW_A_LINE and value:
            rows = ",\n".join(f"  {json.dumps(row)}" for row in value)
            return f' "{key}": [\n{rows}\n ]'
        return f' "{key}": {json.dumps(value)}'

    entries = ",\n".join(entry(key, value) for key, value in policy_to_json(policy).items())
    return f"{{\n{entries}\n}}\n"


# The short digests of `pretrained` in the first two releases, which hold the same network.
PRETRAINED_DIGESTS = ("386901212554", "2f021be7e14c")


def short_digest(policy: Policy) -> str:
    return hashlib.sha256(policy_text(policy).encode()).hexdigest()[:12]


def policy_to_json(policy: Policy) -> dict[str, Any]:
    allocators = [
        {"problem": problem, **allocator_to_json(policy.allocators[problem])}
        for problem in sorted(policy.allocators)
    ]
    return {
        "format_version": FORMAT_VERSION,
        "problem": policy.problem,
        "trained_on": _trained_on_to_json(policy),
        "needs": policy.needs,
        **_network_to_json(policy.network or Network((), (), array("f"))),
        "decisions": _decisions_to_json(policy.decisions),
        **_options_to_json(policy),
        **({"allocators": allocators} if allocators else {}),
        **({"order": list(map(str, policy.order))} if policy.order else {}),
    }


def for_whole_programs(name: str) -> InputError:
    cause = f"{name} is a policy for whole programs, which one compile cannot follow."
    return InputError(cause, "Give it to es_shrink --policy, and use the result.")


def policy_from_json(document: Any, origin: str) -> Policy:
    if isinstance(document, dict) and document.get("problem") == "program":
        raise for_whole_programs(origin)
    if not isinstance(document, dict) or not {"format_version", "weights"} <= document.keys():
        raise InputError(f"{origin} is not a policy: it lacks format_version or weights. {_FIX}")
    if type(document["format_version"]) not in (int, float):
        raise InputError(f"{origin} is damaged: its format_version is not a number. {_FIX}")
    if document["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{origin} has format version {document['format_version']!r}, and this es-inliner "
            f"reads version {FORMAT_VERSION}. Upgrade es-inliner."
        )
    try:
        _require(document["problem"] in PROBLEMS, f"its problem is {document['problem']!r}")
        unknown = set(document.get("needs", [])) - _KEY_OF_NEED.keys()
        _require(not unknown, f"it needs {sorted(unknown)}, which this es-inliner cannot supply")
        for key in map(_KEY_OF_NEED.get, document.get("needs", [])):
            _require(key in document, f'it needs "{key}", but has no key that is spelt so')
        decisions = _decisions(document.get("decisions", []))
        policy = Policy(_network(document), decisions, _trained_on(document.get("trained_on")))
        rows = document.get("allocators", [])
        allocators = {row["problem"]: allocator_from_json(row) for row in rows}
        _require(allocators.keys() <= {EVICTION, PRIORITY}, "an allocator's problem is unknown")
        policy = replace(policy, problem=document["problem"], allocators=allocators)
        policy = replace(policy, order=order_from_lines(document.get("order", [])))
        return _with_options(policy, document)
    except KeyError as error:
        raise InputError(f"{origin} is damaged: {error} is missing. {_FIX}") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{origin} cannot be used: {error}. {_FIX}") from None


def _printed(values: Iterable[float]) -> list[float]:
    """Nine digits are enough to bring back any float32."""
    return [float(f"{value:.9g}") for value in array("f", values)]


def _trained_on_to_json(policy: Policy) -> dict[str, Any] | None:
    if not (trained_on := policy.trained_on):
        return None
    row = dict(vars(trained_on))
    del row["searched_sources"]
    if policy.network and policy.searched_sources:
        row["searched_sources"] = sorted(policy.searched_sources)
    if not trained_on.library_only:
        del row["library_only"]  # Runs know their starting policy by its text, so that must hold.
    if trained_on.lto is None:
        del row["lto"]
    return row


def _network_to_json(network: Network) -> dict[str, Any]:
    return {
        "features": [_feature_to_json(feature) for feature in network.features],
        "prior": network.prior and asdict(network.prior),
        "layers": list(network.layers),
        **({"memory": asdict(network.memory)} if network.memory else {}),
        "weights": _printed(network.weights),
        **({"growth_limit": network.growth_limit} if network.growth_limit else {}),
        **({"link_facts": _link_facts_to_json(network.link_facts)} if network.reads_link else {}),
    }


def _link_facts_to_json(facts: CalleeFacts | None) -> list[list[Any]] | None:
    return None if facts is None else [[*callee, *facts[callee]] for callee in sorted(facts)]


def allocator_to_json(allocator: Allocator) -> dict[str, Any]:
    """Functions name their weights by a place in `variants`, since many share them."""
    row = _network_to_json(allocator.network)
    if allocator.choices is None:
        return row
    places: dict[bytes, int] = {}
    choices = {
        source: {name: places.setdefault(own[name].tobytes(), len(places)) for name in sorted(own)}
        for source, own in sorted(allocator.choices.items())
    }
    return {**row, "variants": [_printed(array("f", each)) for each in places], "choices": choices}


def _feature_to_json(feature: Feature) -> dict[str, Any]:
    row = {
        "name": feature.name,
        "type": "int64",
        "shape": [1],
        "boundaries": list(feature.boundaries),
        "tables": [_printed(table) for table in feature.tables],
    }
    return {**row, "linear": _printed(feature.linear)} if feature.linear else row


def _decisions_to_json(decisions: Decisions) -> list[dict[str, Any]]:
    def named(role: str, key: FunctionKey) -> dict[str, str]:
        return {role: key.name, f"{role}_source": key.source} if key.source else {role: key.name}

    every_caller = FunctionKey("")
    rows = [(callee, every_caller, inline) for callee, inline in decisions.callees.items()]
    rows += [(callee, caller, inline) for (caller, callee), inline in decisions.pairs.items()]
    return [
        {
            **named("callee", callee),
            **(named("caller", caller) if caller.name else {}),
            "inline": inline,
        }
        for callee, caller, inline in sorted(rows)
    ]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _text(value: Any) -> str:
    _require(isinstance(value, str) and value.isprintable(), f"{value!r} is not a line of text")
    return str(value)


def _integer(value: Any) -> int:
    whole = type(value) in (int, float) and abs(value) < MAX_BOUNDARY and value == int(value)
    _require(whole, f"{value!r} is not a whole number below 2**40")
    return int(value)


def _floats(values: Any, what: str) -> "array[float]":
    numeric = isinstance(values, list) and set(map(type, values)) <= {int, float}
    _require(numeric, f"{what} is not a list of numbers")
    floats = array("f", values)
    _require(all(map(math.isfinite, floats)), f"{what} holds a number that is not finite")
    return floats


def _trained_on(row: Any) -> TrainedOn | None:
    if not row:
        return None
    corpora = tuple(map(checked_path, row.get("corpora", [])))
    clang, target, level = (_text(row[key]) for key in ("clang", "target", "level"))
    cxx_only, library_only = (row.get(key) is True for key in ("cxx_only", "library_only"))
    _require(row.get("lto") in (None, "none", "thin", "full"), "its lto is not none, thin or full")
    sources = frozenset(map(checked_path, row.get("searched_sources", [])))
    return TrainedOn(clang, target, level, corpora, cxx_only, library_only, row.get("lto"), sources)


def _feature(row: Any) -> Feature:
    name = _text(row["name"])
    _require(name, "a feature has no name")
    _require((row["type"], row["shape"]) == ("int64", [1]), f"{name} is not a single int64")
    boundaries = tuple(map(_integer, row["boundaries"]))
    _require(all(a < b for a, b in pairwise(boundaries)), f"the boundaries of {name} do not rise")
    tables = tuple(tuple(_floats(table, f"a table of {name}")) for table in row["tables"])
    _require(
        all(len(table) == len(boundaries) + 1 for table in tables),
        f"a table of {name} does not have one entry per bucket",
    )
    if not row.get("linear"):
        return Feature(name, boundaries, tables)
    mean, scale = _floats(row["linear"], f"the linear term of {name}")
    return Feature(name, boundaries, tables, (mean, scale))


def _network(document: Any) -> Network | None:
    layers = tuple(map(_integer, document["layers"]))
    weights = _floats(document["weights"], "weights")
    if not layers and not weights:
        return None
    _require(layers and min(layers) > 0 and layers[-1] <= 2, "its layers must end in 1 or 2")
    prior = None
    if row := document.get("prior"):
        (margin,) = _floats([row["margin"]], "the prior")
        prior = Prior(_text(row["feature"]), _integer(row["below"]), margin)
    limit = _integer(document["growth_limit"]) if "growth_limit" in document else None
    _require(limit is None or limit >= 1, "its growth_limit is below 1")
    memory = None
    if row := document.get("memory"):
        memory = RecurrentCell(_integer(row["units"]), _integer(row["depth"]))
        _require(memory.units > 0, "its memory has no units")
        _require(0 <= memory.depth < len(layers), "the depth of its memory is not that of a layer")
    features = tuple(map(_feature, document["features"]))
    facts = _link_facts(document.get("link_facts"))
    network = Network(features, layers, weights, prior, limit, memory, facts)
    _require(
        len(weights) == network.weight_count,
        f"it has {len(weights)} weights where its layers need {network.weight_count}",
    )
    return network


def _link_facts(rows: Any) -> CalleeFacts | None:
    if rows is None:
        return None
    facts = {}
    for name, source, *values in rows:
        is_whole = len(values) == len(LINK_FEATURES)
        _require(is_whole, f"a row of link_facts does not have {len(LINK_FEATURES)} numbers")
        callee = FunctionKey(checked_name(name), checked_path(source))
        facts[callee] = LinkFeatures(*map(_integer, values))
    return facts


def allocator_from_json(row: Any) -> Allocator:
    network = _network(row)
    fit = network and network.layers[-1] == 1 and not (network.prior or network.memory)
    _require(fit, "an allocator's network must have one output, and no prior or memory")
    assert network
    if "choices" not in row:
        return Allocator(network)
    variants = dict(enumerate(_floats(each, "a variant") for each in row["variants"]))
    fit = all(len(each) == network.weight_count for each in variants.values())
    _require(fit, "a variant of an allocator has the wrong number of weights")
    choices = {
        checked_path(source): {checked_name(name): variants[place] for name, place in own.items()}
        for source, own in row["choices"].items()
    }
    return Allocator(network, choices)


def _decisions(rows: Any) -> Decisions:
    def key(row: Any, role: str) -> FunctionKey:
        return FunctionKey(checked_name(row[role]), checked_path(row.get(f"{role}_source", "")))

    callees: dict[FunctionKey, bool] = {}
    pairs: dict[tuple[FunctionKey, FunctionKey], bool] = {}
    for row in rows:
        callee, inline = key(row, "callee"), row["inline"]
        _require(isinstance(inline, bool), f'"inline" for {callee.name} is not true or false')
        if "caller" in row:
            kept = pairs.setdefault((key(row, "caller"), callee), inline)
        else:
            kept = callees.setdefault(callee, inline)
        _require(kept == inline, f"two decisions for {callee.name} contradict each other")
    return Decisions(callees, pairs)


def _options_to_json(policy: Policy) -> dict[str, Any]:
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


def _with_options(policy: Policy, document: Any) -> Policy:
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
    _require(isinstance(values, list), f"{values!r:.80} is not a list of names")
    return frozenset(map(_name, values))


def _name(value: Any) -> str:
    _require(value, f"{value!r} is not a name")
    return checked_path(value)
