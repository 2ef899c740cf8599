import socket
import time

import anthropic
import openai
import pytest

from tests.support.commands import until
from tests.support.flows import query
from tests.support.gateway import HI, PRICE, gateway, ledger, sending
from tests.support.provider import KEY, Answer, Provider
from tuppence.providers.protocol import Usage
from tuppence.server.gateway import gateway as routes
from tuppence.server.gateway import outlet, vectors

GPT, CLAUDE = "gpt-6.2-sol", "claude-sonnet-5"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(routes, "TICK_S", 0.02)
    monkeypatch.setattr(outlet, "PING_S", 0.05)
    monkeypatch.setattr(outlet, "PATIENCE_S", 0.3)


@pytest.mark.parametrize("answer", [Answer("a b", stall_after=1), Answer(delay=60)])
def test_a_client_that_hangs_up_stops_the_call_and_is_charged(answer, tmp_path):
    with Provider(answer) as provider, gateway(provider, tmp_path) as served:
        with sending(served, {"model": "house", "messages": HI, "max_tokens": 100, "stream": True}):
            until(lambda: provider.requests)
        until(lambda: provider.requests[0].dropped)
        [call] = until(ledger)
    assert (call.estimated, call.output_tokens) == (1, 100)
    assert not query("SELECT * FROM holds")


def test_input_that_was_counted_before_the_client_left_is_not_guessed(tmp_path):
    with (
        Provider(Answer("a b", stall_after=1, usage=Usage(30, 2))) as provider,
        gateway(provider, tmp_path) as served,
    ):
        with served.anthropic.messages.stream(model=CLAUDE, messages=HI, max_tokens=100) as events:
            next(iter(events.text_stream))
        [call] = until(ledger)
    assert (call.estimated, call.cost) == (1, 30 * 2000 + 100 * 10_000)


def test_a_client_that_leaves_while_it_waits_in_line_pays_nothing(tmp_path):
    with Provider(Answer(delay=0.5)) as provider:
        models = {"one": provider.model("compatible:one", price=PRICE, concurrency=1)}
        with gateway(provider, tmp_path, models=models) as served, sending(served, {"model": "one"}):
            until(lambda: provider.requests)
            with sending(served, {"model": "one"}):
                time.sleep(0.1)
            until(ledger)
    assert len(provider.requests) == len(ledger()) == 1


@pytest.mark.parametrize("status", [400, 402, 429, 500, 529])
def test_a_provider_s_error_arrives_as_it_was_sent_and_costs_nothing(status, tmp_path):
    body = {"error": {"message": "no", "code": "their_own"}}
    headers = {"Retry-After": "7", "x-request-id": "r1", "set-cookie": "a=b", "openai-organization": "acme"}
    with (
        Provider(Answer(status=status, body=body, headers=headers)) as provider,
        gateway(provider, tmp_path) as served,
    ):
        reply = served.chat(GPT, stream=True)
    assert (reply.status_code, reply.json(), reply.headers["retry-after"]) == (status, body, "7")
    assert reply.headers.keys() & headers.keys() == {"x-request-id"}
    assert (len(provider.requests), ledger()) == (1, [])


