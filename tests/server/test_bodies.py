"""Bodies far past the limits, and large ones below them, sent to `tuppence serve` under a cap on memory."""

import contextlib
import gzip
import http.client
import json
import re
import select
import socket
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.flows import write
from tests.support.server import serving_process
from tests.tracing.samples import START, otlp, span, usage
from tuppence.tracing.ingest import JSON, PROTOBUF

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's data")

MIB = 2**20
MEMORY = 1024 * MIB
RUN_ROUTES = ["/agent", "/v1/runs", "/v1/chat/completions"]
RUN_ROUTES += [f"/v1/runs/any/{action}" for action in ("resume", "approve", "reject", "feedback")]
RUN_ROUTES += ["/v1/calls/any/feedback"]
SPAN_ROUTES = ["/v1/traces", "/v1/ingest"]
JSON_ROUTES = RUN_ROUTES + SPAN_ROUTES
ROUTES = [*JSON_ROUTES, "/v1/files"]


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    import resource

    folder = tmp_path_factory.mktemp("bodies")
    workflow = write(folder, {"id": "size", "value": "{{ input | length }}"})
    with serving_process(workflow, "--db", folder / "store.db") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        yield server


@pytest.fixture
def server(capped):
    yield capped
    assert capped.http.post("/agent", json={"message": "alive"}).json()["response"] == 5


def post(server, route, body, kind=JSON, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    reply = server.http.post(route, content=body, headers={"Content-Type": kind, **headers})
    return reply.status_code, reply.content.decode(errors="replace")


def refused(reply, status, words):
    assert (reply[0], words in reply[1]) == (status, True), reply[1][:300]


@contextlib.contextmanager
def begun(server, route, header):
    """A connection on which the head of a request has been sent."""
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=120) as line:
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {JSON}\r\n{header}\r\n\r\n"
        line.sendall(head.encode())
        yield line


def reply_on(line):
    with http.client.HTTPResponse(line) as reply:
        reply.begin()
        return reply.status, reply.read().decode()


def protobuf(spans, resource=None):
    def pairs(values):
        return [{"key": key, "value": {"string_value": value}} for key, value in (values or {}).items()]

    listed = [
        {"trace_id": b"t" * 16, "span_id": number.to_bytes(8), "start_time_unix_nano": START * 10**9}
        | {"attributes": pairs(values)}
        for number, values in enumerate(spans, 1)
    ]
    sender = {"resource": {"attributes": pairs(resource)}, "scope_spans": [{"spans": listed}]}
    return ExportTraceServiceRequest(resource_spans=[sender]).SerializeToString()


def ladger(count, first=None, **keys):
    spans = [{"id": n, "parentId": 1, "startTime": START * 1000} for n in range(1, count + 1)]
    spans[0] |= first or {}
    return {"flowName": "shop", "spans": spans, **keys}


def nested(*fields, inner=b""):
    """Protobuf messages, each in the field of that number of the one before."""
    heads, size = [], len(inner)
    for field in reversed(fields):
        head, rest = bytearray([field << 3 | 2]), size
        while rest > 127:
            head.append(rest & 127 | 128)
            rest >>= 7
        heads.append(head + bytes([rest]))
        size += len(heads[-1])
    return b"".join(reversed(heads)) + inner


