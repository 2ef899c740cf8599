import asyncio
import base64
import hashlib
import hmac
import json
import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from tests.support.commands import until
from tests.support.flows import flow, query, write
from tests.support.gateway import gateway
from tests.support.provider import Answer, Provider
from tests.support.server import serving
from tests.support.studies import command
from tuppence import Workflow, WorkflowError
from tuppence.batch.version import version_of
from tuppence.cli.app import app
from tuppence.engine import background, sweeper, webhooks
from tuppence.errors import StoreError
from tuppence.providers.protocol import Usage
from tuppence.store import notifications

SECRET, PATH = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "/services/T0/B0/hush-hush"
NOTIFY = {"url_env": "HOOK", "secret_env": "HOOK_SECRET"}
ASK, FAIL = {"id": "ok", "approval": "Send {{.input}}?"}, {"id": "bad", "value": "{{.input.missing}}"}
both = pytest.mark.databases("sqlite", "postgres")


class Receiver(ThreadingHTTPServer):
    """It answers with each of `statuses` in turn, and then with 200."""

    def __init__(self):
        self.statuses, self.tries, self.got = [], [], []
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"

    @property
    def types(self):
        return sorted(message["type"] for message in self.got)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["content-length"])), self.server
        server.tries.append((self.headers, body))
        if (status := server.statuses.pop(0) if server.statuses else 200) == 200:
            server.got.append(json.loads(body))
        self.send_response(status)
        self.send_header("location", server.url)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_RETRY_S", 0.01)
    monkeypatch.setattr(sweeper, "SWEEP_S", 0.05)
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HOOK", server.url)
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        yield server
        server.shutdown()


@pytest.fixture
def provider():
    """Each call costs 10 cents at $1 and $10 a million tokens."""
    with Provider(Answer("ok", usage=Usage(0, 10_000))) as provider:
        yield provider


def priced(provider):
    return {"default": provider.model("compatible:m", price={"input": 0, "output": 10}, max_tokens=10_000)}