@pytest.mark.parametrize("chunk_delay", [0, 0.05])
@pytest.mark.parametrize("model", ["house", "on_trial"])
def test_a_stream_that_breaks_after_its_usage_is_passed_on_whole(model, chunk_delay, tmp_path):
    answer = Answer(["one", "two"], usage=Usage(30, 2), chunk_delay=chunk_delay, break_at_end=True)
    routers = {"on_trial": {"cascade": ["house", f"openai:{GPT}"], "accept": "output"}}
    with Provider(answer) as provider, gateway(provider, tmp_path, routers=routers) as served:
        chunks = served.openai.chat.completions.create(model=model, messages=HI, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "onetwo"
    assert [(call.estimated, call.cost) for call in ledger()] == [(0, 30 * 1000 + 2 * 10_000)]


def test_only_the_client_retries(tmp_path):
    with (
        Provider(Answer(status=500, headers={"retry-after-ms": "1"})) as provider,
        gateway(provider, tmp_path) as served,
        pytest.raises(openai.InternalServerError),
    ):
        served.openai.chat.completions.create(model=GPT, messages=HI)
    assert len(provider.requests) == 3


def test_a_provider_s_key_is_taken_out_of_its_errors(tmp_path):
    error = {"error": {"message": f"Incorrect API key provided: {KEY}"}}
    answers = [Answer(status=401, body=error), Answer(body=error), Answer("a b", end_after=1, error=error)]
    with Provider(answers) as provider, gateway(provider, tmp_path) as served:
        for streamed in (False, False, True):
            assert "provided: [key]" in served.chat(GPT, stream=streamed).text
    assert "sk-" not in str(query("SELECT * FROM spans"))


def test_a_redirect_is_neither_followed_nor_passed_on(tmp_path):
    with (
        Provider(Answer(status=307, headers={"location": "/elsewhere"})) as provider,
        gateway(provider, tmp_path) as served,
    ):
        reply = served.chat()
    assert (reply.status_code, len(provider.requests), "location" in reply.headers) == (502, 1, False)


def test_a_fallback_answers_until_the_client_has_seen_something(tmp_path):
    failures = [Answer(status=503), Answer(body={"error": {"message": "busy"}}), Answer("a b", break_after=1)]
    with Provider(lambda asked: failures.pop(0) if asked.model == "first" else "spare") as provider:
        models = {"main": provider.model("compatible:first", price=PRICE, fallbacks=[f"anthropic:{CLAUDE}"])}
        with gateway(provider, tmp_path, models=models) as served:
            for _ in range(2):
                reply = served.chat("main")
                assert reply.json()["choices"][0]["message"]["content"] == "spare"
                assert reply.headers["x-tuppence-model"] == f"anthropic:{CLAUDE}"
            with pytest.raises(openai.APIError, match="broke off"):
                list(served.openai.chat.completions.create(model="main", messages=HI, stream=True))
    assert provider.requests[-1].model == "first"


def test_a_stream_that_ends_early_is_an_error_in_each_api(tmp_path):
    with Provider(Answer("a b", end_after=1)) as provider, gateway(provider, tmp_path) as served:
        with pytest.raises(anthropic.APIError, match="broke off"):
            list(served.anthropic.messages.create(model=CLAUDE, messages=HI, max_tokens=9, stream=True))
        with pytest.raises(openai.APIError, match="broke off"):
            list(served.openai.responses.create(model=GPT, input=HI, stream=True))
    assert [call.estimated for call in ledger()] == [1, 1]


def test_a_provider_that_is_down_or_has_no_key_costs_nothing(tmp_path):
    with Provider() as provider, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = provider.model(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
        models = {"down": down, "keyless": provider.model(api_key_env="NOT_SET")}
        with gateway(provider, tmp_path, models=models) as served:
            replies = served.chat("down"), served.chat("keyless")
    assert [(r.status_code, r.headers["x-should-retry"]) for r in replies] == [(502, "true"), (500, "false")]
    assert "NOT_SET" in replies[1].text
    assert not ledger()


def test_a_silent_stream_is_kept_alive(tmp_path, impatient):
    with Provider(Answer("a b", chunk_delay=0.3)) as provider, gateway(provider, tmp_path) as served:
        body = {"model": CLAUDE, "messages": HI, "max_tokens": 9}
        assert "event: ping" in served.post("/v1/messages", body | {"stream": True}).text
        with served.anthropic.messages.stream(**body) as events:
            assert events.get_final_text() == "a b"


def test_a_client_that_never_reads_holds_the_provider_back_and_is_dropped(tmp_path, impatient):
    with (
        Provider(Answer(["x" * 50_000] * 600)) as provider,
        gateway(provider, tmp_path) as served,
        sending(served, {"model": "house", "messages": HI, "stream": True}),
    ):
        [call] = until(ledger)
    assert call.estimated  # its usage lay behind 30 MB that nobody read


def test_large_bodies_share_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "MAX_WEIGHT", 3_000_000)
    body = {"model": "house", "messages": [{"role": "user", "content": "x" * 1_000_000}]}
    with Provider([Answer(delay=60), "ok"]) as provider, gateway(provider, tmp_path) as served:
        with sending(served, body):
            until(lambda: provider.requests)
            refusal = served.chat(**body)
            assert served.chat().status_code == 200
        until(lambda: served.chat(**body).status_code == 200)
    assert (refusal.status_code, refusal.headers["x-should-retry"]) == (503, "true")


def test_a_server_that_stops_charges_the_calls_that_it_cuts_off(tmp_path):
    with Provider(Answer(delay=60)) as provider:
        with gateway(provider, tmp_path) as served:
            client = sending(served, {"model": "house", "messages": HI})
            until(lambda: provider.requests)
        with client:
            assert client.recv(100).startswith(b"HTTP/1.1 503")
    assert [call.estimated for call in ledger()] == [1]


def test_batches_of_embeddings_wait_for_room_for_their_replies(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "MAX_BYTES", 10_000_000)
    path, quick = "/v1/embeddings", Answer(body={"data": [], "usage": {"prompt_tokens": 1}})

    def batch(word):
        return {"model": "house", "input": [word] * 100}

    with Provider([Answer(delay=60, body={}), quick]) as provider, gateway(provider, tmp_path) as served:
        with sending(served, batch("first"), path):
            until(lambda: provider.requests)
            second = sending(served, batch("second"), path)
            assert served.post(path, {"model": "house", "input": ["query"]}).status_code == 200
            assert [asked.body["input"][0] for asked in provider.requests] == ["first", "query"]
        with second:
            assert second.recv(100).startswith(b"HTTP/1.1 200")
