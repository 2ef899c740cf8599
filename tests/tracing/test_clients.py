import asyncio
import gc
import inspect
import socket

import anthropic
import httpx2
import openai
import pydantic
import pytest

from tests.providers.calls import fault
from tests.support.provider import FORMATS, KEY, Answer, Provider
from tests.tracing.samples import calls, rows
from tuppence.providers import prices
from tuppence.providers.protocol import Usage
from tuppence.store import activity
from tuppence.store.spending import spend
from tuppence.store.store import open_store
from tuppence.store.tracing import traces
from tuppence.tracing.tracer import Tracer
from tuppence.workflow.definition import ModelSpec

USAGE = Usage(10_000, 500, cached_tokens=8000)
TEXT = "one two three four five six"
ASKED = [{"role": "user", "content": "Count to six, please."}]
APIS = {
    "chat": ("openai:gpt-6-luna", lambda client: client.chat.completions, {"messages": ASKED}),
    "responses": ("openai:gpt-6-luna", lambda client: client.responses, {"input": ASKED}),
    "anthropic": ("anthropic:claude-haiku-4-5", lambda c: c.messages, {"messages": ASKED, "max_tokens": 900}),
}
each_api = pytest.mark.parametrize("api", APIS)
each_mode = pytest.mark.parametrize("mode", ["sync", "async"])


@pytest.fixture
def tracer(db):
    with Tracer("app", db=db, capture=True) as tracer:
        yield tracer


@pytest.fixture(autouse=True)
def announced_parts(monkeypatch):
    """The Responses stream helper needs the event that opens a part of a message."""
    plain = FORMATS["/responses"]

    def announced(said):
        opening, *rest = plain(said)
        part = {"part": {"type": "output_text", "text": ""}, "output_index": 0, "content_index": 0}
        return [*opening, {"type": "response.content_part.added", **part}], *rest

    monkeypatch.setitem(FORMATS, "/responses", announced)


def connect(api, mode, url, **options):
    sdk, name = (anthropic, "Anthropic") if api == "anthropic" else (openai, "OpenAI")
    kind = getattr(sdk, f"Async{name}" if mode == "async" else name)
    url = url.removesuffix("/v1") if api == "anthropic" else url
    return kind(base_url=url, api_key=KEY, **{"max_retries": 0} | options)


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def drain(stream, limit=None):
    found = []
    if hasattr(stream, "__aiter__"):
        async for item in stream:
            found.append(item)
            if len(found) == limit:
                break
    else:
        found = [item for _, item in zip(range(limit or 999), stream, strict=False)]
    return found


async def within(manager, limit=None, read=lambda stream: stream):
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await drain(read(stream), limit)
    with manager as stream:
        return await drain(read(stream), limit)


async def streamed(resource, ask):
    return await drain(await settled(resource.create(**ask, stream=True)))


WAYS = {
    "whole": lambda resource, ask: settled(resource.create(**ask)),
    "raw": lambda resource, ask: settled(resource.with_raw_response.create(**ask)),
    "stream": streamed,
    "helper": lambda resource, ask: within(resource.stream(**ask)),
    "lines": lambda r, ask: within(r.with_streaming_response.create(**ask), read=lambda s: s.iter_lines()),
    "left early": lambda resource, ask: within(resource.stream(**ask), 4),
}


def use(tracer, client, api, way):
    model, resource, ask = APIS[api]

    async def run():
        with tracer.trace("reply"):
            return await WAYS[way](resource(client), ask | {"model": model.partition(":")[2]})

    try:
        return asyncio.run(run())
    finally:
        tracer.flush()


@each_api
@each_mode
@pytest.mark.parametrize("way", ["whole", "raw", "stream", "helper", "lines"])
def test_every_way_of_calling_is_charged_as_the_provider_bills(store, tracer, api, mode, way):
    with Provider(Answer(TEXT, usage=USAGE)) as provider:
        client = tracer.wrap(tracer.wrap(connect(api, mode, provider.url))).with_options(timeout=20)
        use(tracer, client, api, way)
    (call,) = calls(store)
    assert (call.step, call.model, call.estimated) == ("reply", APIS[api][0], 0)
    assert Usage(*call[9:14]) == provider.billed
    assert call.cost == prices.cost(ModelSpec(model=call.model), USAGE) > 0
    (exchange,) = store.read_sync(lambda db: traces.exchanges(db, "app", "reply"))
    assert (exchange.messages, exchange.answer) == (ASKED, TEXT)


@each_api
@each_mode
@pytest.mark.parametrize(
    ("way", "fault"),
    [("stream", {"no_usage": True}), ("whole", {"no_usage": True}), ("left early", {"stall_after": 4})],
)
def test_usage_that_never_comes_is_estimated_and_marked(store, tracer, api, mode, way, fault):
    with Provider(Answer(TEXT, **fault)) as provider:
        use(tracer, tracer.wrap(connect(api, mode, provider.url)), api, way)
    (call,) = calls(store)
    assert call.estimated and call.cost > 0
    assert store.read_sync(lambda db: traces.exchanges(db, "app", "reply")) == []
    assert call.input_tokens == provider.billed.input_tokens
    assert 0 < call.output_tokens <= provider.billed.output_tokens


