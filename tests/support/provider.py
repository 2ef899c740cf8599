"""A model provider on loopback, for tests and benchmarks.

It speaks Chat Completions, Responses, Anthropic, Google and Ollama's own API, streamed or not:

    def script(asked):                       # sync or async; a sync one must not block
        if asked.number == 1:
            return Answer(status=429, headers={"Retry-After": "2"})
        return f"You said {asked.prompt}"    # a str, or an Answer

    with Provider(script) as provider:       # or Provider("always this"), or Provider([first, second])
        model = provider.model("compatible:m", price={"input": 1, "output": 2})    # an entry of `models`
        ...
    provider.requests    # every `Asked` in order, each with `.at`, `.billed` and `.dropped`
    provider.peak        # the most requests in flight at once
    provider.accepted    # the connections so far, of which `provider.connected` are still open
    provider.billed      # the tokens that it would charge for, as one `Usage`

A list's last answer repeats. `provider.url` is the base URL for any provider, and `provider.model` names a
key in the environment for the hosted ones. An exception in the script is raised when the block ends.

As a process, `python -m tests.support.provider [--port P] [--delay S] [--text T]` prints its URL and serves.
"""

import argparse
import asyncio
import contextlib
import inspect
import json
import math
import os
import re
import threading
import time
from dataclasses import astuple, dataclass, field

from tuppence.providers.protocol import Usage

KEY_ENV = "LOOPBACK_PROVIDER_KEY"
KEY = "sk-loopback-0123456789abcdef"


@dataclass
class Answer:
    text: str | list[str] = ""  # streamed a word at a time; a list gives the chunks themselves
    tool_calls: list[tuple[str, dict | str]] = field(default_factory=list)  # (name, arguments)
    reasoning: str = ""
    probabilities: list[float] | None = None  # of each chunk of text, given to a request that asks for them
    finish: str = "stop"  # or "length" or "refusal"
    usage: Usage | None = None  # by default four characters a token, within the request's output limit
    no_usage: bool = False  # billed, but never reported
    model: str | None = None
    service_tier: str | None = None
    delay: float = 0  # seconds before the first byte
    chunk_delay: float = 0
    stall_after: int | None = None  # after this many chunks of text: go silent,
    break_after: int | None = None  # cut the connection,
    end_after: int | None = None  # or end the body properly, but without the finish
    break_at_end: bool = False  # cut the connection in place of the last event, such as [DONE]
    error: dict | None = None  # with `end_after`, an error event to end on
    plain: bool = False  # answer with one JSON document although a stream was asked for
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: dict | list | str | bytes | None = None  # sent as it is, in place of a reply


def stream(*events):
    """An answer of exactly these server-sent events. One that is text, such as "[DONE]", is sent as it is."""
    data = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return Answer(
        body="".join(f"data: {one}\n\n" for one in data), headers={"content-type": "text/event-stream"}
    )


@dataclass
class Asked:
    number: int  # counts from 1
    path: str
    headers: dict[str, str]  # names in lower case
    body: dict
    at: float = field(default_factory=time.monotonic)
    billed: Usage | None = None  # None if it was turned down
    dropped: bool = False  # the client hung up before the answer's end

    @property
    def api(self):
        return next((api for api in FORMATS if api in self.path.lower()), None)

    @property
    def model(self):
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def messages(self):
        """The conversation as `{"role", "content"}`, with Chat Completions' roles whatever the API."""
        body = self.body
        system = body.get("system") or body.get("instructions") or body.get("systemInstruction")
        found = [{"role": "system", "content": _text(system)}] if system else []
        items = body.get("messages") or body.get("input") or body.get("contents") or ()
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            parts = item.get("content") or item.get("parts")
            parts = parts if isinstance(parts, list) else []
            results = [p for p in parts if p.get("type") == "tool_result" or "functionResponse" in p]
            if results or item.get("type") == "function_call_output":
                found += [{"role": "tool", "content": _text(result)} for result in results or [item]]
            else:
                role = item.get("role", "assistant")
                role = {"model": "assistant", "developer": "system"}.get(role, role)
                found.append({"role": role, "content": _text(item)})
        return found

    @property
    def prompt(self):
        return next((m["content"] for m in reversed(self.messages) if m["role"] == "user"), "")

    @property
    def system(self):
        return "\n\n".join(m["content"] for m in self.messages if m["role"] == "system")

    @property
    def max_tokens(self):
        found = {**self.body, **self.body.get("generationConfig", {}), **self.body.get("options", {})}
        names = "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"
        return next((found[name] for name in names if name in found), None)


