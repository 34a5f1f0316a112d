"""Addresses, tokens and TLS, against real workers on loopback."""

import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from es.distributed.remote.pool import RemotePool
from es.distributed.remote.roster import Roster
from es.distributed.remote.status import worker_status
from es.distributed.transport import Address, Keys
from es.errors import InputError

TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Self-signed certificates, made as docs/workers.md says."""
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not on PATH")
    folder = tmp_path_factory.mktemp("keys")

    def make(name, hosts="IP:127.0.0.1"):
        keys = Keys(folder / f"{name}.crt", folder / f"{name}.key")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825"
        names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={hosts}"]
        files = ["-keyout", keys.key, "-out", keys.certificate]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
        return keys

    return SimpleNamespace(
        local=make("local", "DNS:localhost"),
        worker=make("worker"),
        client=make("client"),
        other=make("other", "DNS:other.example"),
    )


def token_file(path, content):
    path.write_bytes(content)
    return Keys(token_file=path)


@pytest.mark.parametrize("text", ["a-b.example:1", "127.0.0.1:0", "[::1]:65535"])
def test_addresses(text):
    assert str(Address.parse(f" {text} ", "--x")) == text


@pytest.mark.parametrize("text", ["", "host", ":1", "a:65536", "a:b", "::1:2", "unix:/x", "a/b:1"])
def test_bad_addresses(text):
    with pytest.raises(InputError, match="--x takes HOST:PORT"):
        Address.parse(text, "--x")


def test_a_token_guards_work_and_status(serve, toolchain, job, tmp_path):
    address = serve(keys=token_file(tmp_path / "own", TOKEN.encode())).address
    for keys in (Keys(), token_file(tmp_path / "wrong", TOKEN[::-1].encode())):
        with pytest.raises(InputError, match="token is missing or wrong"):
            RemotePool(toolchain, [address], keys)
        assert "token" in worker_status([address], keys)[0]["error"]
    as_notepad_saves_it = token_file(tmp_path / "saved", f"{TOKEN}\r\n".encode("utf-8-sig"))
    with RemotePool(toolchain, [address], as_notepad_saves_it) as pool:
        assert pool.run([job])[0].sizes


@pytest.mark.parametrize("content", [b"", b"short", b"two words that are long enough"])
def test_a_weak_token_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="openssl rand"):
        _ = token_file(tmp_path / "token", content).token


def test_a_token_never_leaves_the_machine_bare(tmp_path):
    keys = token_file(tmp_path / "token", TOKEN.encode())
    keys.check_client(Address("localhost", 1))
    with pytest.raises(InputError, match="Add --tls_ca"):
        keys.check_client(Address("192.0.2.1", 1))


@pytest.mark.slow
def test_mutual_tls_admits_its_client_and_tells_others_why_not(serve, toolchain, job, made):
    address = serve(keys=replace(made.worker, authority=made.client.certificate)).address
    trusting = Keys(authority=made.worker.certificate)
    for said, keys in {
        "it speaks TLS": Keys(),
        "wants a client certificate": trusting,
        "does not accept the certificate": replace(made.other, authority=trusting.authority),
        "its certificate is not trusted": replace(made.client, authority=made.other.certificate),
    }.items():
        with pytest.raises(InputError, match=said):
            RemotePool(toolchain, [address], keys)
    keys = replace(made.client, authority=trusting.authority)
    with RemotePool(toolchain, [address], keys) as pool:
        assert pool.run([job])[0].sizes


@pytest.mark.slow
def test_tls_with_a_token(serve, toolchain, job, made, tmp_path):
    token = token_file(tmp_path / "token", TOKEN.encode()).token_file
    address = serve(keys=replace(made.worker, token_file=token)).address
    saved = tmp_path / "ca.crt"
    saved.write_text(f"Née\n{made.worker.certificate.read_text()}", "utf-8-sig", newline="\r\n")
    with pytest.raises(InputError, match="token"):
        RemotePool(toolchain, [address], Keys(authority=saved))
    with RemotePool(toolchain, [address], Keys(authority=saved, token_file=token)) as pool:
        assert pool.run([job])[0].sizes


@pytest.mark.slow
def test_the_workers_of_a_dns_name_need_a_certificate_for_that_name(serve, toolchain, job, made):
    def status(own):
        named = Roster.parse([f"dns:localhost:{serve(keys=own).address.port}"], "")
        return named, worker_status(named, Keys(authority=own.certificate))[0]

    assert "mismatch" in status(made.worker)[1]["error"]
    named, found = status(made.local)
    assert found["address"].startswith("127.0.0.1:")
    with RemotePool(toolchain, named, Keys(authority=made.local.certificate)) as pool:
        assert pool.run([job])[0].sizes


@pytest.mark.slow
def test_a_worker_with_another_name_or_without_tls(serve, toolchain, made):
    keys = Keys(authority=made.other.certificate)
    with pytest.raises(InputError, match="mismatch"):
        RemotePool(toolchain, [serve(keys=made.other).address], keys)
    with pytest.raises(InputError, match="does not speak TLS"):
        RemotePool(toolchain, [serve().address], keys)


@pytest.mark.slow
def test_bad_key_files_are_named(made):
    worker = made.worker
    for said, keys in {
        "other.key is not the key of": replace(worker, key=made.other.key),
        "worker.crt is not a PEM key": replace(worker, key=worker.certificate),
        "worker.key is not a PEM certificate": replace(worker, authority=worker.key),
        "needs the worker's own": Keys(authority=worker.certificate),
    }.items():
        with pytest.raises(InputError, match=said):
            keys.server_credentials()
