"""A worker with no token serves only the user who started it."""

import os
import socket
from urllib.parse import quote

import pytest

from es.distributed.daemon.peers import can_tell_users, user_of
from es.distributed.remote.status import worker_status
from es.distributed.transport import Keys

pytestmark = pytest.mark.skipif(not can_tell_users(), reason="there is no /proc/net/tcp")


@pytest.mark.parametrize(
    ("listening", "called"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")],
)
def test_only_an_open_socket_has_a_user(listening, called):
    if ":" in called and not os.path.exists("/proc/net/if_inet6"):
        pytest.skip("there is no IPv6")
    family = socket.AF_INET6 if ":" in listening else socket.AF_INET
    with socket.create_server((listening, 0), family=family) as server:
        port = server.getsockname()[1]
        with socket.create_connection((called, port)) as client:
            host = f"ipv6:{quote('[')}::1{quote(']')}" if ":" in listening else "ipv4:127.0.0.1"
            peer = f"{host}:{client.getsockname()[1]}"
            assert user_of(peer, port) == os.geteuid()
            assert user_of(peer, port + 1) is None
        assert user_of(peer, port) is None


def test_another_user_needs_a_token_or_an_insecure_worker(serve, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("0123456789abcdef")
    keys = Keys(token_file=tmp_path / "token")
    addresses = [serve(**each).address for each in ({}, {"keys": keys}, {"is_insecure": True})]
    assert not any("error" in each for each in worker_status(addresses, keys))
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    plain, *others = worker_status(addresses, keys)
    assert "only the user who started it" in plain["error"]
    assert not any("error" in each for each in others)