def _text(value):
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        keys = "text", "content", "parts", "output", "functionResponse", "response", "return_value"
        return _text(next((value[key] for key in keys if key in value), ""))
    return value or ""


@dataclass
class _Said:
    """An answer with its defaults filled in. Each format turns it into (opening, chunks, ending, whole)."""

    answer: Answer
    id: str
    model: str
    pieces: list[str]
    calls: list[tuple[str, str, str]]  # id, name, arguments
    usage: Usage | None
    logprobs: list[list[dict]]  # for each piece

    @property
    def text(self):
        return "".join(self.pieces)

    def finish(self, stop, length, refusal, tools):
        return {"stop": tools if self.calls else stop, "length": length, "refusal": refusal}[
            self.answer.finish
        ]


def _chat(said):
    head = {"id": said.id, "created": 1, "model": said.model, "service_tier": said.answer.service_tier}
    key = "refusal" if said.answer.finish == "refusal" else "content"
    finish = said.finish("stop", "length", "stop", "tool_calls")
    thought = {"reasoning": said.answer.reasoning} if said.answer.reasoning else {}
    calls = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (id, name, arguments) in enumerate(said.calls)
    ]
    usage = (u := said.usage) and {
        "prompt_tokens": u.input_tokens,
        "completion_tokens": u.output_tokens,
        "total_tokens": u.input_tokens + u.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": u.cached_tokens,
            "cache_write_tokens": u.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": u.reasoning_tokens},
    }

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    ending = [*(chunk({"tool_calls": [call]}) for call in calls), chunk({}, finish)]
    ending += [{**chunk({}), "choices": [], "usage": usage}] if usage else []
    message = {"role": "assistant", key: said.text, **thought, **({"tool_calls": calls} if calls else {})}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    chunks = [chunk({key: piece}) for piece in said.pieces]
    for each, tokens in zip(chunks, said.logprobs, strict=True):
        each["choices"][0] |= {"logprobs": {"content": tokens}} if tokens else {}
    return [chunk({"role": "assistant", **thought})], chunks, [*ending, "[DONE]"], whole


