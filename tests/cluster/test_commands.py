"""A run on a cluster is started, followed, decided and stopped from processes that are not its worker."""

import asyncio
import os
import signal

import pytest

from tests.support.commands import spawn, tuppence, tuppence_json, until
from tests.support.flows import events, query, stored, write
from tests.support.postgres import PASSWORD, free_port
from tests.support.provider import KEY, Provider
from tests.support.server import serving_process
from tuppence import Workflow
from tuppence.cluster.client import placement_for

CODE = """
import os, random
def pid(ctx): return os.getpid()
def large(ctx): return random.Random(0).randbytes(2_500_000).hex()
"""


def status_is(run_id, status):
    until(lambda: query("SELECT status FROM runs WHERE id = ?", run_id) == [(status,)])


def test_a_run_waits_for_approval_in_no_slot_and_goes_back_to_the_cluster(cluster, tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    path = write(
        tmp_path, {"id": "ok", "approval": "Go?"}, {"id": "b", "depends_on": "ok", "call": "mine:pid"}
    )
    (worker,) = cluster.start("--slots", 1)
    first = tuppence("run", path, "--run-id", "one", *cluster.flag, code=3)
    assert "Run one of test\n  ok: waiting" in first.stderr
    cluster.submit(path, "two", "three")
    for run_id in ("two", "three"):
        status_is(run_id, "waiting")
    assert tuppence_json("approve", "one", "ok")["output"] == worker.process.pid
    assert asyncio.run(Workflow.load(path).approve("two", "ok")).output == worker.process.pid
    rejected = asyncio.run(Workflow.load(path).reject("three", "ok", comment="no"))
    assert (rejected.status, rejected) == ("failed", stored("three").result())


def test_a_worker_takes_a_correction_and_keeps_a_deadline(cluster, tmp_path):
    first = {"id": "first", "approval": "Right?", "edit": "input"}
    second = {"id": "second", "depends_on": "first", "approval": "Sure?", "edit": "first.value"}
    path = write(tmp_path, first, second | {"timeout": "1s", "on_timeout": "approve"})
    cluster.start()
    tuppence("run", path, "--input-json", '{"total": 9990}', "--run-id", "r", *cluster.flag, code=3)
    asyncio.run(Workflow.load(path).approve("r", "first", set={"total": "99,90"}))
    status_is("r", "completed")
    result = stored("r").result()
    assert (result.output["value"], result.decisions[1]["timed_out"]) == ({"total": 99.9}, True)


def test_five_megabytes_pass_between_steps_and_only_the_id_reaches_temporal(cluster, tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    path = write(
        tmp_path, {"id": "a", "call": "mine:large"}, {"id": "b", "depends_on": "a", "value": "{{a}}"}
    )
    cluster.start()
    result = tuppence_json("run", path, "private words", "--run-id", "r", *cluster.flag)
    assert (len(result["output"]), result["output"]) == (5_000_000, result["steps"][0]["output"])
    history = b"".join(event.SerializeToString() for event in cluster.history("r"))
    assert (b'"r"' in history, b"private" in history, len(history) < 10_000) == (True, False, True)
    assert PASSWORD not in str(query("SELECT * FROM runs"))


def test_cancel_and_ctrl_c_stop_it_and_resume_sends_it_back_with_a_new_budget(cluster, tmp_path, barrier):
    with Provider(barrier) as provider:
        model = provider.model("ollama:m", price={"input": 1, "output": 1})
        path = write(tmp_path, {"id": "a"}, models={"default": model})
        cluster.start()
        following = spawn("run", path, "second", "--run-id", "r", "--budget", 0.01, *cluster.flag)
        until(lambda: barrier.held)
        following.send_signal(signal.SIGINT)
        assert (following.wait(120), stored("r").row.status) == (130, "cancelled")
        following = spawn("resume", "r")
        until(lambda: len(barrier.held) == 2)
        assert "is being executed by process" in tuppence("resume", "r", "--local", code=2).stderr
        tuppence("cancel", "r")
        assert following.wait(120) == 130
        barrier.set()
        assert Workflow.load(path).resume_sync("r").status == "over_budget"
        assert Workflow.load(path).resume_sync("r", budget=1).output == "second"
    assert events("r", "run_resumed")[-1]["budget_given"]
    assert stored("r").row.placement == cluster.placement.stored


def test_a_run_that_was_stored_and_never_sent_is_found_and_other_queues_are_left_alone(cluster, tmp_path):
    path, ours = write(tmp_path, {"id": "a", "value": 1}), cluster.placement
    cluster.placement = ours._replace(task_queue="elsewhere")
    cluster.submit(path, "theirs", send=False)
    cluster.placement = ours._replace(address="another-name:7233")
    cluster.submit(path, "ours", send=False)
    cluster.start()
    status_is("ours", "completed")
    assert stored("theirs").row.status == "pending"
    assert tuppence("resume", "theirs", "--local", "-q").stdout == "1\n"


def test_a_batch_that_goes_on_here_takes_its_rows_off_the_cluster(cluster, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("text\nx\n")
    batch = "batch", write(tmp_path, {"id": "a", "value": 1}), rows, "--out", tmp_path / "out.csv"
    sender = spawn(*batch, *cluster.flag)
    until(lambda: query("SELECT status FROM runs") == [("pending",)])
    sender.kill()
    sender.wait()
    tuppence(*batch)
    assert query("SELECT status, placement FROM runs") == [("completed", None)]


def test_a_worker_uses_its_own_keys_and_code_and_says_when_it_lacks_them(cluster, tmp_path):
    (sender := tmp_path / "sender").mkdir()
    (sender / "mine.py").write_text(CODE)
    with Provider("ok") as provider:
        model = provider.model("ollama:m", api_key_env="HOUSE_KEY")
        path = write(sender, {"id": "ask"}, {"id": "code", "call": "mine:pid"}, models={"default": model})
        cluster.submit(path, "r")
        sender.rename(deployed := tmp_path / "deployed")
        (bare,) = cluster.start()
        bare.wait_to_say("run r failed")
        for said in (bare.said, stored("r").result().error):
            assert "set HOUSE_KEY" in said and "cannot import mine:pid" in said
            assert f"on the worker that is process {bare.process.pid}" in said
        bare.process.terminate()
        bare.process.wait()
        (fit,) = cluster.start("--code", deployed, env={**os.environ, "HOUSE_KEY": KEY})
        assert tuppence_json("resume", "r")["output"] == {"ask": "ok", "code": fit.process.pid}
        assert KEY in provider.requests[0].headers["authorization"]


def test_a_server_sends_its_runs_to_the_workers_and_shows_them(cluster, tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    path = write(
        tmp_path, {"id": "ok", "approval": "Go?"}, {"id": "b", "depends_on": "ok", "call": "mine:pid"}
    )
    (worker,) = cluster.start()
    with serving_process(path, *cluster.flag) as server:
        run = server.http.post("/v1/runs", json={"workflow": "test", "input": "x", "wait": True}).json()
        assert run["status"] == "waiting"
        route = f"/v1/runs/{run['run_id']}"
        server.http.post(f"{route}/approve", json={"step": "ok"}).raise_for_status()
        assert server.http.get(f"{route}/events").text.count("event: run_stopped") == 2
        assert server.settled(run["run_id"])["output"] == worker.process.pid
        page = server.http.get("/").raise_for_status().text
        assert PASSWORD not in page


def test_a_run_with_no_worker_says_how_to_start_one(cluster, tmp_path):
    following = spawn("run", write(tmp_path, {"id": "a", "value": 1}), "-q", *cluster.flag)
    assert "Start one: tuppence worker --temporal" in following.stderr.readline()
    following.terminate()
    assert (following.wait(120), query("SELECT status FROM runs")) == (130, [("cancelled",)])


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--temporal 127.0.0.1:{closed}", 1, "nothing listens there"),
        ("--temporal {address} --namespace nope", 1, "has no namespace nope"),
        ("--temporal {address} --db {folder}/a.db", 2, "--db postgresql://"),
        ("--temporal http://{address}", 2, "HOST:PORT"),
        ("--task-queue q", 2, "go with --temporal"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_stored(cluster, tmp_path, flags, code, message):
    flags = flags.format(closed=free_port(), address=cluster.temporal.address, folder=tmp_path).split()
    assert message in tuppence("run", write(tmp_path, {"id": "a", "value": 1}), *flags, code=code).stderr
    assert query("SELECT id FROM runs") == []


def test_flags_come_before_temporals_variables_and_those_before_its_profile(tmp_path, monkeypatch):
    (profile := tmp_path / "temporal.toml").write_text(
        '[profile.default]\naddress = "file:1"\nnamespace = "f"'
    )
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(profile))
    assert placement_for(None, None, None) == ("file:1", "f", "tuppence")
    for name, value in {"ADDRESS": "env:2", "NAMESPACE": "e", "TASK_QUEUE": "q", "API_KEY": "secret"}.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", value)
    assert placement_for(None, None, None) == ("env:2", "e", "q")
    assert placement_for("flag:3", "n", "t") == ("flag:3", "n", "t")
