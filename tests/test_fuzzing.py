"""Whatever our own parsers are given, they read it or name the fault. They never crash."""

import contextlib
import io
import json
import struct
import zipfile
import zlib
from datetime import datetime

import openpyxl
import pytest

from tests.support.flows import flow, query
from tests.support.fuzzing import changed_json, changed_text, in_chunks, rounds
from tests.support.gateway import HI, gateway, ledger, variables
from tests.support.provider import Answer, Provider, stream
from tuppence.batch.rows import Rows
from tuppence.errors import StepError, UsageError
from tuppence.providers.wire.event_stream import BinaryFraming
from tuppence.providers.wire.framing import Framing
from tuppence.providers.wire.reader import GARBLED
from tuppence.workflow import templates

MARKS = [
    *(bytes([byte]) for byte in b"\n\r\t\0\xff\xc3 \"',;:{}[]<>&\\/=-0e."),
    b"\xef\xbb\xbf",
    b"\r\n",
    b"9" * 5000,
]
EVENTS = (
    b'event: a\ndata: {"a": 1}\n\n: ping\n\ndata: {"b":\ndata: 2}\r\n\r\nerror: {"c": 3}\n\ndata: [DONE]\n\n'
)


def framed(framing, chunks):
    return [*(event for chunk in chunks for event in framing.feed(chunk)), *framing.end()], framing.document


@pytest.mark.parametrize("kind", ["text/event-stream", "application/x-ndjson"])
def test_a_stream_reads_the_same_however_it_is_cut(kind):
    for chance in rounds(500):
        data = changed_text(chance, EVENTS, [*MARKS, b"data:", b"\n\n", b"[DONE]"])
        whole = framed(Framing(kind), [data])
        assert framed(Framing(kind), in_chunks(chance, data)) == whole, data
        assert framed(Framing(kind), data.replace(b"\n\n", b"\n\n\x01").split(b"\x01")) == whole, data


def test_so_does_a_binary_stream_whose_checksums_hold():
    def outcome(chunks):
        try:
            return framed(BinaryFraming(), chunks)
        except GARBLED as error:
            return type(error)

    for chance in rounds(500):
        good = chance.choice([b"\x0b:event-type\x07\x00\x05chunk", b"\x0f:exception-type\x07\x00\x01x"])
        headers = changed_text(chance, good, MARKS) if chance.random() < 0.5 else good
        payload = json.dumps(changed_json(chance, {"bytes": "e30=", "message": "no"})).encode()
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
        data = (frame + zlib.crc32(frame).to_bytes(4)) * 2
        assert outcome(in_chunks(chance, data)) == outcome([data]), data


TEMPLATES = [
    "Dear {{.input.name}}, {{ .input.tags.0 }} and {{input['name']}}",
    "{% for t in input.tags if t %}{{ loop.index }}: {{ t | upper }}{% else %}none{% endfor %}",
    "{% if input.n > 1 and not my-step.ok %}{{ input.n * 2 // 3 }}{% elif x is defined %}b{% endif %}",
    "{% set a, b = 1, 2 %}{% raw %}{{ x }}{% endraw %}{{ {'k': [a, b][1:]} | tojson }}{# note #}",
    "{{ input.tags | map('trim') | join(', ') ~ input.name.split('n')[0] | default('x') }}",
    "{{ input.n | float | round(1) if input.name in ['Ann'] else range(3) | sum }}",
]
SYNTAX = [
    *"{}%#.|()[]'\"\\-~*,:=\n \0é٣²\ud83d",
    *(
        "{{",
        "}}",
        "{%",
        "%}",
        "**",
        "1e999",
        "9" * 5000,
        " if ",
        " not ",
        "loop",
        "none",
        "self",
        "_parts",
        "caller",
    ),
    *(
        "{% break %}",
        "{% macro m() %}",
        "{% endfor %}",
        "{% set loop = 1 %}",
        "|int",
        "|sort",
        "a=1,a=2",
        "'\\N{x}'",
    ),
]


def test_a_template_gives_json_or_names_its_fault():
    names, rendered = {"input": {"name": "Ann", "tags": ["a", " b"], "n": 7}, "my-step": {"ok": False}}, 0
    for chance in rounds(1500):
        text = changed_text(chance, chance.choice(TEMPLATES), SYNTAX)
        for use in (templates.render_value, templates.evaluate):
            with contextlib.suppress(StepError):
                list(templates.paths_needed(text, use is templates.evaluate))
                json.dumps(use(text, names), allow_nan=False)
                rendered += 1
            text = text.strip("{}")
    assert rendered > 100