def _responses(said):
    refused, cut = said.answer.finish == "refusal", said.answer.finish == "length"
    kind, key = ("refusal", "refusal") if refused else ("output_text", "text")
    part = {"type": kind, key: said.text, "annotations": []}
    part |= {"logprobs": tokens} if (tokens := [token for some in said.logprobs for token in some]) else {}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    summary = [{"type": "summary_text", "text": said.answer.reasoning}]
    thought = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "signed"}
    thoughts = [thought] if said.answer.reasoning else []
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in said.calls
    ]
    started = {"id": said.id, "object": "response", "created_at": 1, "model": said.model, "output": []}
    whole = {
        **started,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "service_tier": said.answer.service_tier,
        "output": [*thoughts, *([{**message, "content": [part]}] if said.pieces else []), *calls],
        "usage": (u := said.usage)
        and {
            "input_tokens": u.input_tokens,
            "output_tokens": u.output_tokens,
            "total_tokens": u.input_tokens + u.output_tokens,
            "input_tokens_details": {
                "cached_tokens": u.cached_tokens,
                "cache_write_tokens": u.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": u.reasoning_tokens},
        },
    }

    def event(name, **fields):
        return {"type": f"response.{name}", "sequence_number": 0, "output_index": 0, **fields}

    def items(listed):
        return [
            event(f"output_item.{stage}", item=item, output_index=whole["output"].index(item))
            for item in listed
            for stage in ("added", "done")
        ]

    place = {"item_id": "msg_1", "output_index": len(thoughts), "content_index": 0, "logprobs": []}
    opening = [event("created", response={**started, "status": "in_progress"}), *items(thoughts)]
    if said.pieces:
        opening.append(event("output_item.added", item={**message, "content": []}))
        opening.append(event("content_part.added", part={**part, key: ""}, **place))
    chunks = [
        event(f"{kind}.delta", delta=piece, **place) | {"logprobs": tokens}
        for piece, tokens in zip(said.pieces, said.logprobs, strict=True)
    ]
    ending = [event(f"{kind}.done", **{key: said.text}, **place)] if said.pieces else []
    ending += [event("output_item.done", item={**message, "content": [part]})] if said.pieces else []
    return opening, chunks, [*ending, *items(calls), event(whole["status"], response=whole)], whole


def _anthropic(said):
    usage = (u := said.usage) and {
        "input_tokens": u.input_tokens - u.cached_tokens - u.cache_write_tokens,
        "cache_read_input_tokens": u.cached_tokens,
        "cache_creation_input_tokens": u.cache_write_tokens,
        "output_tokens": u.output_tokens,
    }
    stop = {"stop_reason": said.finish("end_turn", "max_tokens", "refusal", "tool_use")}
    head = {"id": said.id, "type": "message", "role": "assistant", "model": said.model, "content": []}
    content = []

    def block(whole, empty, deltas):
        at = {"index": len(content)}
        content.append(whole)
        return [
            {"type": "content_block_start", **at, "content_block": {**whole, **empty}},
            *({"type": "content_block_delta", **at, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", **at},
        ]

    opening = [
        {"type": "message_start", "message": {**head, "usage": usage and {**usage, "output_tokens": 1}}}
    ]
    if thought := said.answer.reasoning:
        opening += block(
            {"type": "thinking", "thinking": thought, "signature": "signed"},
            {"thinking": "", "signature": ""},
            [
                {"type": "thinking_delta", "thinking": thought},
                {"type": "signature_delta", "signature": "signed"},
            ],
        )
    deltas = [{"type": "text_delta", "text": piece} for piece in said.pieces]
    text = block({"type": "text", "text": said.text}, {"text": ""}, deltas) if deltas else []
    ending = text[-1:]
    for id, name, arguments in said.calls:
        use = {"type": "tool_use", "id": id, "name": name, "input": _parsed(arguments)}
        ending += block(use, {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}])
    last = usage and {"output_tokens": usage["output_tokens"]}
    ending += [{"type": "message_delta", "delta": stop, "usage": last}, {"type": "message_stop"}]
    return opening + text[:1], text[1:-1], ending, {**head, **stop, "content": content, "usage": usage}


def _google(said):
    def chunk(parts, **fields):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **fields}
        return {"responseId": said.id, "modelVersion": said.model, "candidates": [candidate]}

    def last(parts):
        usage = (u := said.usage) and {
            "promptTokenCount": u.input_tokens,
            "cachedContentTokenCount": u.cached_tokens,
            "candidatesTokenCount": u.output_tokens - u.reasoning_tokens,
            "thoughtsTokenCount": u.reasoning_tokens,
            "totalTokenCount": u.input_tokens + u.output_tokens,
        }
        finish = said.finish("STOP", "MAX_TOKENS", "SAFETY", "STOP")
        return {**chunk(parts, finishReason=finish), **({"usageMetadata": usage} if usage else {})}

    thoughts = [{"text": said.answer.reasoning, "thought": True}] if said.answer.reasoning else []
    signed = {"thoughtSignature": "signedAA"} if thoughts else {}
    calls = [
        {"functionCall": {"name": name, "args": _parsed(args)}, **signed} for _, name, args in said.calls
    ]
    chunks = [chunk([{"text": piece}]) for piece in said.pieces]
    whole = last([*thoughts, {"text": said.text}, *calls])
    return [chunk([part]) for part in thoughts], chunks, [last(calls or [{"text": ""}])], whole


def _ollama(said):
    def chunk(content="", **fields):
        message = {"role": "assistant", "content": content, **fields}
        return {"model": said.model, "message": message, "done": False}

    done = {"done": True, "done_reason": said.finish("stop", "length", "stop", "stop")}
    if said.usage:
        done |= {"prompt_eval_count": said.usage.input_tokens, "eval_count": said.usage.output_tokens}
    calls = [{"function": {"name": name, "arguments": _parsed(args)}} for _, name, args in said.calls]
    opening = [chunk(thinking=said.answer.reasoning)] if said.answer.reasoning else []
    ending = [*(chunk(tool_calls=[call]) for call in calls), chunk() | done]
    chunks = [
        chunk(piece) | ({"logprobs": tokens} if tokens else {})
        for piece, tokens in zip(said.pieces, said.logprobs, strict=True)
    ]
    return opening, chunks, ending, chunk(said.text, tool_calls=calls) | done


def _parsed(arguments):
    with contextlib.suppress(ValueError):
        return json.loads(arguments)
    return {}


FORMATS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _anthropic,
    "generatecontent": _google,
    "/api/chat": _ollama,
}


