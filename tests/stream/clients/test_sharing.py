"""Threads that share a client, and receivers that share a line."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

from beltwise import InputError, Receiver, Sender

FRAMES = np.random.default_rng(1).normal(size=(500, 2))


def feed(endpoint, blocks=1):
    with Sender(endpoint, timeout=30) as sender:
        for _ in range(blocks):
            sender.send(FRAMES)
            sender.flush()


def items(receiver, count):
    receiver.timeout = 10
    return [decision["item"] for decision in islice(receiver, count)]


def test_threads_may_share_a_sender(serve, ipc):
    served = serve()
    with Sender(ipc(), timeout=30) as sender, ThreadPoolExecutor() as pool:
        list(pool.map(lambda keys: [sender.send([0, 0], key=key) for key in keys], [range(5000), range(5000, 10_000)]))
    assert served.count("items") == 10_000
    with Receiver(ipc(), timeout=30) as receiver:
        assert sorted(each["key"] for each in islice(receiver, 10_000)) == list(range(10_000))


def test_threads_may_share_a_receiver_and_closing_ends_their_wait(serve, ipc, until):
    serve()
    taken = []

    def iterate():
        for decision in receiver:
            taken.append(decision["item"])

    def receive():
        while (batch := receiver.receive(limit=7)) is not None:
            taken.extend(batch.item.tolist())

    with ThreadPoolExecutor() as pool, Receiver(ipc()) as receiver:
        threads = [pool.submit(read) for read in (iterate, iterate, receive)]
        feed(ipc(), 20)
        until(lambda: len(taken) >= 10_000)
        assert receiver.receive(0.01) is None
    assert [thread.result() for thread in threads] == [None] * 3
    assert sorted(taken) == list(range(10_000))


def test_closing_a_sender_ends_another_threads_wait(ipc):
    sender = Sender(ipc())
    sender.send([0, 0])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sender.flush)
        sender.close(flush=False)
        with pytest.raises(InputError, match="closed"):
            waiting.result(30)
    with pytest.raises(InputError, match="closed"):
        sender.send([0, 0])


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("name", [[], ["--name", "screen"]], ids=["unnamed", "named"])
def test_watching_takes_nothing_from_a_restarting_actuator(serve, ipc, command, journal, name):
    serve(journal=journal)
    feed(ipc())
    with Receiver(ipc()) as actuator:
        items(actuator, 500)
    feed(ipc())
    watched = command("watch", ipc(), "--count", 500, *name).splitlines()
    assert json.loads(watched[-1])["item"] == 999
    with Receiver(ipc()) as actuator:
        assert (items(actuator, 500), actuator.lost) == (list(range(500, 1000)), 0)


@pytest.mark.parametrize("journal", [True, False])
def test_a_named_receiver_takes_nothing_from_one_without_a_name(serve, ipc, journal):
    serve(journal=journal)
    feed(ipc())
    with Receiver(ipc()) as actuator:
        items(actuator, 100)
    with Receiver(ipc(), name="logger") as logger:
        assert items(logger, 400) == list(range(100, 500))
    with Receiver(ipc()) as actuator:
        assert items(actuator, 400) == list(range(100, 500))


def test_two_programs_without_names_each_keep_their_place(serve, ipc, monkeypatch):
    def receiver_of(program):
        monkeypatch.setattr("sys.orig_argv", ["python", program])
        return Receiver(ipc())

    served = serve()
    feed(ipc())
    with receiver_of("ejector.py") as ejector, receiver_of("logger.py") as logger:
        items(logger, 500), items(ejector, 100)
    served.stop()
    serve()
    with receiver_of("ejector.py") as ejector:
        assert items(ejector, 400) == list(range(100, 500))


def test_one_program_takes_over_from_another_that_has_gone(serve, ipc, monkeypatch):
    serve()
    feed(ipc())
    for turn, program in enumerate("abab"):
        monkeypatch.setattr("sys.orig_argv", ["python", program])
        with Receiver(ipc()) as receiver:
            assert items(receiver, 1) == [turn]


def test_receivers_that_cannot_be_told_apart_are_logged(serve, ipc, caplog):
    serve()
    feed(ipc())
    with Receiver(ipc()) as one, Receiver(ipc()) as other:
        items(one, 1), items(other, 1)
    assert "cannot be told apart" in caplog.text


def test_watch_may_stand_in_for_the_actuator(serve, ipc, command):
    serve()
    feed(ipc())
    command("watch", ipc(), "--count", 100, "--take")
    with Receiver(ipc()) as actuator:
        assert items(actuator, 1) == [100]


def test_a_lone_watcher_keeps_a_line_without_a_journal_going(serve, ipc):
    serve(journal=False, buffer_megabytes=0.2)
    with Receiver(ipc(), watching=True) as watcher, ThreadPoolExecutor() as pool:
        sending = pool.submit(feed, ipc(), 40)
        assert items(watcher, 20_000) == list(range(20_000))
        sending.result()


def test_a_stalled_watcher_holds_nothing_back_and_is_told_what_it_missed(serve, ipc):
    served = serve(journal=False, buffer_megabytes=0.2)
    with Receiver(ipc()) as actuator, Receiver(ipc(), watching=True) as watcher, ThreadPoolExecutor() as pool:
        sending = pool.submit(feed, ipc(), 200)
        assert items(actuator, 100_000) == list(range(100_000))
        sending.result()
        feed(ipc())
        seen = 0
        while seen + watcher.lost < 100_500:
            seen += len(watcher.receive(10))
        assert (seen + watcher.lost, watcher.lost > 0) == (100_500, True)
    assert served.count("outputs_lost") == 0


def test_the_first_receiver_is_told_what_was_dropped_before_it_came(serve, ipc, until):
    served = serve(journal_megabytes=0.28)
    feed(ipc(), 40)
    until(lambda: served.status()["journal_bytes"] <= 0.28e6)
    with Receiver(ipc()) as receiver:
        (first,) = items(receiver, 1)
    assert receiver.lost == served.count("outputs_lost") == first > 0
