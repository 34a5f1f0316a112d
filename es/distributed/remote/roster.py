"""Which workers a client should use now, from addresses, files of addresses and DNS names."""

import socket
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from es.distributed.transport import Address
from es.errors import EsError
from es.files import read_text

_FILE_BYTES = 1 << 20
_FILE_FIX = "It should list workers, one HOST:PORT or dns:NAME:PORT a line."

# Each worker, with the host name that its certificate must have.
Members = dict[Address, str]


class DnsName(NamedTuple):
    """A name that stands for a worker at each of its addresses."""

    address: Address


Entry = Address | DnsName | Path


class Roster:
    """The workers that some entries name. An entry that cannot be read keeps its last workers."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = list(entries)
        # A file must be right at the start. A name may not exist until its first worker does.
        self._listed = {path: _read(path) for path in self._entries if isinstance(path, Path)}
        self._resolved: dict[DnsName, list[Address]] = {}
        self.problems: list[str] = []  # Those of the last call of `members`.

    @classmethod
    def parse(cls, texts: Iterable[str], flag: str) -> Self:
        """Each text is HOST:PORT, dns:NAME:PORT or @FILE."""
        words = (text.strip() for text in texts)
        return cls(
            Path(w[1:]).expanduser() if w.startswith("@") else _entry(w, flag) for w in words
        )

    @property
    def can_change(self) -> bool:
        return not all(isinstance(entry, Address) for entry in self._entries)

    def members(self) -> Members:
        """Reads the files and looks up the names, which may take as long as DNS does."""
        problems: list[str] = []
        members: Members = {}
        for entry in self._entries:
            for each in self._in_file(entry, problems) if isinstance(entry, Path) else [entry]:
                if isinstance(each, DnsName):
                    members |= dict.fromkeys(self._looked_up(each, problems), each.address.host)
                else:
                    members[each] = each.host
        self.problems = problems
        return members

    def _in_file(self, path: Path, problems: list[str]) -> list[Address | DnsName]:
        if path.is_file() or not path.exists():  # A pipe can be read only once.
            try:
                self._listed[path] = _read(path)
            except EsError as error:
                problems.append(error.cause)
        return self._listed[path]

    def _looked_up(self, name: DnsName, problems: list[str]) -> list[Address]:
        host, port = name.address
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            problems.append(f"Cannot look up {host}: {getattr(error, 'strerror', None) or error}.")
        else:
            # A worker with an address of each kind would otherwise count twice.
            chosen = [each for each in found if each[0] == socket.AF_INET] or found
            self._resolved[name] = sorted({Address(str(each[4][0]), port) for each in chosen})
        return self._resolved.get(name, [])


def _read(path: Path) -> list[Address | DnsName]:
    lines = (line.partition("#")[0] for line in read_text(path, _FILE_FIX, _FILE_BYTES).split("\n"))
    numbered = enumerate(map(str.strip, lines), 1)
    return [_entry(line, f"Line {number} of {path}") for number, line in numbered if line]


def _entry(text: str, origin: str) -> Address | DnsName:
    if text.startswith("dns:") and text.count(":") > 1:
        return DnsName(Address.parse(text.removeprefix("dns:"), f"{origin}, after dns:,"))
    return Address.parse(text, origin)
