"""Finding out which user of this machine is at the other end of a loopback connection."""

import contextlib
import ipaddress
import struct
from pathlib import Path
from urllib.parse import unquote

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"
_READINGS = 3

_Endpoint = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]


def can_tell_users() -> bool:
    return _TABLES[0].exists()


def user_of(peer: str, own_port: int) -> int | None:
    """The owner of the socket that gRPC calls `peer`, or None if there is no such socket."""
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    theirs = _plain(host.strip("[]")), int(port)
    # The tables may skip a row while other sockets come and go.
    readings = (_owners(theirs, own_port) for _ in range(_READINGS))
    owners: set[int] = next(filter(None, readings), set())
    return owners.pop() if len(owners) == 1 else None


def _owners(theirs: _Endpoint, own_port: int) -> set[int]:
    owners = set()
    for table in _TABLES:
        with contextlib.suppress(OSError):
            for row in table.read_text().splitlines()[1:]:
                _, local, remote, state, _, _, _, user, *_ = row.split()
                # A socket that has been closed is listed as root's, in another state.
                is_open_to_us = state == _ESTABLISHED and remote.endswith(f":{own_port:04X}")
                if is_open_to_us and _endpoint(local) == theirs:
                    owners.add(int(user))
    return owners


def _endpoint(text: str) -> _Endpoint:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    host, port = text.split(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    return _plain(struct.pack(f"={len(words)}I", *words)), int(port, 16)


def _plain(host: str | bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address
