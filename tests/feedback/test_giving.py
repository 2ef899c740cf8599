import getpass
import json
import threading
import time
from datetime import datetime
from urllib.parse import quote

import pytest
from pydantic import BaseModel

import tuppence
from tests.support.commands import until
from tests.support.flows import flow, query
from tests.support.gateway import HI, gateway, ledger, sending
from tests.support.keys import bearer, new_key
from tests.support.provider import Provider
from tests.support.server import serving
from tests.support.studies import command
from tuppence import UsageError
from tuppence.server.gateway import recording
from tuppence.store.quality import feedback

ECHO = flow({"id": "say", "value": "{{.input}}"})
both = pytest.mark.databases("sqlite", "postgres")


def given(id):
    return json.loads(command("feedback", id, "--json").stdout)


def start(server, headers=None):
    return server.http.post("/v1/runs", json={"input": "hi", "wait": True}, headers=headers).json()["run_id"]


def chat(served, headers=None):
    reply = served.http.post("/v1/chat/completions", json={"model": "house", "messages": HI}, headers=headers)
    return reply.headers["x-tuppence-call"]


@both
def test_a_run_s_feedback_is_kept_with_who_and_when_and_shown():
    body = {"score": 0.25, "output": {"team": "a\0é"}, "comment": "Wrong\x1b[2J team"}
    with serving(ECHO, api_key="sesame") as server:
        run_id, before = start(server), time.time()
        reply = server.http.post(
            f"/v1/runs/{run_id}/feedback", json=body, headers=bearer(new_key("ann", "approve"))
        )
        server.http.post(f"/v1/runs/{run_id}/feedback", json={"score": 1})
    assert reply.status_code == 201
    first, second = json.loads(command("show", run_id, "--json").stdout)["feedback"]
    assert first == reply.json() == body | {"by": "ann", "via": "server", "at": first["at"]}
    assert before - 0.001 <= datetime.fromisoformat(first["at"]).timestamp() <= time.time()
    assert (second["by"], second["score"], second["output"]) == ("admin", 1, None)
    shown = command("show", run_id).stdout
    assert "Feedback from ann" in shown and "score: 0.25" in shown and r"Wrong\x1b[2J team" in shown


def test_bad_feedback_is_refused_with_its_cause():
    faults = {
        "the feedback is empty": {"comment": " ", "output": None},
        "from 0 (wrong) to 1 (right), not 5": {"score": 5},
        "not -1": {"score": -1},
        "score: Input should be a valid number": {"score": "good"},
        "by: Extra inputs": {"score": 1, "by": "the boss"},
        "at most 10000 characters": {"comment": "x" * 10_001},
        "at most 1,000,000 characters": {"output": "x" * 1_000_001},
    }
    with serving(ECHO) as server:
        run_id = start(server)
        for cause, body in faults.items():
            reply = server.http.post(f"/v1/runs/{run_id}/feedback", json=body)
            assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
        assert server.http.post("/v1/runs/nothing/feedback", json={"score": 1}).status_code == 404
        reply = server.http.post(f"/v1/calls/{run_id}/feedback", json={"score": 1})
        assert (reply.status_code, "x-tuppence-call" in reply.text) == (404, True)
    assert given(run_id) == []


@both
def test_a_call_key_speaks_only_of_its_own_runs_and_calls(tmp_path):
    with Provider() as provider, gateway(provider, tmp_path, ECHO) as served:
        # With no key yet, anyone may use the label.
        labelled = chat(served, {"x-tuppence-attributes": "key=bot"})
        bot, other, reader = bearer(new_key("bot")), bearer(new_key("other")), bearer(new_key("eye", "read"))
        until(lambda: served.chat().status_code == served.http.get("/v1/models").status_code == 401)

        def rate(kind, id, key):
            return served.http.post(f"/v1/{kind}/{id}/feedback", json={"score": 0}, headers=key).status_code

        for kind, id in ("runs", start(served, bot)), ("calls", chat(served, bot)):
            assert [rate(kind, id, key) for key in (bot, other, reader, None)] == [201, 404, 403, 401]
            assert rate(kind, id, bearer(new_key(f"reviews-{kind}", "approve"))) == 201
            assert [piece["by"] for piece in given(id)] == ["bot", f"reviews-{kind}"]
        assert rate("calls", labelled, bot) == 404
        page = served.http.get(f"/runs/{start(served, bot)}", headers=reader).text
        assert "Giving feedback takes" in page and "Save feedback" not in page