TABLE = 'Tickets,,\nid,text,amount\n1,"Twice, ""really""\nyes",12.5\n2,Café,"1,234.5"\nTotal,,1247\n'
FILES = {
    "rows.csv": TABLE.encode(),
    "rows.tsv": TABLE.replace(",", "\t").encode("utf-8-sig"),
    "rows.jsonl": b'{"id": 1, "text": "a", "amount": 1.5}\n{"id": 2, "text": ["\\u00e9"], "amount": "2,5"}\n',
    "rows.json": b'[{"id": 1, "text": "a", "amount": 1e3},\n {"id": 2, "text": {"b": null}, "amount": 2}]',
}


def could_read(path):
    try:
        json.dumps([row.values for row in Rows(path, ["text"], numeric=["amount"])], allow_nan=False)
    except UsageError as error:
        assert path.name in str(error)
        return False
    return True


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_rows_is_read_or_named(tmp_path, name):
    outcomes = set()
    for chance in rounds(300):
        pieces = [*MARKS, b"sep=;\n", b"NaN", b"1e999", b"\\ud83d", b"9" * 400]
        (tmp_path / name).write_bytes(changed_text(chance, FILES[name], pieces))
        outcomes.add(could_read(tmp_path / name))
    assert outcomes == {True, False}


def test_so_is_a_workbook(tmp_path):
    book, path, outcomes = openpyxl.Workbook(), tmp_path / "rows.xlsx", set()
    for row in (["id", "text", "amount"], [1, "a", datetime(2026, 1, 2)], [True, "=A2", 2.5], [3, "b", 4]):
        book.active.append(row)
    book.active.merge_cells("A3:A4")
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if "theme" not in name}
    odd = [
        b"",
        b"-1",
        b"0",
        b"1e999",
        b"nan",
        b"9" * 20,
        b"9" * 400,
        b"s",
        b"d",
        b"b",
        b"XFE1",
        b"A0",
        b"C9:A1",
        b"x",
    ]
    for chance in rounds(300):
        name = chance.choice([*parts, *["xl/worksheets/sheet1.xml"] * 12])
        quote = chance.choice((b'"', b'"', b"v>"))
        values = parts[name].split(quote)
        if len(values) > 2:
            values[chance.randrange(1, len(values), 2)] = chance.choice(odd) + b"</" * (quote == b"v>")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for part, content in (parts | {name: quote.join(values)}).items():
                archive.writestr(part, content)
        if chance.random() < 0.3:
            path.write_bytes(
                bytes(b if chance.random() > 0.002 else chance.randrange(256) for b in path.read_bytes())
            )
        outcomes.add(could_read(path))
    assert outcomes == {True, False}


IMAGE, SCHEMA = (
    "data:image/png;base64,iVBORw0KGgo=",
    {"type": "object", "properties": {"a": {"type": "string"}}},
)
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief"},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": IMAGE}}],
        },
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": SCHEMA}}],
    "tool_choice": "auto",
    "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    "stream_options": {"include_usage": True},
    "max_tokens": 50,
    "n": 1,
    "stop": ["."],
    "temperature": 0.5,
    "user": "u",
    "stream": True,
}
RESPONSES = {
    "input": [
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image", "image_url": IMAGE}],
        },
        {"type": "function_call_output", "call_id": "c", "output": "1"},
    ],
    "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
    "text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}},
    "instructions": "Be brief",
    "max_output_tokens": 50,
    "previous_response_id": None,
    "conversation": None,
    "store": False,
    "stream": True,
    "service_tier": "auto",
    "reasoning": {"effort": "low"},
}
SOURCE = {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}
MESSAGES = {
    "system": [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image", "source": SOURCE}]}
    ],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
    "thinking": {"type": "enabled", "budget_tokens": 20},
    "max_tokens": 50,
    "metadata": {"user_id": "u"},
    "stream": True,
}
OPENAI, CLAUDE = "openai:gpt-4o", "anthropic:claude-sonnet-5-5"
REQUESTS = {
    "chat": ("/v1/chat/completions", OPENAI, CHAT),
    "translated": ("/v1/chat/completions", CLAUDE, CHAT),
    "responses": ("/v1/responses", OPENAI, RESPONSES),
    "messages": ("/v1/messages", CLAUDE, MESSAGES),
    "embeddings": ("/v1/embeddings", "openai:text-embedding-3-small", {"input": ["a", [1]], "dimensions": 8}),
}
CAPPED = {"capture": True, "cache": "1h", "budgets": [{"limit": 10**6, "per": "day"}]}


def crashes(caplog):
    return sorted({r.exc_text[-400:] for r in caplog.records if r.exc_info})


def post(served, path, body):
    with contextlib.suppress(Exception):  # a crash in mid-stream drops the connection, and is in the log
        return served.http.post(path, content=json.dumps(body)).status_code


