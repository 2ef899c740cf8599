"""What traced calls and ingested spans are charged, where token counts alone do not tell."""

import asyncio
import itertools
import json

import anthropic
import httpx2
import openai
import pytest
from google import genai

from tests.support.commands import tuppence, tuppence_json
from tests.tracing.samples import LUNA, calls, collector, decode, rows, send, span, usage
from tuppence import Tracer
from tuppence.errors import UsageError
from tuppence.money import to_nano
from tuppence.store.tracing import traces
from tuppence.tracing import items

SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
DONE = {
    "id": "resp_1",
    "model": "gpt-4o-2024-08-06",
    "status": "completed",
    "output": [],
    "usage": {"input_tokens": 1000, "output_tokens": 100},  # $0.0035
}
QUEUED = DONE | {"status": "queued", "usage": None, "background": True}


def client(tracer, *replies, sdk=openai.OpenAI, **options):
    """A real SDK's client, which gets these replies in turn."""
    left = list(replies)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=left.pop(0))))
    return tracer.wrap(sdk(api_key="k", base_url="http://127.0.0.1:9/v1", http_client=http), **options)


def ledger(store):
    return [(call.model, call.cost, call.unpriced_units, call.estimated) for call in calls(store)]


def test_units_reach_a_server_and_are_priced_there(store):
    counts = {
        "input_tokens": 1000,
        "output_tokens": 600,
        "inference_geo": "us",
        "server_tool_use": {"web_search_requests": 5},
        "iterations": [{"type": "compaction", "input_tokens": 100_000, "output_tokens": 3000}],
    }
    reply = {"id": "m", "model": "claude-sonnet-4-6", "content": [], "usage": counts}
    with collector(store) as (url, _), Tracer("app", url=url) as tracer:
        claude = client(tracer, reply, sdk=anthropic.Anthropic)
        claude.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=[])
    [call] = calls(store)
    assert (call.cost, call.input_tokens, call.unpriced) == (to_nano(0.357 * 1.1 + 0.05), 101_000, False)


def test_a_stated_cost_is_charged(store, db):
    with Tracer("app", db=db) as tracer:
        reply = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 9, "cost": 0.00521}}
        client(tracer, reply, provider="openrouter").chat.completions.create(model="a/b", messages=[])
    assert ledger(store) == [("openrouter:a/b", to_nano(0.00521), None, 0)]


def test_an_unpriced_tool_is_named_and_reprice_claims_no_saving_from_searches(store, db):
    reply = DONE | {"output": [SEARCH, SEARCH, SEARCH, {"type": "code_interpreter_call"}]}
    with Tracer("app", db=db, capture=True) as tracer, tracer.trace("look") as look:
        client(tracer, reply).responses.create(model="gpt-4o", input="Hi")
    for only in ([], ["--run", look.trace_id]):
        found = tuppence_json("costs", *only)
        assert (found["total_usd"], found["cost_basis"]) == (0.0335, "partial")
        assert found["unpriced_units"] == ["code_interpreter_call"]
    assert (
        "no price is known for code_interpreter_call, in calls to openai:gpt-4o." in tuppence("costs").stdout
    )
    assert rows(store, "SELECT cost, unpriced FROM traces") == [(to_nano(0.0335), 1)]
    moved = tuppence_json("reprice", "--to", "openai:gpt-6-luna")
    assert (moved["repriced_usd"], moved["repriced_basis"]) == (0.03015, "partial")
    assert any(note.startswith("$0.03 went on more than plain tokens") for note in moved["assumptions"])
    [captured] = store.read_sync(lambda tx: traces.exchanges(tx, "app", "look"))
    assert items.did_more_than_answer(store.read_sync(lambda tx: traces.attributes_of(tx, captured)))


