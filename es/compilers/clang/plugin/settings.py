"""What the plugin is to do, as the bytes that settings.h reads. The two files change together."""

import os
import struct
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from es.policy.names import Decisions, FunctionKey
from es.policy.policy import LINK_FEATURES, CalleeFacts, Network, Policy, Prior, RecurrentCell

_VARIABLE = "ES_INLINER_PLUGIN_SETTINGS"
_NO_NETWORK = Network((), (), array("f"))
_NO_PRIOR = Prior("", 0, 0.0)


@dataclass(frozen=True)
class PluginSettings:
    """A policy, with how the plugin is to apply it and what it is to record."""

    policy: Policy
    guarded: bool = True  # Leave named sections, and code built for speed, to the compiler.
    all_levels: bool = False
    source: str = ""  # In place of the path that the compiler was given.
    trace: str = ""  # The file that trace.py reads.
    trace_sites: bool = False
    trace_rows: bool = False

    def encode(self) -> bytes:
        for_speed = any(
            self.policy.applies_at(level, self.all_levels) for level in ("O3", "O4", "Ofast")
        )
        return b"".join(
            [
                struct.pack("=qqq", self.guarded, for_speed, not self.policy.applies_to("any.c")),
                struct.pack("=q", self.policy.is_library_only),
                _text(self.source),
                _text(self.trace),
                struct.pack("=qq", self.trace_sites, self.trace_rows),
                _network(self.policy.network or _NO_NETWORK),
                _decisions(self.policy.decisions),
            ]
        )

    def handed_to(self, command: Sequence[str], file: Path) -> list[str]:
        """Writes `file`, and wraps a command that loads the plugin which holds no policy."""
        file.write_bytes(self.encode())
        return ["/bin/sh", "-c", f'export {_VARIABLE}="$0"; exec "$@"', str(file), *command]


def _counted(count: int, content: bytes) -> bytes:
    return struct.pack("=q", count) + content


def _text(text: str) -> bytes:
    encoded = os.fsencode(text)
    return _counted(len(encoded), encoded)


def _numbers(type_code: str, values: Iterable[float]) -> bytes:
    packed = array(type_code, values)
    return _counted(len(packed), packed.tobytes())


def _records(records: Sequence[bytes]) -> bytes:
    return _counted(len(records), b"".join(records))


def _network(network: Network) -> bytes:
    features = [
        _text(feature.name)
        + _numbers("q", feature.boundaries)
        + _numbers("f", chain.from_iterable(feature.tables))
        + _numbers("f", feature.linear or ())
        for feature in network.features
    ]
    prior, memory = network.prior or _NO_PRIOR, network.memory or RecurrentCell(units=0)
    return b"".join(
        [
            _records(features),
            _numbers("q", network.layers),
            _numbers("f", network.weights),
            _text(prior.feature),
            struct.pack("=qf", prior.below, prior.margin),
            struct.pack("=qqq", network.growth_limit or 0, memory.units, memory.depth),
            _link_facts(network.link_facts),
        ]
    )


def _link_facts(facts: CalleeFacts | None) -> bytes:
    """Every job writes the table of a whole project, so it goes by columns, which is quick."""
    names = _records([] if facts is None else list(map(_text, LINK_FEATURES)))
    keys = "\0".join(chain.from_iterable(facts or ()))
    return names + _text(keys) + _numbers("q", chain.from_iterable((facts or {}).values()))


def _decisions(decisions: Decisions) -> bytes:
    rows = [(FunctionKey(""), callee, inline) for callee, inline in decisions.callees.items()]
    rows += [(caller, callee, inline) for (caller, callee), inline in decisions.pairs.items()]
    rows.sort(key=lambda row: (len(row[0].source) + len(row[1].source), row))
    return _records(
        [
            b"".join(map(_text, (*caller, *callee))) + struct.pack("=q", inline)
            for caller, callee, inline in rows
        ]
    )