def test_the_signature_matches_the_schemes_published_vector():
    signed = webhooks.signature(SECRET, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@both
def test_a_waiting_approval_is_told_of_once_signed_and_as_plain_text(receiver):
    hostile = "<!channel> <@U1> <https://a.example|pay> *now* & @here"
    run = (workflow := flow(ASK, notify=NOTIFY)).run_sync(hostile)
    workflow.resume_sync(run.run_id)
    ((headers, body),), (message,) = receiver.tries, receiver.got
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.digest(base64.b64decode(SECRET[6:]), signed, hashlib.sha256)
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
    assert (message["type"], message["data"]["text"]) == ("approval.waiting", f"Send {hostile}?")
    assert "&lt;!channel&gt; &lt;@\u200bU1&gt;" in message["text"]
    assert not any(mark in message["text"] for mark in ("<", ">", "& ", "@here"))
    assert (message["mrkdwn"], message["parse"]) == (False, "none")
    assert f"tuppence approve {run.run_id} {run.approvals[0].id}" in message["text"]
    assert query("SELECT * FROM waits") == []


def test_each_failure_is_told_of_but_a_rejection_only_once(receiver):
    failing, asking = (flow(step, notify=NOTIFY | {"events": "run.failed"}) for step in (FAIL, ASK))
    failed = failing.resume_sync(failing.run_sync().run_id)
    assert [message["data"]["error"] for message in receiver.got] == [failed.error] * 2
    asking.resume_sync(asyncio.run(asking.reject(asking.run_sync().run_id, "ok")).run_id)
    assert receiver.types == ["run.failed"] * 3


def test_a_run_that_an_internal_error_ends_is_told_of(receiver, monkeypatch):
    monkeypatch.setattr("tuppence.engine.run.run_steps", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        flow(ASK, notify=NOTIFY).run_sync()
    assert ["ZeroDivisionError" in message["data"]["error"] for message in receiver.got] == [True]


def test_a_message_is_sent_again_under_its_id_until_it_is_taken(receiver):
    receiver.statuses = [503, 302, 404]
    flow(ASK, notify=NOTIFY).run_sync()
    assert (len(receiver.tries), len(receiver.got)) == (4, 1)
    assert len({(headers["webhook-id"], body) for headers, body in receiver.tries}) == 1


@both
def test_another_process_delivers_what_is_left_and_no_secret_is_kept(receiver, monkeypatch, caplog, db):
    caplog.set_level(logging.DEBUG)
    with Receiver() as closed:
        monkeypatch.setenv("HOOK", closed.url)
    monkeypatch.setattr(background, "LINGER_S", 0.2)
    (workflow := flow(ASK, notify=NOTIFY)).run_sync()
    assert "the address in HOOK could not be reached" in caplog.text
    kept = str([query(f"SELECT * FROM {table}") for table in ("notifications", "definitions", "events")])
    assert not any(secret in kept + caplog.text for secret in ("hush", "127.0.0.1", SECRET[6:]))

    monkeypatch.setenv("HOOK", receiver.url)
    flow(FAIL, id="another-project", notify=NOTIFY).run_sync()
    assert receiver.types == ["run.failed"]
    with serving(workflow):
        until(lambda: "approval.waiting" in receiver.types)


def test_nothing_is_sent_unsigned_for_want_of_the_secret(receiver, monkeypatch, caplog):
    monkeypatch.delenv("HOOK_SECRET")
    flow(ASK, notify=NOTIFY).run_sync()
    assert (receiver.tries, "HOOK_SECRET is not set" in caplog.text) == ([], True)
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    command("approvals")
    assert receiver.types == ["approval.waiting"]


def test_an_event_is_not_stored_without_its_message(receiver, monkeypatch):
    def broken(*_):
        raise StoreError("the disk is full")

    monkeypatch.setattr(notifications, "add", broken)
    with pytest.raises(StoreError):
        flow(ASK, notify=NOTIFY).run_sync()
    assert query("SELECT * FROM events WHERE type = 'approval_requested'") == []


@both
@pytest.mark.parametrize(
    "limit", [{"budget": 0.55}, {"daily_budget": 0.55}, {"budgets": [{"limit": 0.55, "per": "month"}]}]
)
def test_a_budget_warns_at_80_percent_and_when_it_refuses_a_call(limit, receiver, provider):
    steps = {"id": "ask", "input": "{{.item}}", "for_each": list(range(8)), "concurrency": 1}
    run = (workflow := flow(steps, notify=NOTIFY, models=priced(provider), **limit)).run_sync()
    assert workflow.resume_sync(run.run_id).status == "over_budget"
    told = {m["type"]: (m["data"]["spent_usd"], m["data"]["refused_usd"]) for m in receiver.got}
    assert (len(receiver.got), told) == (2, {"budget.warning": (0.5, None), "budget.spent": (0.5, 0.1)})
    assert not any("account" in message for message in receiver.got)


def test_a_batchs_budget_is_watched_too(receiver, provider, tmp_path):
    file = write(tmp_path, {"id": "ask"}, notify=NOTIFY, models=priced(provider))
    (rows := tmp_path / "rows.csv").write_text("input\na\nb\nc\nd\n")
    command("batch", file, rows, "--out", tmp_path / "out.csv", "--budget", "0.5")
    assert [message["type"] for message in receiver.got] == ["budget.warning"]
    assert "has reached 80%. Spent: $0.40 of $0.50" in receiver.got[0]["text"]


@both
@pytest.mark.parametrize(("step", "keys", "sent"), [(ASK, {}, 11), (FAIL, {"max_per_batch": 2}, 3)])
def test_a_batch_tells_of_a_few_rows_an_hour(step, keys, sent, receiver, tmp_path, monkeypatch):
    file = write(
        tmp_path, {**step, **({"value": "{{ input.n | int // 0 }}"} if keys else {})}, notify=NOTIFY | keys
    )

    def batch(count):
        (rows := tmp_path / "rows.csv").write_text("\n".join(["n", *map(str, range(count))]))
        CliRunner().invoke(app, ["batch", str(file), str(rows), "--out", str(tmp_path / "out.csv")])

    batch(14)
    batch(15)
    (last,) = (message for message in receiver.got if message["data"].get("more"))
    assert len(receiver.got) == sent and "No more rows of this batch" in last["text"]
    monkeypatch.setattr(notifications, "QUIET_S", 0)
    batch(16)
    assert len(receiver.got) > sent


@both
def test_the_gateway_tells_of_each_customers_budget(receiver, provider, tmp_path):
    budgets = [{"name": "customers", "limit": 0.2, "per": "day", "each": "user"}]
    with gateway(provider, tmp_path, models=priced(provider), budgets=budgets, notify=NOTIFY) as served:
        sent = [("<!here>", 100_000), *[("<!here>", 10_000)] * 4, ("frugal", 10_000)]
        statuses = [served.chat("default", user=user, max_tokens=most).status_code for user, most in sent]
    assert [status == 200 for status in statuses] == [False, True, True, False, False, True]
    assert receiver.types == ["budget.spent", "budget.spent", "budget.warning"]
    assert all("for user '&lt;!here&gt;'" in message["text"] for message in receiver.got)


@both
def test_prune_takes_a_runs_messages_and_deadlines_with_it(monkeypatch):
    monkeypatch.delenv("HOOK", raising=False)
    flow(ASK | {"timeout": "1d"}, notify=NOTIFY).run_sync()
    assert sorted(query("SELECT kind FROM waits")) == [("deadline",), ("webhook",)]
    time.sleep(0.01)
    command("prune", "--older-than", "0s", "--unfinished")
    assert query("SELECT * FROM waits") + query("SELECT * FROM notifications") == []


def test_a_configuration_sets_it_and_no_row_of_a_batch_runs_again_for_that(tmp_path):
    before = Workflow.load(file := write(tmp_path, ASK))._definition()
    (tmp_path / "tuppence.yaml").write_text("notify:\n  - {url_env: A}\n  - {url_env: B, events: run.failed}")
    after = Workflow.load(file)._definition()
    assert ([one.url_env for one in after.notify], version_of(after)) == (["A", "B"], version_of(before))


@pytest.mark.parametrize(
    "given",
    [
        "https://hooks.example/hush",
        {"url": "https://hooks.example/hush"},
        {"url_env": "https://hooks.example/hush"},
        {"url_env": "HOOK", "secret": "hush"},
        {"url_env": "HOOK", "secret_env": "whsec_hush"},
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(given, tmp_path):
    with pytest.raises(WorkflowError, match="environment variable") as raised:
        Workflow.load(write(tmp_path, ASK, notify=given))
    assert "hush" not in str(raised.value)