def test_a_stored_prompt_and_a_compaction_are_calls(store, db):
    compacted = {"id": "c", "object": "response.compaction", "output": [SEARCH], "usage": DONE["usage"]}
    with Tracer("app", db=db) as tracer, tracer.trace("step"):
        responses = client(tracer, DONE, compacted).responses
        responses.create(prompt={"id": "pmpt_1"})
        responses.compact(model="gpt-4o", input="Hi")
    assert [(call.step, call.model, call.cost) for call in calls(store)] == [
        ("step", "openai:gpt-4o-2024-08-06", to_nano(0.0035)),
        ("step", "openai:gpt-4o", to_nano(0.0035)),
    ]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_background_response_is_charged_once_to_the_step_that_made_it(store, db, elsewhere):
    finished = DONE | {"background": True}
    with Tracer("app", db=db) as tracer, Tracer("worker", db=db) as worker:
        with tracer.trace("start"):
            client(tracer, QUEUED).responses.create(model="gpt-4o", input="Hi", background=True)
        tracer.flush()
        assert [call.estimated for call in calls(store)] == [1]
        for fetcher in (worker if elsewhere else tracer, worker):
            responses = client(fetcher, QUEUED, finished, finished).responses
            for _ in range(3):
                with fetcher.trace("poll"):
                    responses.retrieve("resp_1")
            fetcher.flush()
    [call] = calls(store)
    assert (call.workflow, call.step, call.cost, call.estimated) == ("app", "start", to_nano(0.0035), 0)
    assert rows(store, "SELECT name, cost, estimated FROM traces WHERE calls > 0") == [
        ("start", call.cost, 0)
    ]


def test_fetching_an_ordinary_response_costs_nothing(store, db):
    with Tracer("app", db=db) as tracer:
        client(tracer, DONE).responses.retrieve("resp_1")
    assert rows(store, "SELECT id FROM spans") == []


@pytest.mark.parametrize(
    ("more", "counted"),
    [
        ({}, True),
        ({"gen_ai.operation.name": "embeddings"}, True),
        ({"error.type": "APITimeoutError"}, True),
        ({"error.type": "502"}, True),
        ({"error.type": "429"}, False),
        ({"error.type": "ConnectTimeout"}, False),
        ({"gen_ai.operation.name": "create_agent"}, False),
    ],
)
def test_a_span_with_a_model_and_no_usage_is_a_call_of_unknown_cost(store, more, counted):
    send(store, [span(1, name="chat gpt-6-luna", attributes=LUNA | more)])
    assert ledger(store) == [("openai:gpt-6-luna", None, None, 0)] * counted


@pytest.mark.parametrize(("provider", "counted"), [("aws.bedrock", 1), ("anthropic", 0)])
@pytest.mark.parametrize("status", ["408", "424"])
def test_a_span_s_provider_decides_whether_its_error_is_billed(store, provider, counted, status):
    about = {"gen_ai.provider.name": provider, "gen_ai.request.model": "claude", "error.type": status}
    send(store, [span(1, name="chat claude", attributes=about)])
    assert len(ledger(store)) == counted


@pytest.mark.parametrize(
    ("listed", "costs"),
    [
        ([(1, None, LUNA), (2, 1, usage(10, 0))], [1000]),
        ([(1, None, usage(10, 0)), (2, 1, LUNA)], [1000]),
        ([(1, None, LUNA), (2, 1, LUNA)], [None]),
        ([(1, None, usage(20, 0)), (2, 1, LUNA), (3, 1, usage(10, 0))], [None, 1000]),
    ],
)
def test_nested_spans_count_such_a_call_once_in_any_order(store, listed, costs):
    for number, order in enumerate(itertools.permutations(listed), 1):
        trace = f"{number:032x}"
        for id, parent, attributes in order:
            send(store, [span(id, parent, attributes=attributes, trace=trace)])
        assert [call.cost for call in calls(store) if call.run_id == trace] == costs