def _fill(asked, answer):
    """Fill in an answer's defaults, and bill it."""
    pieces = answer.text
    if isinstance(pieces, str):
        pieces = re.findall(r"(?s).{1,8192}" if len(pieces) > 8192 else r"\S+\s*|\s+", pieces)
    calls = [
        (f"call_{asked.number}_{index}", name, args if isinstance(args, str) else json.dumps(args))
        for index, (name, args) in enumerate(answer.tool_calls)
    ]
    read = sum(len(message["content"]) for message in asked.messages) // 4 + 1
    written = len("".join([answer.reasoning, *pieces, *(call[2] for call in calls)])) // 4 + 1
    asked.billed = answer.usage or Usage(read, min(written, asked.max_tokens or written))
    usage = None if answer.no_usage else asked.billed
    logprobs = [[] for _ in pieces]
    wanted = asked.body.get("logprobs") or "message.output_text.logprobs" in asked.body.get("include", ())
    if wanted and answer.probabilities:
        logprobs = [
            [{"token": piece, "logprob": math.log(chance), "bytes": [*piece.encode()], "top_logprobs": []}]
            for piece, chance in zip(pieces, answer.probabilities, strict=True)
        ]
    return _Said(answer, f"reply-{asked.number}", answer.model or asked.model, pieces, calls, usage, logprobs)


def _head(answer, content_type, framing):
    headers = {"content-type": content_type, **{k.lower(): v for k, v in answer.headers.items()}}
    lines = [f"HTTP/1.1 {answer.status} Scripted", *(f"{k}: {v}" for k, v in headers.items()), framing]
    return "\r\n".join([*lines, "", ""]).encode()


def _document(answer, body):
    content_type = "text/html" if isinstance(body, str | bytes) else "application/json"
    body = body if isinstance(body, str | bytes) else json.dumps(body)
    body = body if isinstance(body, bytes) else body.encode()
    return _head(answer, content_type, f"content-length: {len(body)}") + body


