"""The ways in which Chat Completions servers differ. Each row runs a workflow against a loopback server.

The rows imitate what the servers' documentation and their users' bug reports describe.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.support.flows import QUICK, flow
from tests.support.provider import Answer, Provider, stream

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
COST = 0.0003  # of that usage
STARS = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}
SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}


class Crate(BaseModel):
    kind: Literal["box"]
    size: int | None = None


def add(a: int = 0) -> int:
    return a + 1


def pack(crate: Crate) -> str:
    return crate.kind


TOOLS, SCHEMA = {"tools": [add]}, {"output_schema": STARS}
EXAMPLE = {"examples": [{"input": "q", "output": "a"}]}


@dataclass
class Row:
    server: str
    quirk: str
    script: object  # as `Provider` takes it
    step: dict = field(default_factory=dict)
    output: object = "Yes."
    error: str | None = None  # a pattern, if the run must fail
    requests: int = 1
    cost: float | None = None  # if given, it must be exact
    last: Callable[[dict], object] = bool  # true of the last request's body


def chunk(delta=None, finish=None, **more):
    delta = {"content": delta} if isinstance(delta, str) else delta or {}
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}


def says(*deltas, finish="stop"):
    return stream(*map(chunk, deltas), chunk(finish=finish), {"choices": [], "usage": USAGE}, "[DONE]")


def piece(arguments, name=None, **keys):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **keys}]}


def counted(written):
    return {"prompt_tokens": 100, "completion_tokens": written}


def error(status, message, **fields):
    return Answer(status=status, body={"error": {"message": message, **fields}})


def forbidden(*place):
    """How pydantic refuses a field. It quotes the request, with all its other fields."""
    quoted = {"max_tokens": 5, "stream_options": {"include_usage": True}}
    fault = {"type": "extra_forbidden", "loc": ["body", *place], "msg": "Extra inputs are not permitted"}
    return Answer(status=422, body={"object": "error", "message": {"detail": [fault | {"input": quoted}]}})


def turns(body, role="assistant"):
    return [message for message in body["messages"] if message["role"] == role]


def calls(body):
    return [call for turn in turns(body) for call in turn.get("tool_calls", ())]


def agent(*deltas, finish="tool_calls"):
    """A model that makes these calls, and then says what they returned."""

    def script(asked):
        results = [result["content"] for result in turns(asked.body, "tool")]
        ids = [call["id"] for call in calls(asked.body)]
        assert ids == [result["tool_call_id"] for result in turns(asked.body, "tool")]
        assert len(set(ids)) == len(ids)
        return says(" ".join(results)) if results else says(*deltas, finish=finish)

    return script


def refuses(wrong, refusal, otherwise=None):
    otherwise = otherwise or (lambda asked: says("Yes."))
    return lambda asked: refusal if wrong(asked.body) else otherwise(asked)


def calling(server, quirk, *deltas, output="2", finish="tool_calls", **more):
    return Row(server, quirk, agent(*deltas, finish=finish), TOOLS, output, requests=2, **more)


def amending(server, quirk, wrong, refusal, *deltas, **more):
    """The second turn is refused once."""
    return Row(server, quirk, refuses(wrong, refusal, agent(*deltas)), TOOLS, "2", requests=3, **more)


def unparsed(server, model, text):
    return Row(server, f"has no tool parser for {model}", says(text), TOOLS, error="lacks the tool parser")


ONE, TWO = '{"a": 1}', '{"a": 2}'
CALL = piece(ONE, "add", index=0, id="call_1")
THINKING = {"reasoning_content": "Hm."}
USE_OTHER = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."

USAGES = [
    Row(
        "Groq",
        "has usage under x_groq",
        stream(chunk("Yes.", x_groq={"id": "r"}), chunk(finish="stop", x_groq={"usage": USAGE}), "[DONE]"),
        cost=COST,
    ),
    Row(
        "Moonshot",
        "has usage inside the choice",
        stream(chunk("Yes."), {"choices": [{"delta": {}, "finish_reason": "stop", "usage": USAGE}]}),
        cost=COST,
    ),
    Row(
        "vLLM",
        "sends running totals",
        stream(chunk("Yes", usage=counted(19)), chunk(".", "stop", usage=counted(20)), "[DONE]"),
        cost=COST,
    ),
    Row(
        "Gemini",
        "sends running totals, and none with the finish",
        stream(chunk("Yes", usage=counted(9)), chunk(".", usage=counted(20)), chunk(finish="stop")),
        cost=COST,
    ),
    Row(
        "SGLang",
        "has null choices beside the usage",
        stream(chunk("Yes.", "stop", usage=None), {"choices": None, "usage": USAGE}, "[DONE]"),
        cost=COST,
    ),
    Row("Fireworks", "has usage with the finish", stream(chunk("Yes.", "stop", usage=USAGE)), cost=COST),
]

ENDINGS = [
    *(
        Row(
            server,
            f"gives up with {reason}",
            [says("The refund is", finish=reason), says("Yes.")],
            requests=2,
            cost=2 * COST,
        )
        for server, reason in [
            ("vLLM", "abort"),
            ("SGLang", "abort"),
            ("DeepSeek", "insufficient_system_resource"),
            ("Mistral", "error"),
            ("Gemini", "function_call_filter: MALFORMED_FUNCTION_CALL"),
        ]
    ),
    Row(
        "Groq",
        "says under x_groq that it stopped early",
        [stream(chunk("The", "stop", x_groq={"error": "over_capacity"})), says("Yes.")],
        requests=2,
    ),
    Row(
        "Any",
        "counts tokens under the names of the Responses API",
        stream(chunk("Yes.", "stop", usage={"input_tokens": 100, "output_tokens": 50}), "[DONE]"),
        cost=0.0006,
    ),
    Row("Together", "ends with eos", says("Yes.", finish="eos"), cost=COST),
    Row(
        "Together",
        "has an empty finish_reason until the end",
        stream(chunk("Yes", ""), chunk(".", "stop", usage=USAGE)),
        cost=COST,
    ),
    Row(
        "LM Studio",
        "gives no finish_reason",
        stream(chunk("Yes."), {"choices": [], "usage": USAGE}, "[DONE]"),
        cost=COST,
    ),
    Row(
        "LM Studio",
        "gives no finish_reason at the limit",
        stream(chunk('{"stars": 6}'), {"choices": [], "usage": USAGE}, "[DONE]"),
        SCHEMA | {"max_tokens": 20},
        error="reached the output limit",
    ),
    Row(
        "vLLM",
        "is behind a proxy that ends a broken stream with [DONE]",
        [stream(chunk("The", usage=counted(1)), chunk(" refund"), "[DONE]"), says("Yes.")],
        requests=2,
    ),
    Row(
        "Mistral", "ends with model_length", says('{"st', finish="model_length"), SCHEMA, error="output limit"
    ),
    Row(
        "vLLM",
        "says stop after length",
        stream(chunk('{"st', "length"), chunk(finish="stop", usage=USAGE)),
        SCHEMA,
        error="output limit",
    ),
    *(
        Row("Gemini", f"ends with {reason}", says("You first", finish=reason), error="refused")
        for reason in ("content_filter: PROHIBITED_CONTENT", "RECITATION")
    ),
]

TEXTS = [
    Row(
        "Mistral",
        "sends content in parts",
        says(
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
            {"content": [{"type": "text", "text": "Yes"}, {"type": "reference", "reference_ids": [1]}]},
            ".",
        ),
    ),
    Row(
        "DeepSeek",
        "has null content while it reasons",
        says(
            {"content": None, **THINKING}, {"content": "Yes.", "reasoning_content": None, "tool_calls": None}
        ),
    ),
    Row("vLLM", "leaves the opening think tag to the template", says("No, or maybe.\n</th", "ink>\n\nYes.")),
    Row("SGLang", "leaves the closing think tag in the answer", says(THINKING, "</think>", "\nYes.")),
    Row("vLLM", "has no reasoning parser for Magistral", says("[THINK]Hm.[/THINK]", "Yes.")),
    Row(
        "LM Studio",
        "puts structured output in reasoning_content",
        says({"content": "", "reasoning_content": '{"stars": 6}'}),
        SCHEMA,
        {"stars": 6},
    ),
    Row(
        "Any",
        "keeps the line open with events that hold nothing",
        stream("ping", chunk("Yes"), "null", ": keep-alive", chunk(".", "stop", usage=USAGE)),
        cost=COST,
    ),
    Row(
        "Any",
        "has a null delta",
        stream(chunk("Yes."), {"choices": [{"delta": None, "finish_reason": "stop"}]}),
    ),
    Row("Together", "splits an emoji between chunks", says("Yes \ud83d", "\ude42"), output="Yes 🙂"),
]

CALLS = [
    calling(
        "vLLM",
        "interleaves calls",
        piece('{"a"', "add", index=0, id="x"),
        piece('{"a"', "add", index=1, id="y"),
        piece(":1}", index=0),
        piece(":2}", index=1),
        output="2 3",
    ),
    calling(
        "SGLang",
        "gives every call one index",
        piece(ONE, "add", index=0, id="x"),
        piece('{"a":', "add", index=0, id="y"),
        piece("2}", "add", index=0, id="y"),
        output="2 3",
    ),
    calling(
        "SGLang",
        "gives each piece a new id",
        piece("", "add", index=0, id="x"),
        piece('{"a":', "add", index=0, id="y"),
        piece("1}", "", index=0, id="z"),
    ),
    calling(
        "SGLang",
        "gives two calls one id",
        piece(ONE, "add", index=0, id="0"),
        piece(TWO, "add", index=1, id="0"),
        output="2 3",
    ),
    calling(
        "vLLM",
        "repeats the whole call at the end",
        piece('{"a":', "add", index=0, id="x"),
        piece(" 1}", index=0),
        piece(ONE, "add", index=0, id="x"),
    ),
    calling(
        "vLLM",
        "sends no id",
        piece(ONE, "add", index=0),
        last=lambda body: re.fullmatch("[a-zA-Z0-9]{9}", calls(body)[0]["id"]),
    ),
    calling("vLLM", "sends an empty call after the real one", CALL, piece("", index=1)),
    calling(
        "Fireworks",
        "starts the arguments with {}",
        piece("{}", "add", index=0, id="x"),
        piece('{"a":', index=0),
        piece("1}", index=0),
    ),
    calling(
        "Fireworks",
        "leaves the index out after the first piece",
        piece("", "add", index=0, id="x"),
        piece(ONE),
    ),
    calling(
        "Together",
        "sends all the arguments so far each time",
        piece('{"a"', "add", index=0, id="x"),
        piece('{"a": 1', index=0),
        piece(ONE, index=0),
    ),
    calling("Together", "encodes the arguments twice", piece(json.dumps(ONE), "add", index=0, id="x")),
    calling("Groq", "has null for no arguments", piece("null", "add", index=0, id="x"), output="1"),
    calling(
        "LM Studio", "sends the name in pieces", piece("", "a", index=0, id="x"), piece(ONE, "dd", index=0)
    ),
    calling(
        "Mistral",
        "has objects for arguments",
        piece({"a": 1}, "add", id="x"),
        piece({"a": 2}, "add", id="y"),
        output="2 3",
    ),
    calling(
        "Mistral",
        "has the id null",
        piece(ONE, "add", index=0, id="null"),
        piece(TWO, "add", index=0, id="null"),
        output="2 3",
    ),
    calling(
        "Gemini",
        "has no index or id, and ends with stop",
        piece(ONE, "add", id=""),
        piece(TWO, "add", id=""),
        output="2 3",
        finish="stop",
    ),
    calling(
        "Gemini",
        "signs the first call",
        piece(ONE, "add", id="x", extra_content=SIGNED),
        piece(TWO, "add", id="y"),
        output="2 3",
        last=lambda body: [call.get("extra_content") for call in calls(body)] == [SIGNED, None],
    ),
    calling(
        "Moonshot",
        "wants its own ids back",
        piece(ONE, "add", index=0, id="functions.add:0"),
        last=lambda body: calls(body)[0]["id"] == "functions.add:0",
    ),
    calling(
        "DeepSeek",
        "wants its reasoning back",
        {"reasoning_content": "H"},
        {"reasoning_content": "m."},
        CALL,
        last=lambda body: turns(body)[0]["reasoning_content"] == "Hm.",
    ),
    calling(
        "vLLM",
        "has no tool parser for Qwen",
        f'Let me see.\n<tool_call>\n{{"name": "add", "arguments": {ONE}}}\n</tool_call>\n',
        f'<tool_call>{{"name": "add", "arguments": {TWO}}}</tool_call>',
        output="2 3",
        finish="stop",
    ),
    unparsed("SGLang", "Qwen Coder", "<tool_call>\n<function=add>\n<parameter=a>1</parameter>\n</function>"),
    unparsed("vLLM", "Mistral", f"[TOOL_CALLS]add[ARGS]{ONE}"),
    unparsed("vLLM", "Llama", f'{{"name": "add", "parameters": {ONE}}}'),
    unparsed("SGLang", "Kimi", f"<|tool_calls_section_begin|><|tool_call_begin|>functions.add:0{ONE}"),
    unparsed("LM Studio", "its default format", f'[TOOL_REQUEST]{{"name": "add", "arguments": {ONE}}}'),
]

REFUSED_FIELDS = [
    Row(
        "Any",
        "wants max_completion_tokens",
        refuses(lambda body: "max_tokens" in body, error(400, USE_OTHER)),
        {"max_tokens": 77},
        requests=2,
        cost=COST,
        last=lambda body: body["max_completion_tokens"] == 77,
    ),
    Row(
        "vLLM",
        "finds the limit too large under either name",
        error(400, "'max_tokens' or 'max_completion_tokens' is too large: 4096. Use a smaller one"),
        error="too large",
    ),
    Row(
        "Mistral",
        "does not know stream_options",
        refuses(lambda body: "stream_options" in body, forbidden("stream_options")),
        requests=2,
        cost=COST,
        last=lambda body: body["max_tokens"] and body["stream"],
    ),
    Row(
        "Any",
        "does not stream",
        refuses(lambda body: "stream" in body, error(400, "Streaming is not supported"), lambda _: "Yes."),
        requests=2,
    ),
    Row(
        "Moonshot",
        "takes only its own temperature",
        refuses(lambda body: "temperature" in body, error(400, "invalid temperature: only 1 is allowed")),
        {"temperature": 0},
        requests=2,
    ),
    Row(
        "Mistral",
        "has a smaller range of temperatures",
        error(422, "temperature: only values between 0 and 1.5"),
        {"temperature": 2},
        error="between 0 and",
    ),
    Row(
        "vLLM",
        "has a template with no system role",
        refuses(lambda body: turns(body, "system"), error(400, "System role not supported")),
        {"instructions": "Agree."},
        requests=2,
        last=lambda body: turns(body, "user")[0]["content"] == "Agree.\n\nx",
    ),
    Row(
        "DeepSeek",
        "has no json_schema",
        refuses(
            lambda body: "response_format" in body,
            error(400, "This response_format type is unavailable"),
            lambda _: says('{"stars": 6}'),
        ),
        SCHEMA,
        {"stars": 6},
        requests=2,
        cost=COST,
    ),
    Row(
        "Gemini",
        "does not know some keywords in a tool's parameters",
        refuses(
            lambda body: re.search(r'"(const|\$ref)"', json.dumps(body["tools"])),
            Answer(
                status=400, body=[{"error": {"message": "Unknown name \"const\" at 'tools[0].parameters'"}}]
            ),
            agent(piece('{"crate": {"kind": "box"}}', "pack", id="x")),
        ),
        {"tools": [pack]},
        "box",
        requests=3,
        last=lambda body: '"enum": ["box"]' in json.dumps(body["tools"]),
    ),
    Row(
        "DeepSeek",
        "wants reasoning in every turn",
        refuses(
            lambda body: not all(turn.get("reasoning_content") for turn in turns(body)),
            error(400, "The `reasoning_content` in the thinking mode must be passed back to the API."),
            agent(THINKING, CALL),
        ),
        TOOLS | EXAMPLE,
        "2",
        requests=3,
        last=lambda body: turns(body)[1]["reasoning_content"] == "Hm.",
    ),
    amending(
        "Moonshot",
        "wants reasoning that it never gave",
        lambda body: not all(turn.get("reasoning_content") for turn in turns(body)),
        error(400, "thinking is enabled but reasoning_content is missing in assistant tool call"),
        CALL,
    ),
    amending(
        "Groq",
        "refuses its own reasoning",
        lambda body: any("reasoning" in turn for turn in turns(body)),
        error(400, "'messages.1' : property 'reasoning' is unsupported"),
        {"reasoning": "Hm."},
        CALL,
    ),
    amending(
        "Mistral",
        "refuses reasoning_content",
        lambda body: "reasoning_content" in json.dumps(body),
        forbidden("messages", 1, "assistant", "reasoning_content"),
        THINKING,
        CALL,
        last=lambda body: "stream_options" in body and "max_tokens" in body,
    ),
    amending(
        "Fireworks",
        "refuses a field of its own call",
        lambda body: "trace" in json.dumps(calls(body)),
        error(400, "Extra inputs are not permitted, field: 'messages[1].tool_calls[0].trace'"),
        piece(ONE, "add", index=0, id="x", trace="t"),
    ),
    amending(
        "Mistral",
        "wants ids of nine characters",
        lambda body: not all(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) for call in calls(body)),
        error(400, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."),
        CALL,
    ),
    amending(
        "LM Studio",
        "refuses null content",
        lambda body: any(t["content"] is None for t in turns(body)),
        Answer(status=400, body={"error": "Invalid 'content': 'content' field must be a string"}),
        CALL,
    ),
    amending(
        "Gemini",
        "wants a tool's result named",
        lambda body: any("name" not in t for t in turns(body, "tool")),
        error(400, "contents[2].parts[0].function_response.name: Name cannot be empty."),
        CALL,
    ),
    amending(
        "Gemini",
        "wants a signature on a call that has none",
        lambda body: any("extra_content" not in call for call in calls(body)),
        error(400, "Function call is missing a thought_signature in functionCall parts."),
        CALL,
    ),
]

ERRORS = [
    Row(
        "Groq",
        "turns down the model's tool call",
        [error(400, "Failed to call a function.", code="tool_use_failed"), says("Yes.")],
        TOOLS,
        requests=2,
    ),
    Row(
        "Groq",
        "turns down the model's tool call in the stream",
        [
            stream(
                {"error": {"type": "invalid_request_error", "code": "tool_use_failed", "status_code": 400}}
            ),
            says("Yes."),
        ],
        TOOLS,
        requests=2,
    ),
    Row(
        "Groq",
        "turns down the model's JSON",
        [error(400, "JSON does not match the schema", code="json_validate_failed"), says('{"stars": 6}')],
        SCHEMA,
        {"stars": 6},
        requests=2,
        last=lambda body: "response_format" in body,
    ),
    Row(
        "Groq",
        "calls a request that can never fit a rate limit",
        error(413, "Request too large for model `m`: Limit 6000", code="rate_limit_exceeded"),
        error="too large",
    ),
    Row(
        "Groq",
        "has a status of its own for no capacity",
        [error(498, "Full"), says("Yes.")],
        requests=2,
        cost=COST,
    ),
    Row(
        "Moonshot",
        "has 429 for no credit",
        error(429, "Suspended", type="exceeded_current_quota_error"),
        error="add credit",
    ),
    Row("DeepSeek", "has 402 for no credit", error(402, "Insufficient Balance"), error="add credit"),
    Row(
        "vLLM",
        "has a bare error in the stream",
        stream(
            {"object": "error", "message": "Bad prompt", "type": "BadRequestError", "code": 400}, "[DONE]"
        ),
        error="Bad prompt",
    ),
    Row(
        "llama.cpp",
        "has an error field in the stream",
        Answer(body='error: {"code": 400, "message": "Bad prompt"}\n\ndata: [DONE]\n\n'),
        error="Bad prompt",
    ),
    Row(
        "LM Studio",
        "answers a wrong address with 200",
        Answer(body={"error": "Unexpected endpoint or method. (POST /chat/completions)."}),
        error="ends in /v1",
        cost=0,
    ),
    *(
        Row(
            server,
            "has its own words for a long prompt",
            error(400, words),
            error="does not fit the model's context",
        )
        for server, words in [
            ("SGLang", "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
            ("Moonshot", "Your request exceeded model token limit: 8192"),
            ("Together", "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193."),
        ]
    ),
]

ROWS = [*USAGES, *ENDINGS, *TEXTS, *CALLS, *REFUSED_FIELDS, *ERRORS]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.server} {row.quirk}")
def test_a_servers_quirk(row):
    step = {"id": "a", **row.step}
    if not row.error:
        step["retry_policy"] = QUICK
    with Provider(row.script) as provider:
        model = provider.model("compatible:m", price={"input": 1, "output": 10})
        result = flow(step, models={"default": model}).run_sync("x")
    if row.error:
        assert re.search(row.error, result.error or "")
    else:
        assert (result.error, result.output) == (None, row.output)
    assert len(provider.requests) == row.requests
    assert all(asked.max_tokens for asked in provider.requests)
    assert row.last(provider.requests[-1].body)
    if row.cost is not None:
        assert (result.cost_usd, result.cost_basis) == (pytest.approx(row.cost), "exact")


def test_the_docs_name_every_server():
    page = (Path(__file__).parents[2] / "docs/reference/providers.md").read_text(encoding="utf-8")
    section = page.partition("## Compatible servers")[2].partition("\n## ")[0]
    assert {row.server for row in ROWS if row.server not in " ".join(section.split())} <= {"Any"}