@pytest.mark.parametrize("provider", [{"llm.system": "openai"}, {"llm.provider": "openai"}, {}])
def test_openinference_spans_are_priced(store, provider):
    attributes = provider | {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-4o",
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 100,
        "llm.token_count.prompt_details.cache_read": 400,
    }
    chain = {"openinference.span.kind": "CHAIN", "llm.model_name": "gpt-4o"}
    send(store, [span(1, name="answer"), span(2, 1, "ChatCompletion", attributes), span(3, attributes=chain)])
    assert [(call.step, call.model, call.cost) for call in calls(store)] == [
        ("answer", "openai:gpt-4o", to_nano(0.003))
    ]


@pytest.mark.parametrize("name", ["tuppence.usage", "tuppence.price"])
@pytest.mark.parametrize("value", ["{", '{"units": {"web_searches": -1}}', 7])
def test_a_malformed_attribute_of_ours_rejects_its_span(name, value):
    batch = decode([span(1, attributes=usage(1, 1) | {name: value})])
    assert (batch.rejected, name in batch.reason) == (1, True)


def test_a_tracer_takes_prices_from_a_configuration(store, tmp_path):
    config = tmp_path / "tuppence.yaml"
    config.write_text('prices: {"house:llama": {input: 1, output: 2}, "openai:gpt-4o": free}')
    with collector(store) as (url, _), Tracer("app", url=url, config=config) as tracer:
        tracer.current.record_cost(model="house:llama", input_tokens=1000, output_tokens=100)
        tracer.current.record_cost(model="house:llama", input_tokens=1000, cost_usd=0.5)
        client(tracer, DONE).responses.create(model="gpt-4o", input="Hi")
    assert [call.cost for call in calls(store)] == [to_nano(0.0012), to_nano(0.5), 0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prices: {llama: free}", "provider:model"),
        ('prices: {"a:b": {input: 1}}', "output"),
        ('prices: {"a:b": {input: -1, output: 1}}', "input"),
        ('prices: {"a:b": cheap}', "`free`, or"),
        ("prices: [1]", "keys and values"),
        ("price: {}", "unknown key"),
    ],
)
def test_a_bad_price_is_refused_with_its_place(db, tmp_path, text, said):
    (config := tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"own.yaml:1.*{said}"):
        Tracer("app", db=db, config=config)


def events(*data):
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in data)
    return httpx2.Response(200, content=iter([body.encode()]), headers={"content-type": "text/event-stream"})


def gemini(tracer, answer):
    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    options = genai.types.HttpOptions(base_url="http://127.0.0.1:9", httpx_client=http)
    return tracer.wrap(genai.Client(vertexai=False, api_key="k", http_options=options))


