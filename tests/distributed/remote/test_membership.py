"""Workers that join and leave a running pool, and tokens that change under it."""

import socket

import pytest

from es.distributed.remote.pool import Patience, RemotePool
from es.distributed.remote.roster import Roster
from es.distributed.remote.status import worker_status
from es.distributed.transport import Address, Keys
from es.errors import EsError, InputError
from es.files import write_atomically
from tests.support import wait_until

QUICK = Patience(roster=0.05)
OLD, NEW = "0123456789abcdef", "fedcba9876543210"


def roster(*texts):
    return Roster.parse(texts, "--workers")


@pytest.fixture
def localhost(monkeypatch):
    """The addresses that `localhost` has for this test. With none, the lookup fails."""
    hosts, real = [], socket.getaddrinfo

    def look_up(host, port, **options):
        if host != "localhost":
            return real(host, port, **options)
        if not hosts:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure")
        return [found for each in list(hosts) for found in real(each, port, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return hosts


def test_a_file_takes_comments_and_names_and_counts_a_worker_once(tmp_path):
    text = "# rack 1\r\n127.0.0.2:1  # spare\r\n\r\ndns:localhost:2\r\n"
    (tmp_path / "list").write_text(text, "utf-8-sig")
    assert roster(f"@{tmp_path}/list", "127.0.0.2:1").members() == {
        Address("127.0.0.2", 1): "127.0.0.2",
        Address("127.0.0.1", 2): "localhost",
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [(None, "Cannot read"), ("\nlocalhost", "Line 2 of .* takes HOST:PORT"), ("@list", "Line 1")],
)
def test_a_file_must_be_right_at_the_start(tmp_path, text, said):
    if text:
        (tmp_path / "list").write_text(text)
    with pytest.raises(InputError, match=said):
        roster(f"@{tmp_path}/list")


def test_a_worker_joins_and_another_leaves_after_its_job(serve, holding, job, hold, tmp_path):
    first, second = serve(toolchain=holding), serve(toolchain=holding, slots=2)
    path, notices = tmp_path / "list", []
    write_atomically(path, f"{first.address}\n")
    with RemotePool(holding, roster(f"@{path}"), None, QUICK, notices.append) as pool:
        pool._scheduler._copy_stragglers = lambda now: None
        held = pool.submit(hold.job(job))
        hold.await_sleepers()
        write_atomically(path, "half a line")
        wait_until(lambda: notices)
        write_atomically(path, f"{second.address}\n")
        wait_until(lambda: pool.slots == 3)
        assert all(result.sizes for result in pool.run([job] * 3))
        assert first.description().load.running == 1
        hold.release()
        assert held.result(120).sizes
        wait_until(lambda: pool.slots == 2 and not first.description().clients)
    assert [each.description().load.finished for each in (first, second)] == [1, 3]
    assert notices[0].startswith(f"Line 1 of {path}")
    assert notices[1:] == [
        f"The worker {first.address} has left the list.",
        f"The worker {second.address} has joined.",
    ]


def test_a_name_brings_a_worker_at_each_address_and_outlasts_a_failed_lookup(
    serve, toolchain, job, localhost
):
    port, notices = serve(listen="127.0.0.2:0").address.port, []
    serve(listen=f"127.0.0.3:{port}", slots=2)
    named = roster(f"dns:localhost:{port}")
    with pytest.raises(EsError, match=r"No worker answered .*Cannot look up localhost"):
        RemotePool(toolchain, named, patience=Patience(first_worker=0.1))
    localhost[:] = ["127.0.0.2", "::1"]
    with RemotePool(toolchain, named, None, QUICK, notices.append) as pool:
        assert (pool.slots, notices) == (1, [])
        localhost.append("127.0.0.3")
        wait_until(lambda: pool.slots == 3)
        localhost.clear()
        wait_until(lambda: len(notices) == 2)
        assert "The workers stay as they were" in notices[1]
        assert pool.slots == 3
        localhost[:] = ["127.0.0.3"]
        wait_until(lambda: pool.slots == 2)
        assert pool.run([job])[0].sizes


def test_a_later_worker_gets_no_token_without_tls(serve, toolchain, tmp_path, monkeypatch):
    write_atomically(tmp_path / "token", OLD)
    keys, path, notices = Keys(token_file=tmp_path / "token"), tmp_path / "list", []
    near, far = serve(keys=keys).address, serve(keys=keys, listen="127.0.0.2:0").address
    monkeypatch.setattr(Address, "is_loopback", property(lambda address: address == near))
    write_atomically(path, f"{near}\n")
    with RemotePool(toolchain, roster(f"@{path}"), keys, QUICK, notices.append) as pool:
        write_atomically(path, f"{near}\n{far}\n")
        assert "Add --tls_ca" in wait_until(lambda: notices)[0]
        assert list(pool.deliveries()) == [near]


def test_a_token_is_replaced_under_a_running_job(serve, holding, job, hold, tmp_path):
    own, given, notices = tmp_path / "worker", tmp_path / "client", []
    for path in (own, given):
        write_atomically(path, OLD)
    address, keys = (
        serve(toolchain=holding, keys=Keys(token_file=own)).address,
        Keys(token_file=given),
    )

    def admits(token):
        write_atomically(tmp_path / "probe", token)
        return "error" not in worker_status([address], Keys(token_file=tmp_path / "probe"))[0]

    with RemotePool(holding, [address], keys, notice=notices.append) as pool:
        held = pool.submit(hold.job(job))
        hold.await_sleepers()
        assert not admits(NEW)
        write_atomically(own, f"{NEW}\n{OLD}\n")
        assert admits(NEW)
        own.write_text("")
        assert admits(OLD)
        assert "error" in worker_status([address], Keys())[0]
        assert not notices
        write_atomically(own, NEW)
        assert not admits(OLD)
        assert "the token was withdrawn" in wait_until(lambda: notices)[0]
        hold.await_gone()
        write_atomically(given, NEW)
        hold.release_until(held.done)
        assert held.result().sizes


def test_a_worker_of_the_builds_other_compiler_is_left_out_in_silence(serve, toolchain, holding):
    own, other, notices = serve().address, serve(toolchain=holding, slots=2).address, []
    options = {"notice": notices.append, "other_compilers": [holding.identity]}
    with RemotePool(toolchain, [other, own], **options) as pool:
        assert (pool.slots, notices) == (1, [])
    with pytest.raises(InputError, match="none of --workers has that"):
        RemotePool(toolchain, [other], **options)