@each_api
@each_mode
def test_a_broken_stream_fails_as_before_and_is_estimated(store, tracer, api, mode):
    with Provider(Answer(TEXT, break_after=3)) as provider:
        with pytest.raises(Exception, match=r"(?i)connection") as bare:
            use(tracer, connect(api, mode, provider.url), api, "stream")
        with pytest.raises(bare.type):
            use(tracer, tracer.wrap(connect(api, mode, provider.url)), api, "stream")
    assert [(call.estimated, call.output_tokens) for call in calls(store)] == [(1, 4)]
    assert rows(store, "SELECT error FROM spans WHERE generic = 1")[0][0].endswith("Error")


@each_mode
def test_a_chat_stream_is_asked_for_usage_and_the_app_sees_it_only_if_it_asked(store, tracer, mode):
    with Provider(TEXT) as provider:
        chunks = use(tracer, tracer.wrap(connect("chat", mode, provider.url)), "chat", "stream")
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TEXT
        assert provider.requests[0].body["stream_options"] == {"include_usage": True}
        ask = {"model": "m", "messages": ASKED, "stream_options": {"include_usage": True}}
        client = tracer.wrap(connect("chat", mode, provider.url))
        assert asyncio.run(streamed(client.chat.completions, ask))[-1].usage.completion_tokens == 7


def test_each_retry_of_the_sdk_is_a_call_and_refusals_are_free(store, tracer):
    script = [Answer(status=429, headers={"retry-after-ms": "1"}), Answer(TEXT, delay=5), Answer(TEXT)]
    with Provider(script) as provider:
        use(
            tracer,
            tracer.wrap(connect("chat", "sync", provider.url, max_retries=2, timeout=1)),
            "chat",
            "whole",
        )
    assert [call.estimated for call in calls(store)] == [1, 0]
    errors = rows(store, "SELECT error FROM spans WHERE generic = 1 ORDER BY started_at")
    assert errors == [("429",), ("ReadTimeout",), (None,)]
    assert [entry.status for entry in store.read_sync(lambda db: activity.page(db, 9))[0]] == ["completed"]


@each_api
@pytest.mark.parametrize("status", [307, 400, 408, 429, 500, 501, 502, 503, 504, 520, 522, 524, 529])
def test_the_tracer_and_the_engine_bill_the_same_statuses(store, tracer, api, status):
    with Provider(Answer(status=status)) as provider, pytest.raises((openai.APIError, anthropic.APIError)):
        use(tracer, tracer.wrap(connect(api, "sync", provider.url)), api, "whole")
    engine = fault(APIS[api][0], Answer(status=status)).billed
    assert bool(calls(store)) == engine == (status in (502, 504, 520, 522, 524))


@each_mode
@pytest.mark.parametrize("way", ["whole", "stream"])
@pytest.mark.parametrize(("code", "billed"), [("tool_use_failed", True), ("invalid_value", False)])
def test_both_bill_a_400_that_rejects_what_the_model_wrote(store, tracer, mode, way, code, billed):
    answer = Answer(status=400, body={"error": {"message": "Failed.", "code": code}})
    with Provider(answer) as provider, pytest.raises(openai.BadRequestError) as raised:
        use(tracer, tracer.wrap(connect("chat", mode, provider.url)), "chat", way)
    assert raised.value.code == code
    assert bool(calls(store)) == fault(APIS["chat"][0], answer).billed == billed


def test_a_400_whose_body_breaks_off_is_free_and_is_not_read_before_the_app_does(store, tracer):
    def body():
        yield b'{"error": '
        raise httpx2.ReadError("cut")

    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(400, content=body())))
    tracer.wrap(openai.OpenAI(api_key=KEY, base_url="http://127.0.0.1/v1", http_client=http))
    request = http.build_request("POST", "http://127.0.0.1/v1/chat/completions", json={"model": "gpt-4o"})
    response = http.send(request, stream=True)
    with pytest.raises(httpx2.ReadError):
        response.read()
    tracer.flush()
    assert (calls(store), rows(store, "SELECT error FROM spans")) == ([], [("400",)])


def test_hiding_the_usage_leaves_every_other_byte_however_the_stream_is_cut(store, tracer):
    first = b'data: {"id": "r1", "choices": [{"index": 0, "delta": {"content": "one"}}]}\r\n\r\n'
    second = b'data:{"choices": [{"index": 1, "delta": {"content": "two"}}]}\n\n'
    usage = b'data: {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}\n\n'
    body = b": ping\n\n" + first + second + usage + b"data: [DONE]\n\ndata: cut of"
    sizes = (1, 7, len(body))
    for size in sizes:
        pieces = [body[at : at + size] for at in range(0, len(body), size)]
        reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(pieces))
        http = httpx2.Client(transport=httpx2.MockTransport(lambda _, reply=reply: reply))
        chat = tracer.wrap(connect("chat", "sync", "http://127.0.0.1/v1", http_client=http)).chat.completions
        ask = {"model": "gpt-6-luna", "messages": ASKED, "stream": True}
        with tracer.trace("reply"), chat.with_streaming_response.create(**ask) as response:
            assert b"".join(response.iter_bytes()) == body.replace(usage, b"")
    tracer.flush()
    assert [(Usage(*call[9:14]), call.estimated) for call in calls(store)] == [(Usage(7, 2), 0)] * len(sizes)
    assert {e.answer for e in store.read_sync(lambda db: traces.exchanges(db, "app", "reply"))} == {"one"}


