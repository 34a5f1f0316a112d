"""What both ends of a gRPC connection must agree on: addresses, keys, limits and timing."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import grpc

from es.distributed.tokens import TokenFile, authorization
from es.errors import InputError
from es.files import read_text

MAX_ORDERS_BYTES = 64 << 20
MAX_REPORTS_BYTES = (2 << 30) - 1
HEARTBEAT_SECONDS = 2.0

_KEY_FILE_BYTES = 1 << 20
_SEE_DOCS = "docs/workers.md shows how to make one."

# A server hangs up on a client that pings more often than it allows, so both are set here.
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.max_receive_message_length", MAX_ORDERS_BYTES),
    ("grpc.so_reuseport", 0),
]
_CHANNEL_OPTIONS = [
    *_KEEPALIVE,
    ("grpc.max_receive_message_length", MAX_REPORTS_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A new channel then connects at once, rather than inheriting an old one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
]


class Address(NamedTuple):
    """The host and port of a worker."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})", text.strip())
        if found is None or int(found[3]) > 65535:
            raise InputError(
                f"{flag} takes HOST:PORT, as in build7:7070 or [::1]:7070, not {text!r}."
            )
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return False
        return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)


@dataclass(frozen=True)
class Keys:
    """The files of one end: its certificate and key, the authority it trusts, and a token."""

    certificate: Path | None = None
    key: Path | None = None
    authority: Path | None = None
    token_file: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise InputError("--tls_cert and --tls_key must be given together.")

    @cached_property
    def tokens(self) -> TokenFile | None:
        return TokenFile(self.token_file) if self.token_file else None

    @property
    def token(self) -> str | None:
        """The one that a client sends now."""
        return self.tokens.current()[0] if self.tokens else None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", authorization(token)),) if (token := self.token) else ()

    @cached_property
    def roots(self) -> bytes | None:
        if self.authority is None:
            return None
        text = read_text(self.authority, _SEE_DOCS, _KEY_FILE_BYTES)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=_pem(text))
        except (ssl.SSLError, ValueError):
            raise InputError(f"{self.authority} is not a PEM certificate. {_SEE_DOCS}") from None
        return _pem(text).encode()

    @cached_property
    def pair(self) -> tuple[bytes, bytes] | None:
        """The key and its certificate. gRPC would say only that it cannot listen or connect."""
        if self.key is None or self.certificate is None:
            return None
        key, chain = (
            _pem(read_text(path, _SEE_DOCS, _KEY_FILE_BYTES)).encode()
            for path in (self.key, self.certificate)
        )
        if b"PRIVATE KEY" not in key or b"ENCRYPTED" in key:
            raise InputError(f"{self.key} is not a PEM key without a password. {_SEE_DOCS}")
        if b"CERTIFICATE-----" not in chain:
            raise InputError(f"{self.certificate} is not a PEM certificate. {_SEE_DOCS}")
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(self.certificate, self.key)
        except ssl.SSLError as error:
            raise InputError(
                f"{self.key} is not the key of {self.certificate}, or one is damaged "
                f"({error.reason or 'not PEM'}). {_SEE_DOCS}"
            ) from None
        return key, chain

    def server_credentials(self) -> grpc.ServerCredentials | None:
        if self.pair is None:
            if self.authority:
                raise InputError("--tls_ca needs the worker's own --tls_cert and --tls_key.")
            return None
        return grpc.ssl_server_credentials([self.pair], self.roots, bool(self.roots))

    def check_own(self) -> None:
        """Raises InputError if a client's files are unusable, whichever worker it calls."""
        _ = self.tokens, self.roots
        if self.pair and not self.roots:
            raise InputError("--tls_cert needs --tls_ca, the certificate that vouches for workers.")

    def check_client(self, address: Address) -> None:
        self.check_own()
        if self.tokens and not self.roots and not address.is_loopback:
            raise InputError(f"The token would cross the network to {address} bare. Add --tls_ca.")

    def channel(self, address: Address, host: str | None = None) -> grpc.Channel:
        """The worker's certificate must name `host`, which by default is that of the address."""
        # The scheme keeps a host named `unix` from being taken for one.
        target = f"dns:///{address}"
        if self.roots is None:
            return grpc.insecure_channel(target, _CHANNEL_OPTIONS)
        credentials = grpc.ssl_channel_credentials(self.roots, *(self.pair or ()))
        named = [("grpc.ssl_target_name_override", host)] if host and host != address.host else []
        return grpc.secure_channel(target, credentials, [*_CHANNEL_OPTIONS, *named])


def _pem(text: str) -> str:
    """The blocks alone, without the notes that tools put around them."""
    blocks = re.findall(r"-----BEGIN [A-Z0-9 ]+-----[ -~\n]*?-----END [A-Z0-9 ]+-----", text)
    return "".join(f"{block}\n" for block in blocks)
