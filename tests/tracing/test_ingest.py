import base64
import copy
import gzip
import json
import random

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.tracing.samples import LUNA, START, TRACE, calls, costing, decode, otlp, rows, span, usage
from tuppence.store.store import open_store
from tuppence.store.tracing import spans, traces
from tuppence.tracing import ingest
from tuppence.tracing.ingest import JSON, PROTOBUF, TooLarge, Undecodable, Unsupported

NESTED = {"kvlistValue": {"values": [{"key": "k", "value": {"arrayValue": {"values": [{"intValue": "7"}]}}}]}}
SAMPLE = [
    span(1, None, "root", {"on": True}, status={"code": 2, "message": "no"}),
    span(2, 1, "x", usage(9, 1)),
]
SAMPLE[0]["attributes"].append({"key": "nested", "value": NESTED})
LADGER = {
    "flowName": "support",
    "sessionId": "s1",
    "spans": [
        {
            "id": "child",
            "parentId": "top",
            "name": "classify",
            "startTime": START * 1000,
            "endTime": START * 1000 + 250,
            "attributes": {"intent": "question"},
            "costEvent": {
                "provider": "openai",
                "model": "gpt-6-luna",
                "inputTokens": 1000,
                "outputTokens": 100,
            },
        }
    ],
}


def protobuf(listed):
    ids = ("traceId", "spanId", "parentSpanId")
    listed = [s | {key: base64.b64encode(bytes.fromhex(s[key])).decode() for key in ids} for s in listed]
    return ParseDict(json.loads(otlp(listed)), ExportTraceServiceRequest()).SerializeToString()


def test_protobuf_json_and_gzip_give_the_same_spans():
    shouted = [s | {"traceId": TRACE.upper(), "unknownField": 1} for s in SAMPLE]
    batch = ingest.decode_otlp(otlp(shouted), "Application/JSON; charset=utf-8")
    assert batch == ingest.decode_otlp(ingest.inflate(gzip.compress(protobuf(SAMPLE)), "gzip"), PROTOBUF)
    root, child = batch.spans
    assert (root.trace_id, root.error, root.attributes) == (TRACE, "no", {"on": True, "nested": {"k": [7]}})
    assert (child.parent, child.started_at, child.report.cost) == (root.id, START, 1400)


@pytest.mark.parametrize(("body", "kind"), [(b"", PROTOBUF), (b"{}", JSON), (b"\xef\xbb\xbf{}", JSON)])
def test_an_empty_request_is_a_success(body, kind):
    assert ingest.decode_otlp(body, kind) == ingest.SpanBatch()


def test_size_is_limited_after_unpacking():
    assert len(ingest.inflate(gzip.compress(bytes(1000)), "gzip", 1000)) == 1000
    for body, encoding in ((gzip.compress(bytes(600)) * 2, "gzip"), (bytes(1001), None)):
        with pytest.raises(TooLarge, match="1,000 bytes"):
            ingest.inflate(body, encoding, 1000)
    with pytest.raises(TooLarge, match="100,000 spans"):
        decode([{}] * 100_001)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: ingest.inflate(gzip.compress(b"abc")[:-6], "gzip"), Undecodable, "cannot be unpacked"),
        (lambda: ingest.inflate(b"", "br"), Unsupported, "'br'"),
        (lambda: ingest.decode_otlp(b"", "text/plain"), Unsupported, "text/plain"),
        (lambda: ingest.decode_otlp(b"{}", PROTOBUF), Undecodable, "protobuf"),
        (lambda: ingest.decode_otlp(b"[" * 100_000, JSON), Undecodable, "nested"),
        (lambda: ingest.decode_otlp(b'{"resourceSpans": 3}', JSON), Undecodable, "must be a list"),
        (lambda: ingest.decode_otlp(b'{"resource_spans": []}', JSON), Undecodable, "lowerCamelCase"),
        (lambda: ingest.decode_ladger(b'{"spans": []}'), Undecodable, "flowName"),
        (lambda: ingest.decode_ladger(b"\xff"), Undecodable, "not JSON"),
    ],
)
def test_an_unusable_body_is_refused_with_its_cause(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (span(2, trace="0" * 32), "traceId"),
        (span(2, spanId="q6urq6urq6s="), "spanId"),
        (span(2, startTimeUnixNano=2**64), "startTimeUnixNano"),
        (span(2, attributes=usage(-1, 1)), "input_tokens"),
        (span(2, attributes=usage(1, 10**400)), "output_tokens"),
        (span(2, attributes=costing(float("nan"))), "cost"),
        (span(2, attributes=costing(1e18)), "cost"),
        ("text", "object"),
    ],
)
def test_a_bad_span_is_rejected_and_the_others_are_kept(bad, words):
    batch = decode([span(1), bad])
    assert (len(batch.spans), batch.rejected) == (1, 1)
    assert batch.reason.startswith("span 2: ") and words in batch.reason


def test_old_attribute_names_and_counts_beside_their_totals_are_understood():
    old = {"gen_ai.system": "OpenAI", "gen_ai.response.model": "gpt-6-luna"}
    old |= {"gen_ai.usage.prompt_tokens": 2000, "gen_ai.usage.cache_read_input_tokens": 8000}
    old |= {"gen_ai.usage.completion_tokens": 50, "gen_ai.usage.reasoning.output_tokens": 950}
    new = {"gen_ai.usage.cache_read.input_tokens": 8000, "gen_ai.usage.reasoning.output_tokens": 950}
    first, second = decode([span(1, attributes=old), span(2, attributes=usage(10_000, 1000, **new))]).spans
    assert first.report[:7] == second.report[:7]