def test_a_failure_to_connect_is_free(store, tracer):
    with socket.socket() as unheard, pytest.raises(openai.APIConnectionError):
        unheard.bind(("127.0.0.1", 0))
        client = connect("chat", "sync", f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        use(tracer, tracer.wrap(client), "chat", "whole")
    assert calls(store) == []


def test_a_reply_that_fails_to_parse_is_still_charged(store, tracer):
    shape = pydantic.create_model("Shape", sides=int)
    with Provider(Answer('{"si', finish="length")) as provider, pytest.raises(openai.LengthFinishReasonError):
        client = tracer.wrap(connect("chat", "sync", provider.url))
        client.chat.completions.parse(model="gpt-6-luna", messages=ASKED, response_format=shape)
    tracer.flush()
    assert [call.estimated for call in calls(store)] == [0]


@pytest.mark.parametrize("kept", [False, True])
def test_a_stream_that_is_never_read_is_estimated(store, tracer, kept):
    with Provider(TEXT) as provider:
        client = tracer.wrap(connect("chat", "sync", provider.url))
        stream = client.chat.completions.create(model="gpt-6-luna", messages=ASKED, stream=True)
        if kept:
            tracer.shutdown()
            assert all(chunk.choices for chunk in stream)
        else:
            del stream
            gc.collect()
            tracer.flush()
    assert [call.estimated for call in calls(store)] == [1]


def test_embeddings_are_charged_for_their_input(store, tracer):
    body = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1000}}
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=body)))
    client = tracer.wrap(connect("chat", "sync", "http://127.0.0.1/v1", http_client=http))
    client.embeddings.create(model="text-embedding-3-small", input="hello")
    tracer.flush()
    assert [(call.cost, call.estimated) for call in calls(store)] == [(20_000, 0)]


def test_a_named_provider_sets_the_price_and_no_prompt_or_key_is_kept_unasked(store, db):
    with Provider(TEXT) as provider, Tracer("app", db=db) as tracer:
        use(tracer, tracer.wrap(connect("chat", "sync", provider.url), provider="ollama"), "chat", "stream")
    assert [(call.model, call.cost) for call in calls(store)] == [("ollama:gpt-6-luna", 0)]
    stored = repr(rows(store, "SELECT * FROM spans"))
    assert not any(secret in stored for secret in (KEY, "six"))


def test_something_else_is_returned_untouched_with_a_warning(tracer, caplog):
    assert tracer.wrap("client") == "client"
    assert "OpenAI or Anthropic client" in caplog.text


@pytest.mark.parametrize(
    ("reported", "billed"),
    [
        ({"total_tokens": 1100}, Usage(100, 1000, reasoning_tokens=950)),
        ({"completion_tokens_details": {"reasoning_tokens": 950}}, Usage(100, 1000, reasoning_tokens=950)),
        ({"cache_read_input_tokens": 8000}, Usage(8100, 50, cached_tokens=8000)),
        ({"prompt_cache_hit_tokens": 80}, Usage(100, 50, cached_tokens=80)),
    ],
)
def test_tokens_that_a_server_counts_in_its_own_way_are_charged(store, tracer, reported, billed):
    body = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 50, **reported}}
    with Provider(Answer(body=body)) as provider:
        use(tracer, tracer.wrap(connect("chat", "sync", provider.url)), "chat", "whole")
    (call,) = calls(store)
    assert (Usage(*call[9:14]), call.estimated) == (billed, 0)


@pytest.mark.parametrize(
    ("api", "naming"),
    [
        ("chat", {"user": "ann"}),
        ("responses", {"safety_identifier": "ann"}),
        ("anthropic", {"metadata": {"user_id": "ann"}}),
    ],
)
def test_the_requests_user_is_an_attribute_unless_the_app_sets_its_own(tracer, api, naming):
    model, resource, ask = APIS[api]
    with Provider(Answer(TEXT, usage=USAGE)) as provider:
        create = resource(tracer.wrap(connect(api, "sync", provider.url))).create
        create(**ask, model=model.partition(":")[2])
        create(**ask, **naming, model=model.partition(":")[2])
        with tracer.trace("outer", attributes={"user": "bob"}), tracer.trace("inner"):
            create(**ask, **naming, model=model.partition(":")[2])
    tracer.flush()
    with open_store() as store:
        lines = store.read_sync(lambda db: spend.lines(db, spend.Selection(), "user"))
    assert {line.key: line.calls for line in lines} == {None: 1, "ann": 1, "bob": 1}
