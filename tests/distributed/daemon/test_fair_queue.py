from es.distributed.daemon.fair_queue import FairQueue


def filled():
    queue = FairQueue()
    for client in "aaaaaabb":
        queue.put(client, client)
    return queue


def test_on_one_slot_clients_take_turns():
    queue, served = filled(), ""
    while queue.queued:
        served += queue.take()
        queue.done(served[-1])
    assert served == "ababaaaa"


def test_a_client_with_long_jobs_keeps_only_its_share_of_slots():
    queue = filled()
    assert [queue.take(), queue.take()] == ["a", "b"]
    queue.done("b")
    assert queue.take() == "b"


def test_closing_hands_back_what_has_not_started():
    queue = filled()
    queue.take()
    assert sorted(queue.close()) == list("aaaaabb")
    assert (queue.take(), queue.put("a", "a"), queue.running) == (None, False, 1)