@pytest.mark.parametrize(("path", "model", "good"), REQUESTS.values(), ids=REQUESTS)
def test_the_gateway_answers_any_body_and_holds_nothing_afterwards(tmp_path, caplog, path, model, good):
    def answer(asked):
        return Answer(body={"data": [], "usage": {"prompt_tokens": 1}}) if "embed" in path else lenient(asked)

    with Provider(answer) as provider, gateway(provider, tmp_path, **CAPPED) as served:
        statuses = {post(served, path, {"model": model, **changed_json(c, good)}) for c in rounds(60)}
    assert not crashes(caplog), "\n\n".join(crashes(caplog))
    assert {200, 400} <= statuses <= {200, 400, 402, 502}
    assert query("SELECT * FROM holds") == []


@pytest.mark.parametrize("model", [CLAUDE, "google:gemini-2.5-flash"])
def test_so_does_one_that_translates_any_schema(tmp_path, caplog, model):
    inner = {"a": {"$ref": "#/$defs/a"}, "b": {"type": "array", "items": {"anyOf": [{"enum": ["x"]}]}}}
    good = {"type": "object", "properties": inner, "required": ["a"], "$defs": {"a": {"type": ["string"]}}}

    def asking(chance):
        function = {"name": "f", "parameters": (schema := changed_json(chance, good))}
        wanted = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
        tools = {"tools": [{"type": "function", "function": function}]}
        return {"model": "other", "messages": HI, **chance.choice((wanted, tools))}

    with Provider("{}") as provider:
        models = {"other": provider.model(model, price="free")}
        with gateway(provider, tmp_path, models=models) as served:
            statuses = {post(served, "/v1/chat/completions", asking(c)) for c in rounds(100)}
    assert not crashes(caplog), "\n\n".join(crashes(caplog))
    assert statuses == {200, 400}


USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
COUNTS = {"input_tokens": 9, "output_tokens": 2, "cache_read_input_tokens": 1, "input_tokens_details": {}}
ITEM = {"id": "m", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
REPLY = {"id": "r", "model": "gpt-4o", "status": "completed", "output": [ITEM], "usage": COUNTS}
STREAMS = {
    "/v1/chat/completions": [
        {
            "id": "r",
            "model": "gpt-4o",
            "choices": [{"index": 0, "delta": {"role": "assistant", "content": "Hi"}}],
        },
        {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, **CALL}]}, "finish_reason": "stop"}]},
        {"choices": [], "usage": USAGE, "service_tier": "default"},
        "[DONE]",
    ],
    "/v1/responses": [
        {"type": "response.created", "response": {"id": "r", "model": "gpt-4o"}},
        {"type": "response.output_text.delta", "item_id": "m", "delta": "Hi"},
        {"type": "response.completed", "response": REPLY},
    ],
    "/v1/messages": [
        {
            "type": "message_start",
            "message": {"id": "r", "model": "claude-sonnet-5-5", "content": [], "usage": COUNTS},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ],
}


def lenient(asked):
    """A good reply, whatever was asked."""
    return stream(*next(events for path, events in STREAMS.items() if path[3:] in asked.path))


@pytest.mark.parametrize("name", ["chat", "translated", "responses", "messages"])
def test_the_gateway_charges_any_stream_and_repeats_it_safely(tmp_path, caplog, name):
    (path, model, _), chances = REQUESTS[name], list(rounds(40))
    good = STREAMS["/v1/messages" if model == CLAUDE else path]
    with (
        Provider(lambda asked: stream(*changed_json(chance, good))) as provider,
        gateway(provider, tmp_path, **CAPPED) as served,
    ):
        for number, chance in enumerate(chances):  # noqa: B007
            asked = (
                {"input": str(number)}
                if name == "responses"
                else {"messages": [HI[0] | {"content": str(number)}]}
            )
            for streamed in (True, False):
                post(
                    served,
                    path,
                    {"model": model, "stream": streamed, "max_tokens": 50, "store": False, **asked},
                )
    assert not crashes(caplog), "\n\n".join(crashes(caplog))
    assert query("SELECT * FROM holds") == []
    assert len(ledger()) >= len(chances) * 0.9
    assert all(call.cost >= 0 for call in ledger())


@pytest.mark.parametrize(
    ("model", "path"),
    [("compatible:a", "/v1/chat/completions"), (OPENAI, "/v1/responses"), (CLAUDE, "/v1/messages")],
)
def test_a_run_takes_any_stream_or_blames_the_provider(monkeypatch, model, path):
    with Provider(lambda asked: stream(*changed_json(chance, STREAMS[path]))) as provider:
        for name, value in variables(provider).items():
            monkeypatch.setenv(name, value)
        spec = provider.model(model, price="free") if model == "compatible:a" else model
        steps = [
            {"id": f"s{n}", "model": spec, "retry_policy": {"max_attempts": 1}}
            for n, _ in enumerate(rounds(40))
        ]
        chance = next(rounds(1))
        result = flow(*steps, concurrency=1).run_sync("Hi")
    errors = {step.error for step in result.steps.values() if step.error}
    assert {error for error in errors if not error.startswith(model)} == set()
    assert query("SELECT * FROM holds") == []
