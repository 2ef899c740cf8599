"""Workers, PostgreSQL and Temporal each fail while calls are in flight."""

import signal
from collections import Counter

import pytest

from tests.support.batches import results, write_rows
from tests.support.commands import spawn, until
from tests.support.flows import query, stored, write
from tests.support.provider import Provider

STEPS = (
    {"id": "a", "input": "first {{input}}"},
    {"id": "b", "depends_on": "a", "input": "second {{input}}"},
    {"id": "c", "depends_on": "b", "input": "third {{input}}"},
)


@pytest.fixture
def provider(barrier):
    with Provider(barrier) as provider:
        yield provider


@pytest.fixture
def path(tmp_path, provider):
    model = provider.model("ollama:m", concurrency=100, price={"input": 1, "output": 1})
    return write(tmp_path, *STEPS, models={"default": model})


def asked(provider):
    return Counter(request.prompt for request in provider.requests)


def once_each(ids):
    return Counter(f"{word} {id}" for id in ids for word in ("first", "second", "third"))


def runs_of(worker):
    return [id for (id,) in query("SELECT id FROM runs WHERE owner LIKE ?", f"% {worker.process.pid} %")]


def all_completed():
    until(lambda: query("SELECT DISTINCT status FROM runs") == [("completed",)], 300)


def test_the_runs_of_a_killed_worker_finish_elsewhere_and_repeat_no_finished_call(
    cluster, path, provider, barrier
):
    victim, _ = cluster.start("--slots", 30, count=2)
    cluster.submit(path, *(ids := [f"r{n}" for n in range(40)]))
    until(lambda: len(barrier.held) == 40)
    assert len(lost := runs_of(victim)) >= 10
    victim.kill()
    barrier.set()
    all_completed()
    assert asked(provider) == once_each(ids) + Counter(f"second {id}" for id in lost)
    assert [stored(id).result().output for id in ids] == [f"third {id}" for id in ids]
    assert sorted(query("SELECT run_id, step FROM calls WHERE estimated = 1")) == sorted(
        (id, "b") for id in lost
    )
    assert query("SELECT sum(held) FROM accounts") == [(0,)]


def test_a_frozen_worker_that_wakes_after_its_runs_moved_writes_nothing_and_calls_nothing(
    cluster, path, provider, barrier
):
    (sleeper,) = cluster.start("--slots", 5)
    cluster.submit(path, *(ids := [f"r{n}" for n in range(5)]))
    until(lambda: len(barrier.held) == 5)
    sleeper.process.send_signal(signal.SIGSTOP)
    barrier.set()  # its answers wait in its sockets
    cluster.start()
    all_completed()
    tables = ("runs", "events", "calls", "accounts", "holds")
    before = [sorted(query(f"SELECT * FROM {table}")) for table in tables]
    sleeper.process.send_signal(signal.SIGCONT)
    for id in ids:  # it has found out by itself, and only then is told to stop
        sleeper.wait_to_say(f"run {id} ")
    sleeper.process.terminate()
    assert sleeper.process.wait(120) == 0
    assert [sorted(query(f"SELECT * FROM {table}")) for table in tables] == before
    assert asked(provider) == once_each(ids) + Counter(f"second {id}" for id in ids)


def test_sigterm_stores_the_calls_in_flight_starts_no_other_and_the_runs_move_on(
    cluster, path, provider, barrier
):
    (leaver,) = cluster.start()
    cluster.submit(path, *(ids := ["x", "y", "z"]))
    until(lambda: len(barrier.held) == 3)
    leaver.process.terminate()
    leaver.wait_to_say("Draining")
    barrier.set()
    assert leaver.process.wait(120) == 0
    assert query("SELECT step, count(*) FROM calls GROUP BY 1 ORDER BY 1") == [("a", 3), ("b", 3)]
    assert len(provider.requests) == 6
    cluster.start()
    all_completed()
    assert (asked(provider), query("SELECT sum(estimated) FROM calls")) == (once_each(ids), [(0,)])


def test_a_call_that_outlasts_the_grace_is_dropped_and_its_run_is_left_for_another(cluster, path, barrier):
    (leaver,) = cluster.start("--grace", 0)
    cluster.submit(path, "x")
    until(lambda: barrier.held)
    leaver.process.terminate()
    assert leaver.process.wait(120) == 0
    assert query("SELECT status, owner, estimated FROM runs") == [("interrupted", None, 1)]


@pytest.mark.parametrize("service", ["postgres", "temporal"])
def test_a_restart_in_the_middle_of_a_batch_loses_no_row(
    service, request, cluster, provider, barrier, tmp_path
):
    steps = [{**step, "input": step["input"].replace("input", "input.text")} for step in STEPS]
    path = write(tmp_path, *steps, models={"default": provider.model("ollama:m", concurrency=100)})
    rows = write_rows(tmp_path, texts := [f"row{n}" for n in range(16)])
    cluster.start("--slots", 4, count=2)
    batch = spawn("batch", path, rows, "--out", tmp_path / "out.csv", "--concurrency", 6, *cluster.flag)
    try:
        until(lambda: len(barrier.held) == 6)
        (server := request.getfixturevalue(service)).stop()
        try:
            barrier.set()
            until(lambda: not provider.in_flight)
        finally:
            server.start()
        _, said = batch.communicate(timeout=400)
    finally:
        batch.kill()
    assert batch.returncode == 0, said
    assert results(tmp_path, "output") == [f"third {text}" for text in texts]
    if service == "postgres":  # replies that came during the outage waited for the database
        assert asked(provider) == once_each(texts)