@pytest.mark.parametrize(
    ("change", "cost"),
    [
        ({"gen_ai.request.model": "unheard-of"}, None),
        ({"gen_ai.provider.name": "my-server"}, None),
        ({"gen_ai.provider.name": "ollama"}, 0),
        ({"tuppence.cost_usd": 0}, 0),
    ],
)
def test_an_unknown_price_is_not_zero(change, cost):
    assert decode([span(1, attributes=usage(10, 10) | change)]).spans[0].report.cost == cost


def test_headers_that_hold_keys_are_not_kept():
    secrets = {"http.request.header.authorization": "Bearer k", "openai.api_key": "k"}
    secrets |= dict.fromkeys(("accessToken", "client_secret", "AWS_SECRET_ACCESS_KEY", "x-auth-token"), "k")
    harmless = LUNA | {"time_to_first_token": 0.2, "cache_key": "a"}
    assert decode([span(1, attributes=harmless | secrets)]).spans[0].attributes == harmless


def test_keys_inside_an_attribute_are_not_kept():
    request = {"headers": {"Authorization": "Bearer k", "accept": "*/*"}, "tries": [{"apiKey": "k", "n": 1}]}
    sent = {"id": "a", "startTime": START * 1000, "attributes": {"request": request}}
    (kept,) = ingest.decode_ladger(json.dumps({"flowName": "shop", "spans": [sent]}).encode()).spans
    assert kept.attributes == {"request": {"headers": {"accept": "*/*"}, "tries": [{"n": 1}]}}


def test_ladgers_children_join_a_parent_from_a_later_batch(store):
    top = {"id": "top", "name": "chat", "startTime": START * 1000, "endTime": START * 1000 + 900}
    top |= {"parentId": None, "attributes": {"customer": "acme"}, "costEvent": {"costUsd": 0.00015}}
    batches = [
        ingest.decode_ladger(json.dumps(b).encode()) for b in (LADGER, LADGER | {"spans": [top]}, LADGER)
    ]
    assert [store.write_sync(lambda db, b=batch: spans.add(db, b.spans)) for batch in batches] == [1, 1, 0]
    (call,) = calls(store)
    assert call[1:4] == (batches[0].trace_id, "support", "classify")
    assert (call.cost, call.duration) == (150_000, 0.25)
    assert json.loads(call.attributes) == {"intent": "question", "customer": "acme", "session.id": "s1"}


def test_a_ladger_call_without_figures_has_an_unknown_cost():
    bare = LADGER["spans"][0] | {"costEvent": {"provider": "openai", "model": "gpt-6-luna"}}
    report = ingest.decode_ladger(json.dumps(LADGER | {"spans": [bare]}).encode()).spans[0].report
    assert (report.model, report.cost) == ("openai:gpt-6-luna", None)


ODD = [
    None,
    True,
    -1,
    0,
    2**63,
    10**400,
    1e308,
    float("nan"),
    float("-inf"),
    "",
    "\0\ud800",
    "x" * 5000,
    "1e9",
]
ODD += [[], [[None]], {}, {"a": {}}, json.loads("[" * 200 + "]" * 200)]


def variations(document):
    """The document with each of its values in turn replaced by each odd one."""

    def places(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        return [place for key in keys for place in [(value, key), *places(value[key])]]

    document = copy.deepcopy(document)
    for owner, key in places(document):
        original = owner[key]
        for owner[key] in ODD:
            yield json.dumps(document).encode()
        owner[key] = original


def damaged(body):
    rng = random.Random(1)
    for _ in range(1500):
        changed = bytearray(body)
        changed[rng.randrange(len(body))] = rng.randrange(256)
        yield bytes(changed)


@pytest.mark.parametrize(
    ("bodies", "read"),
    [
        (lambda: variations(json.loads(otlp(SAMPLE))), lambda body: ingest.decode_otlp(body, JSON)),
        (lambda: variations(LADGER), ingest.decode_ladger),
        (lambda: damaged(protobuf(SAMPLE)), lambda body: ingest.decode_otlp(body, PROTOBUF)),
    ],
    ids=["json", "ladger", "protobuf"],
)
def test_odd_input_is_refused_clearly_or_stored_cleanly(bodies, read):
    refused = 0
    with open_store(":memory:") as store:
        for number, body in enumerate(bodies()):
            try:
                batch = read(body)
            except Undecodable as error:
                refused += bool(str(error).encode())
                continue
            batch.reason.encode()
            apart = [s._replace(trace_id=str(number)) for s in batch.spans]
            store.write_sync(lambda db, apart=apart: spans.add(db, apart))
            json.dumps(store.read_sync(lambda db, id=str(number): traces.get(db, id)), allow_nan=False)
        stored = [
            value
            for table in ("spans", "calls")
            for row in rows(store, f"SELECT * FROM {table}")
            for value in row
        ]
    assert refused and stored
    assert not any("\0" in value for value in stored if isinstance(value, str))