def test_these_are_all_the_routes_that_take_a_body(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    found = [path for path in paths if any("requestBody" in route for route in paths[path].values())]
    assert sorted(re.sub(r"{\w+}", "any", path) for path in found) == sorted(ROUTES)


@pytest.mark.parametrize("route", ROUTES)
def test_a_huge_length_is_refused_before_any_of_the_body_is_sent(server, route):
    with begun(server, route, f"Content-Length: {10**15}") as line:
        refused(reply_on(line), 413, "the body is over")


@pytest.mark.parametrize("route", ROUTES)
def test_an_endless_body_is_refused_and_then_cut_off(server, route):
    chunk = b"%x\r\n%s\r\n" % (MIB, b" " * MIB)
    with begun(server, route, "Transfer-Encoding: chunked") as line:
        while not select.select([line], [], [], 0)[0]:
            line.sendall(chunk)
        refused(reply_on(line), 413, "the body is over")
        with pytest.raises(ConnectionError):
            for _ in range(2 * MEMORY // MIB):
                line.sendall(chunk)


@pytest.mark.parametrize("route", ROUTES)
def test_a_body_that_unpacks_to_gigabytes_is_refused(server, route):
    body = gzip.compress(b" " * 40 * MIB) * 100
    expected = (413, "once unpacked") if route in SPAN_ROUTES else (415, "uncompressed")
    refused(post(server, route, body, **{"Content-Encoding": "gzip"}), *expected)


@pytest.mark.parametrize("filler", [gzip.compress(b""), b"\0"], ids=["parts", "padding"])
def test_a_packed_body_that_holds_nothing_is_refused(server, filler):
    body = gzip.compress(b"") + filler * (30 * MIB // len(filler))
    refused(post(server, "/v1/traces", body, **{"Content-Encoding": "gzip"}), 400, "cannot be unpacked")


@pytest.mark.parametrize("route", JSON_ROUTES)
@pytest.mark.parametrize("opening", [b"[", b'{"a":'])
def test_deep_json_is_refused(server, route, opening):
    refused(post(server, route, b'{"input":' + opening * 100_000), 400, "nested too deeply")


def test_json_just_within_the_depth_is_run(server):
    status, reply = post(server, "/v1/runs", b'{"wait":true,"input":' + b"[" * 199 + b"]" * 199 + b"}")
    assert (status, json.loads(reply)["output"]) == (200, 1), reply


def test_deep_protobuf_is_refused(server):
    body = nested(1, 2, 2, 9, 2, *(5, 1) * 100_000)  # down to a span's attribute, then lists in lists
    refused(post(server, "/v1/traces", body, PROTOBUF), 400, "nested too deeply")


@pytest.mark.parametrize("route", JSON_ROUTES)
def test_millions_of_values_are_refused(server, route):
    body = b'{"messages":[' + b"{}," * 2_700_000 + b"{}]}"
    refused(post(server, route, body), 413, "values")


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("/v1/runs", lambda many: many, "2,000 fields"),
        ("/v1/runs/any/approve", lambda many: many, "2,000 fields"),
        ("/v1/runs", lambda many: {"attributes": many}, "attributes"),
        ("/v1/runs", lambda many: {"attributes": dict.fromkeys(many, 1)}, "attributes"),
        ("/v1/chat/completions", lambda many: {"model": "test", "messages": [*many]}, "messages.0"),
        ("/v1/chat/completions", lambda many: {"messages": [{"content": [*many]}]}, "model"),
        ("/v1/chat/completions", lambda many: {"metadata": many}, "model"),
    ],
)
def test_a_great_many_wrong_fields_get_one_short_error(server, route, body, words):
    reply = post(server, route, body(dict.fromkeys(map(str, range(450_000)))))
    refused(reply, 400, words)
    assert len(reply[1]) < 1000


@pytest.mark.parametrize(
    ("route", "kind", "body", "words"),
    [
        ("/v1/traces", JSON, lambda: otlp([{}] * 900_000), "100,000 spans"),
        ("/v1/traces", PROTOBUF, lambda: protobuf([{}] * 150_000), "100,000 spans"),
        ("/v1/ingest", JSON, lambda: ladger(300_000), "100,000 spans"),
        ("/v1/traces", PROTOBUF, lambda: b"\x0a\x00" * 1_900_000, "100,000 resources"),
        ("/v1/traces", JSON, lambda: {"resourceSpans": [{}] * 900_000}, "100,000 resources"),
        ("/v1/traces", JSON, lambda: otlp([span(1) | {"attributes": [{}] * 3_000_000}]), "values"),
        ("/v1/traces", PROTOBUF, lambda: nested(1, 2, 2, inner=b"\x4a\x00" * 15_000_000), "values"),
        ("/v1/ingest", JSON, lambda: ladger(1, {"attributes": dict.fromkeys(range(2_100_000), 0)}), "values"),
    ],
)
def test_too_many_spans_or_attributes_are_refused(server, route, kind, body, words):
    refused(post(server, route, body(), kind), 413, words)


def test_attributes_that_thousands_of_spans_would_each_carry_are_refused(server):
    wide = {f"{n}{'é' * 198}": "é" * 200 for n in range(64)}
    refused(post(server, "/v1/ingest", ladger(50_000, {"attributes": wide})), 413, "carry")
    refused(post(server, "/v1/traces", protobuf([{}] * 50_000, wide), PROTOBUF), 413, "carry")
    assert not server.http.get("/v1/traces?workflow=shop").json()["traces"]


def test_large_batches_that_come_all_at_once_are_asked_for_again(server):
    body = json.dumps(ladger(1, flowName="crowd")).encode().ljust(30 * MIB)
    with contextlib.ExitStack() as stack:
        header, lines = f"Content-Length: {len(body)}", []
        for _ in range(40):
            lines.append(stack.enter_context(begun(server, "/v1/ingest", header)))
            lines[-1].sendall(body[:-1])
        for line in lines:
            with contextlib.suppress(ConnectionError):
                line.sendall(body[-1:])
        replies = dict(map(reply_on, lines))
    assert replies.keys() == {200, 503}
    assert "Send it again" in replies[503]
    assert post(server, "/v1/ingest", body)[0] == 200


def test_a_long_name_is_not_copied_to_each_span(server):
    status, reply = post(server, "/v1/ingest", ladger(5000, flowName="f" * 10 * MIB, sessionId="é" * MIB))
    assert status == 200, reply
    trace = server.http.get(f"/v1/traces/{json.loads(reply)['traceId']}").json()
    assert (trace["workflow_id"], trace["session"], trace["span_count"]) == ("f" * 200, "é" * 200, 5000)


def test_a_prompt_that_is_json_of_millions_of_values_is_kept_as_text(server):
    prompt = "[" + "{}," * 10_000_000 + "{}]"
    assert post(server, "/v1/traces", protobuf([{"gen_ai.input.messages": prompt}]), PROTOBUF) == (200, "")
    assert server.http.get(f"/v1/traces/{'74' * 16}").json()["spans"][0]["content"] == {"input": prompt}


def test_long_text_and_long_lists_below_the_limits_are_run(server):
    text = 'He said, "well, [no], {maybe}, yes".\n' * 200_000
    rows = [{"id": n, "name": f"Customer {n}", "tags": ["a", "b"]} for n in range(50_000)]
    talk = [{"role": role, "content": "Hello " * 50} for role in ("assistant", "user")] * 10_000
    assert server.http.post("/agent", json={"message": text}).json()["response"] == len(text)
    assert server.http.post("/v1/runs", json={"input": rows, "wait": True}).json()["output"] == len(rows)
    chat = server.http.post("/v1/chat/completions", json={"model": "test", "messages": talk})
    assert chat.json()["choices"][0]["message"]["content"] == "300"


def test_a_large_ordinary_batch_is_stored_and_charged(server):
    labels = {f"label.{n}": f"value {n}" for n in range(6)}
    listed = [
        span(n, None, "reply", usage(1000, 100) | labels, trace=f"{n // 10 + 1:032x}")
        for n in range(1, 25_001)
    ]
    body = gzip.compress(otlp(listed, "large"), 1)
    assert post(server, "/v1/traces", body, **{"Content-Encoding": "gzip"}) == (200, "{}")
    assert server.http.get("/v1/metrics?workflow=large").json()["total_usd"] == 3.75