def test_feedback_waits_for_the_span_of_a_call_that_has_just_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "GATHER_S", 0.5)
    monkeypatch.setattr(feedback, "PATIENCE_S", 60)
    with Provider() as provider, gateway(provider, tmp_path, cache="1d") as served:
        chat(served)
        cached = chat(served)
        assert served.post(f"/v1/calls/{cached}/feedback", {"output": "no"}).status_code == 201
        tuppence.feedback(again := chat(served), score=1)
    assert len(ledger()) == 1
    assert (given(cached)[0]["output"], given(again)[0]["score"]) == ("no", 1)


def test_openai_s_sdk_gives_feedback_on_a_streamed_call(tmp_path):
    with Provider() as provider, gateway(provider, tmp_path) as served:
        reply = served.openai.chat.completions.with_raw_response.create(
            model="house", messages=HI, stream=True
        )
        call, _ = reply.headers["x-tuppence-call"], list(reply.parse())
        stored = served.openai.post(f"/calls/{call}/feedback", body={"score": 0}, cast_to=object)
    assert given(call) == [stored] and stored["by"] is None and call == quote(call) == ledger()[0].id


def test_a_call_that_has_not_ended_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(feedback, "PATIENCE_S", 0)
    release = threading.Event()
    with (
        Provider(lambda asked: release.wait(60) and "ok") as provider,
        gateway(provider, tmp_path) as served,
        sending(served, {"model": "house", "messages": HI}),
    ):
        ((id,),) = until(lambda: query("SELECT id FROM holds"))
        reply = served.post(f"/v1/calls/{id}/feedback", {"score": 1})
        release.set()
    assert (reply.status_code, "has not ended" in reply.text) == (409, True)


def test_the_command_gives_and_lists_feedback(tmp_path):
    run_id = ECHO.run_sync("hi").run_id
    assert "It has no feedback" in command("feedback", run_id).stderr
    (file := tmp_path / "right.txt").write_text("two\nlines")
    command("feedback", run_id, "--score", 0, "--output", "[1]", "--comment", "No")
    command("feedback", run_id, "--output-json", "[1]")
    command("feedback", run_id, "--output-file", file)
    assert [piece["output"] for piece in given(run_id)] == ["[1]", [1], "two\nlines"]
    assert {(piece["by"], piece["via"]) for piece in given(run_id)} == {(getpass.getuser(), "command")}
    assert "corrected output: two\n    lines" in command("feedback", run_id).stdout
    for cause, flags in {
        "not nan": ["--score", "nan"],
        "--output-json is not valid JSON": ["--output-json", "{"],
        "give the output in one way": ["--output", "a", "--output-json", "1"],
    }.items():
        with pytest.raises(UsageError, match=cause):
            command("feedback", run_id, *flags)
    with pytest.raises(UsageError, match=f"Did you mean {run_id}"):
        command("feedback", run_id[:-1], "--score", 1)


def test_python_gives_feedback():
    class Ticket(BaseModel):
        team: str

    result = ECHO.run_sync("hi")
    tuppence.feedback(result.run_id, score=False, output=Ticket(team="billing"), comment="No")
    (piece,) = given(result.run_id)
    assert (piece["score"], piece["output"], piece["via"]) == (0, {"team": "billing"}, "python")
    (loop := []).append(loop)
    for output in (object(), float("inf"), loop):
        with pytest.raises(UsageError, match="corrected output"):
            tuppence.feedback(result.run_id, output=output)
    with pytest.raises(UsageError, match="not a RunResult"):
        tuppence.feedback(result, score=1)


def test_a_repeat_is_stored_once_and_the_number_is_limited(monkeypatch):
    monkeypatch.setattr(feedback, "MAX_PIECES", 3)
    run_id = ECHO.run_sync("hi").run_id
    for score in (0, 0, 1, 0, 0):
        tuppence.feedback(run_id, score=score)
    assert [piece["score"] for piece in given(run_id)] == [0, 1, 0]
    with pytest.raises(UsageError, match="has 3 pieces of feedback"):
        tuppence.feedback(run_id, score=1)


def test_a_run_that_waits_takes_feedback():
    waiting = flow({"id": "gate", "approval": "Send?"}).run_sync("hi")
    tuppence.feedback(waiting.run_id, comment="Too rude")
    assert "comment: Too rude" in command("show", waiting.run_id).stdout
