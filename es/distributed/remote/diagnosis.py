"""Saying why a call to a worker failed. For any fault of TLS, gRPC says only "unavailable"."""

import contextlib
import socket
import ssl
from typing import Any, NamedTuple

import grpc

from es.distributed.transport import Address, Keys

_SECONDS = 3
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_REFUSALS = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNAUTHENTICATED,
)


class ConnectionFault(NamedTuple):
    """The reason why a worker cannot be used now."""

    reason: str
    lasting: bool = False  # Someone must change a setting; waiting will not help.


def diagnose(
    error: Any, address: Address, host: str, keys: Keys, was_connected: bool = False
) -> ConnectionFault:
    code, details = error.code(), (error.details() or "").rstrip(".")
    if code in _REFUSALS:
        return ConnectionFault(details, lasting=True)
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return ConnectionFault("it is not an es_worker of this protocol version", lasting=True)
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return ConnectionFault("it does not answer")
    if code is not grpc.StatusCode.UNAVAILABLE or details.startswith("it "):
        return ConnectionFault(details)
    if was_connected:
        return ConnectionFault("the connection broke")
    try:
        with socket.create_connection(address, _SECONDS) as connection:
            reason = _tls_problem(connection, host, keys)
    except (OSError, UnicodeError) as failure:
        return ConnectionFault((getattr(failure, "strerror", None) or str(failure)).lower())
    return ConnectionFault(reason or "the connection failed", lasting=bool(reason))


def _tls_problem(connection: socket.socket, host: str, keys: Keys) -> str | None:
    """Tries the handshake again with Python's TLS, which says what went wrong."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    if keys.roots is None:
        # Only to learn whether it speaks TLS; nothing is sent.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with contextlib.suppress(OSError), context.wrap_socket(connection):
            return "it speaks TLS. Give the certificate that vouches for it with --tls_ca"
        return None
    context.load_verify_locations(cadata=keys.roots.decode())
    if keys.certificate:
        context.load_cert_chain(keys.certificate, keys.key)
    try:
        secured = context.wrap_socket(connection, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        said = error.verify_message.rstrip(".")
        return f"its certificate is not trusted ({said}). Check --tls_ca and the host's name"
    except ssl.SSLError as error:
        plain = error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
        return "it does not speak TLS. Give it --tls_cert, or drop --tls_ca here" if plain else None
    # Under TLS 1.3 a server judges the client's certificate after the handshake.
    with secured, contextlib.suppress(ssl.SSLError, ConnectionError):
        secured.sendall(_HTTP2_GREETING)
        if secured.recv(1):
            return None
    if keys.certificate:
        return f"it does not accept the certificate {keys.certificate}. Check its --tls_ca"
    return "it wants a client certificate. Give one with --tls_cert and --tls_key"