def _frame(event, lines):
    if isinstance(event, str):
        text = f"data: {event}\n\n"
    elif lines:
        text = f"{json.dumps(event)}\n"
    else:
        text = (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
    return f"{len(text):x}\r\n{text}\r\n".encode()


class Provider:
    def __init__(self, script="ok", port=0):
        self.script = script
        self.port = port
        self.requests = []
        self.in_flight = self.peak = self.accepted = self.connected = 0
        self._failure = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def billed(self):
        bills = [astuple(asked.billed) for asked in self.requests if asked.billed]
        return Usage(*map(sum, zip(*bills, strict=True)))

    def model(self, model="compatible:test", **settings):
        """An entry for a workflow's `models`, or the arguments of a `ModelSpec`, that points here."""
        entry = {"model": model, "base_url": self.url}
        if not model.startswith(("compatible:", "ollama:")):
            os.environ[KEY_ENV] = KEY
            entry["api_key_env"] = KEY_ENV
        return entry | settings

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "the loopback provider did not start"
        return self

    def __exit__(self, *exc):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._failure:
            raise self._failure

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connection, "127.0.0.1", self.port, backlog=2048)
        self.port = server.sockets[0].getsockname()[1]
        ready.set()
        await self._stop.wait()
        server.close()

    async def _connection(self, reader, writer):
        gone = (OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        self.accepted += 1
        self.connected += 1
        with contextlib.closing(writer), contextlib.suppress(*gone):
            first = await reader.read(1)
            while first:
                line, *rest = (first + await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (h.partition(":") for h in rest)}
                content = await reader.readexactly(int(headers.get("content-length", 0)))
                if await self.other_route(*line.split()[:2], headers, content, writer):
                    first = await reader.read(1)
                    continue
                body = json.loads(content or "{}")
                asked = Asked(len(self.requests) + 1, line.split()[1], headers, body)
                self.requests.append(asked)
                self.in_flight += 1
                self.peak = max(self.peak, self.in_flight)
                answering = asyncio.create_task(self._answer(asked, writer))
                try:
                    # Reading on while answering is what shows that a client hung up.
                    first = await reader.read(1)
                finally:
                    asked.dropped = answering.cancel()
        self.connected -= 1

    async def other_route(self, method, path, headers, content, writer):
        """A subclass may answer a request that is no model call, and return True."""

    async def _answer(self, asked, writer):
        try:
            answer = self.script(asked) if callable(self.script) else self.script
            answer = await answer if inspect.isawaitable(answer) else answer
            if isinstance(answer, list):
                answer = answer[min(asked.number, len(answer)) - 1]
            await self._send(asked, answer if isinstance(answer, Answer) else Answer(answer), writer)
        except Exception as failure:
            self._failure = failure
            writer.close()
        finally:
            self.in_flight -= 1

    async def _send(self, asked, answer, writer):
        if asked.api is None and answer.body is None:
            answer = Answer(status=404, body="404 page not found")
        scripted = answer.status != 200 or answer.body is not None
        said = None if scripted else _fill(asked, answer)
        if answer.delay:
            await asyncio.sleep(answer.delay)
        if scripted:
            default = {"error": {"message": f"scripted status {answer.status}"}}
            writer.write(_document(answer, default if answer.body is None else answer.body))
            return
        opening, chunks, ending, whole = FORMATS[asked.api](said)
        lines = asked.api == "/api/chat"
        if answer.plain or not asked.body.get("stream", lines or "stream" in asked.path):
            writer.write(_document(answer, whole))
            return

        def frames(events):
            return b"".join(_frame(event, lines) for event in events)

        cuts = answer.stall_after, answer.break_after, answer.end_after
        chunks = chunks[: next((cut for cut in cuts if cut is not None), None)]
        content_type = "application/x-ndjson" if lines else "text/event-stream"
        writer.write(_head(answer, content_type, "transfer-encoding: chunked") + frames(opening))
        for batch in [[chunk] for chunk in chunks] if answer.chunk_delay else [chunks]:
            writer.write(frames(batch))
            await asyncio.sleep(answer.chunk_delay)
        if answer.stall_after is not None:
            await asyncio.Event().wait()
        elif answer.break_after is not None:
            writer.close()
        elif answer.break_at_end:
            writer.write(frames(ending[:-1]))
            writer.close()
        elif answer.end_after is not None:
            writer.write(frames([answer.error] if answer.error else []) + b"0\r\n\r\n")
        else:
            writer.write(frames(ending) + b"0\r\n\r\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve one scripted answer on loopback.")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--delay", type=float, default=0, help="seconds before each answer")
    parser.add_argument("--text", default="ok")
    options = parser.parse_args()
    with Provider(Answer(options.text, delay=options.delay), options.port) as provider:
        print(provider.url, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
