import random
from pathlib import Path

import pytest

from es.distributed.remote.scheduler import MAX_LOSSES, ConnectedWorker, Scheduler
from es.errors import EsError
from es.jobs import Blob, Job, Result

RESULT = Result(cpu_seconds=0.1)


class Outbox:
    def __init__(self):
        self.sent, self.cancelled = [], []

    def send(self, job_id, job):
        self.sent.append(job.module.digest)

    def cancel(self, job_id):
        self.cancelled.append(job_id)


class Rig:
    def __init__(self):
        self.now = 1.0
        self.scheduler = Scheduler(lambda: self.now)

    def join(self, slots=1, held=""):
        member = ConnectedWorker("w", slots, Outbox(), set(held))
        self.scheduler.join(member)
        return member

    def submit(self, modules):
        return [self.scheduler.submit(Job(Blob(name, 1, Path(name)), ())) for name in modules]

    def finish(self, member, result=RESULT):
        self.scheduler.finish(member, next(iter(member.tickets)), result)

    def wait(self, seconds):
        self.now += seconds
        self.scheduler.tick()


@pytest.fixture
def rig():
    return Rig()


def test_a_job_goes_where_its_module_is_unless_that_leaves_a_slot_idle(rig):
    first, second = rig.join(held="a"), rig.join(held="b")
    rig.submit("bb")
    assert (first.outbox.sent, second.outbox.sent) == (["b"], ["b"])
    rig = Rig()
    first, second = rig.join(held="a"), rig.join(held="b")
    rig.submit("baba")
    assert (first.outbox.sent, second.outbox.sent) == (["a", "a"], ["b", "b"])


def test_a_free_worker_picks_its_own_modules_but_the_first_in_line_does_not_starve(rig):
    member = rig.join(held="a")
    rig.submit("aabaaaa")
    for _ in range(2):
        rig.finish(member)
    assert member.outbox.sent == ["a", "a", "a", "b"]


def test_a_straggler_is_copied_and_counts_once(rig):
    slow, quick = rig.join(held="a"), rig.join()
    [future] = rig.submit("a")
    rig.wait(0.1)
    assert not quick.tickets
    rig.wait(5)
    rig.finish(quick)
    assert slow.outbox.cancelled == list(slow.tickets)
    rig.finish(slow, Result(cpu_seconds=7))
    assert future.result(0) is RESULT


def test_lost_jobs_go_elsewhere_in_their_order(rig):
    lost = rig.join()
    rig.submit("abc")
    rig.scheduler.lose(lost, "gone")
    assert rig.scheduler.stuck
    assert rig.join(slots=4).outbox.sent == ["a", "b", "c"]


def test_a_job_that_loses_worker_after_worker_stops_the_run(rig):
    [future] = rig.submit("a")
    for _ in range(MAX_LOSSES):
        assert not future.done()
        rig.scheduler.lose(rig.join(), "it broke")
    with pytest.raises(EsError, match="lost while running a; the last was w: it broke"):
        future.result(0)


def test_a_busy_worker_rests_and_a_draining_one_gets_nothing(rig):
    member = rig.join()
    rig.submit("a")
    for sent in (1, 2):
        rig.scheduler.take_back(member, next(iter(member.tickets)), busy=True)
        assert len(member.outbox.sent) == sent
        if sent == 2:
            rig.scheduler.retire(member)
        rig.wait(1)
    assert len(member.outbox.sent) == 2


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_every_job_ends_with_its_own_result(rig, seed, monkeypatch):
    monkeypatch.setattr("es.distributed.remote.scheduler.MAX_LOSSES", 10**6)
    rng = random.Random(seed)
    members, futures = [rig.join(rng.randint(1, 4)) for _ in range(3)], []
    for step in range(2000):
        member, roll = rng.choice(members), rng.random()
        if roll < 0.1 and step < 500:
            name = rng.choice("abcdef")
            futures += [(name, future) for future in rig.submit(name * rng.randint(1, 4))]
        elif roll < 0.13:
            rig.scheduler.lose(member, "gone")
            members[members.index(member)] = rig.join(rng.randint(1, 4))
        elif roll < 0.3:
            rig.wait(rng.random())
        elif roll < 0.32 and futures:
            rng.choice(futures)[1].cancel()
        elif member.tickets:
            job_id, ticket = rng.choice(list(member.tickets.items()))
            if roll < 0.4 or job_id in member.outbox.cancelled:
                rig.scheduler.take_back(member, job_id, busy=roll < 0.4)
            else:
                rig.scheduler.finish(member, job_id, Result(object=ticket.job.module.digest))
        assert all(len(member.tickets) <= member.slots + 2 for member in members)
    assert all(future.cancelled() or future.result(0).object == name for name, future in futures)