def test_geminis_searches_count_in_whichever_event_they_come(store, db):
    searched = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
    ended = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts}
    with (
        Tracer("app", db=db) as tracer,
        gemini(tracer, lambda _: events(searched, searched, ended)) as google,
    ):
        list(google.models.generate_content_stream(model="gemini-3.5-flash", contents="Hi"))
    assert ledger(store) == [("google:gemini-3.5-flash", to_nano(0.0304), None, 0)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_calls_whose_usage_is_not_read_make_the_total_partial(store, db):
    with Tracer("app", db=db) as tracer:
        wrapped = client(tracer, {"data": []}, {"text": "Hi"}, {}, {"choices": []}, {"results": []})
        wrapped.images.generate(model="gpt-image-1", prompt="A cat")
        assert wrapped.audio.transcriptions.create(model="whisper-1", file=b"sound").text == "Hi"
        wrapped.audio.speech.create(model="tts-1", voice="alloy", input="Hi")
        wrapped.completions.create(model="davinci-002", prompt="Hi")
        wrapped.moderations.create(input="Hi")
        with gemini(tracer, lambda _: httpx2.Response(200, json={"embeddings": []})) as google:
            google.models.embed_content(model="gemini-embedding-001", contents="Hi")
    models = ["gpt-image-1", "whisper-1", "tts-1", "davinci-002"]
    expected = [*(f"openai:{model}" for model in models), "google:gemini-embedding-001"]
    assert ledger(store) == [(model, None, None, 0) for model in expected]
    assert tuppence_json("costs")["cost_basis"] == "partial"


def test_such_a_call_is_counted_once_if_the_app_records_its_cost(store, db):
    with Tracer("app", db=db) as tracer, tracer.trace("draw") as draw:
        client(tracer, {"data": []}).images.generate(model="dall-e-3", prompt="A cat")
        draw.record_cost(model="openai:dall-e-3", cost_usd=0.04)
    assert ledger(store) == [("openai:dall-e-3", to_nano(0.04), None, 0)]


@pytest.mark.parametrize("sync", [True, False])
def test_a_stream_is_sent_as_the_app_wrote_it_if_the_server_refuses_to_report_usage(store, db, sync):
    asked = []

    def answer(request):
        asked.append("stream_options" in (body := json.loads(request.content)))
        if asked[-1] or not body["messages"]:
            cause = "Unknown parameter: 'stream_options'" if body["messages"] else "No messages"
            return httpx2.Response(400, json={"error": {"message": cause}})
        chunk = {"model": "gpt-4o", "choices": [{"delta": {"content": "Yes."}, "finish_reason": "stop"}]}
        streamed = events(chunk)
        return httpx2.Response(200, content=streamed.read(), headers=streamed.headers)

    sdk, http = (openai.AzureOpenAI, httpx2.Client) if sync else (openai.AsyncAzureOpenAI, httpx2.AsyncClient)
    settings = {"api_key": "k", "api_version": "2024-02-01", "azure_endpoint": "http://127.0.0.1:9"}

    async def chunks(messages):
        stream = azure.chat.completions.create(model="gpt-4o", messages=messages, stream=True)
        return list(stream) if sync else [chunk async for chunk in await stream]

    with Tracer("app", db=db) as tracer:
        azure = tracer.wrap(sdk(**settings, http_client=http(transport=httpx2.MockTransport(answer))))
        [chunk] = asyncio.run(chunks([{"role": "user", "content": "Hi"}]))
        with pytest.raises(openai.BadRequestError, match="No messages"):
            asyncio.run(chunks([]))
    assert (chunk.choices[0].delta.content, asked) == ("Yes.", [True, False, True])
    assert [(call.model, call.estimated) for call in calls(store)] == [("azure:gpt-4o", 1)]


CLAUDE = {"gen_ai.provider.name": "anthropic", "gen_ai.request.model": "claude-sonnet-4-6"}
WRITTEN = {"gen_ai.usage.input_tokens": 51_000, "gen_ai.usage.cache_write.input_tokens": 50_000}
FLASH = {"gen_ai.provider.name": "gcp.gemini", "gen_ai.request.model": "gemini-2.5-flash"}


@pytest.mark.parametrize(
    ("more", "usd", "unpriced"),
    [
        (WRITTEN | {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 40_000}, 0.282, None),
        (WRITTEN | {"gen_ai.usage.details.ephemeral_1h_input_tokens": 40_000}, 0.282, None),
        ({"anthropic.usage.compaction.input_tokens": 100_000}, 0.3045, None),
        ({"gen_ai.usage.details.web_search_requests": 5}, 0.0545, None),
        ({"gen_ai.usage.server_tool_use.web_search_requests": 5}, 0.0545, None),
        (FLASH | {"gen_ai.usage.details.web_search_requests": 5}, 0.03555, None),
        ({"anthropic.response.service_tier": "priority"}, 0.0045, "service_tier=priority"),
        ({"gen_ai.usage.video_seconds": 4}, 0.0045, "video_seconds"),
        ({"gen_ai.usage.total_tokens": 1100, "gen_ai.usage.details.message_iterations": 1}, 0.0045, None),
        ({"llm.usage.total_tokens": 1100, "anthropic.response.service_tier": "standard"}, 0.0045, None),
    ],
)
def test_units_in_other_libraries_spans_are_priced_or_named(store, more, usd, unpriced):
    send(store, [span(1, attributes=usage(1000, 100) | CLAUDE | more)])
    assert [(call.cost, call.unpriced_units) for call in calls(store)] == [(to_nano(usd), unpriced)]
