"""Feedback on the calls of a traced app, and their export."""

import json

import openai
import pytest

import tuppence
from tests.support.gateway import gateway
from tests.support.keys import bearer, new_key
from tests.support.provider import Provider
from tests.support.server import serving
from tests.support.studies import command
from tuppence import Tracer, UsageError
from tuppence.store.quality import feedback

CALL = {"model": "openai:gpt-4o", "input_tokens": 1000}
SAID = [{"role": "system", "content": "Sort it."}, {"role": "user", "content": "Where is it?"}]


def exported(*flags):
    return [json.loads(line) for line in command("export", *flags).stdout.splitlines()]


@pytest.mark.databases("sqlite", "postgres")
def test_feedback_waits_for_delivery_and_is_about_the_latest_call():
    with Tracer("bot", capture=True, flush_interval=0.1) as tracer:
        with tracer.trace("request") as request, tracer.trace("team") as span:
            assert span.call_id is None
            span.record_cost(**CALL, prompt="first", answer="a")
            first = span.call_id
            span.record_cost(**CALL | {"input_tokens": 2000}, prompt="second", answer="b")
        assert first != span.call_id == request.call_id
        tuppence.feedback(request.call_id, score=0, output="c")
        tuppence.feedback(first, score=1)
    rows = [(r["call_id"], r["step"], r["input"], r["expected"], r["cost_usd"]) for r in exported()]
    assert rows == [(span.call_id, "team", "second", "c", 0.005), (first, "team", "first", "a", 0.0025)]
    with pytest.raises(UsageError, match="Give the id of one of its calls"):
        tuppence.feedback(span.trace_id, score=1)


def test_a_span_that_has_not_ended_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(feedback, "PATIENCE_S", 0)
    with Tracer("bot") as tracer, tracer.trace("team") as span:
        span.record_cost(**CALL)
        with pytest.raises(UsageError, match="End its span"):
            tuppence.feedback(span.call_id, score=1)


def test_a_key_speaks_only_of_the_calls_that_it_sent():
    with serving(api_key="sesame") as server:
        own, other = new_key("bot", "call"), new_key("other", "call")
        with Tracer("bot", url=server.url, api_key=own) as tracer, tracer.trace("team") as span:
            span.record_cost(**CALL)
        path = f"/v1/calls/{span.call_id}/feedback"
        replies = [server.http.post(path, json={"score": 0}, headers=bearer(key)) for key in (own, other)]
    assert [reply.status_code for reply in replies] == [201, 404]


def test_a_wrapped_clients_call_is_exported_once_though_a_gateway_has_it_too(tmp_path):
    def ask(client):
        with Tracer("bot", capture=True) as tracer, tracer.trace("team") as span:
            tracer.wrap(client).chat.completions.create(model="gpt-4o", messages=SAID)
        return span.call_id

    with Provider(lambda asked: "billing") as provider:
        direct = ask(openai.OpenAI(base_url=provider.url, api_key="dummy"))
        with gateway(provider, tmp_path, capture=True) as served:
            passed_on = ask(served.openai)
    rows = [(r["workflow_id"], r["instructions"], r["input"], r["output"]) for r in exported()]
    assert rows == [(app, "Sort it.", "Where is it?", "billing") for app in ("gateway", "bot")]
    for id in (direct, passed_on):
        tuppence.feedback(id, output="shipping")
    assert [row["cost_usd"] is None for row in exported("--with-feedback")] == [True, False]
