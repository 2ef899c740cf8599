"""Requests and replies as the journal keeps them. A request's form is hashed, so it must stay as it is."""

from dataclasses import replace

from tuppence.events import CallFinished, MessageRecord, ReplyRecord, RequestRecord, ToolCallRecord
from tuppence.gate.call import Call
from tuppence.providers.protocol import FilePart, Message, Reply, Request, ToolCall, Usage, counts_of
from tuppence.store.spending.ledger import TOKENS
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.texts import digest, dumps


def replay_hash(call: Call) -> str:
    """Tells whether a run has already made a call. Stored runs depend on the order of every key in it."""
    return digest(dumps([call.model.model, call.model.base_url, request_record(call.request)]))


def request_record(request: Request) -> RequestRecord:
    record = RequestRecord(messages=[*map(_message, request.messages)], max_tokens=request.max_tokens)
    if request.temperature is not None:
        record["temperature"] = request.temperature
    if request.output_schema is not None:
        record["schema"] = request.output_schema
    if request.tools:
        record["tools"] = [
            {"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools
        ]
    if request.reasoning_effort:
        record["reasoning_effort"] = request.reasoning_effort
    if request.extra_body:
        record["extra_body"] = request.extra_body
    if request.logprobs:
        record["logprobs"] = True
    if request.files:
        _add_files(record, request)
    return record


def reply_record(reply: Reply) -> ReplyRecord:
    record = ReplyRecord(text=reply.text, finish=reply.finish)
    if reply.tool_calls:
        record["tool_calls"] = _calls(reply.tool_calls)
    if reply.model is not None:
        record["model"] = reply.model
    if reply.carried is not None:
        record["carried"] = reply.carried
    if reply.probability is not None:
        record["probability"] = reply.probability
    return record


def unsent_record(call: UnsentCall, reply: Reply) -> CallFinished:
    usage = dict(zip(TOKENS, counts_of(reply.usage or Usage()), strict=True))
    free = CallFinished(call.id, call.model, 0, False, usage, reply=reply_record(reply))
    return replace(free, answered_by=call.answered_by, saved=call.saved, saved_estimated=bool(call.estimated))


def reply_from(record: ReplyRecord) -> Reply:
    calls = tuple(ToolCall(**call) for call in record.get("tool_calls", ()))
    model, carried, probability = record.get("model"), record.get("carried"), record.get("probability")
    return Reply(
        record["text"],
        record["finish"],
        tool_calls=calls,
        model=model,
        carried=carried,
        probability=probability,
    )


def _message(message: Message) -> MessageRecord:
    record = MessageRecord(role=message.role, content=message.content)
    if message.tool_calls:
        record["tool_calls"] = _calls(message.tool_calls)
    if message.answers:
        record["tool"] = message.answers.name
    return record


def _add_files(record: RequestRecord, request: Request) -> None:
    for written, message in zip(record["messages"], request.messages, strict=True):
        if files := [part for part in message.parts if isinstance(part, FilePart)]:
            written["files"] = [part.facts.hash + (f"#{part.page}" if part.page else "") for part in files]
    if request.max_image_size:
        record["max_image_size"] = request.max_image_size
    if request.pdf:
        record["pdf"] = request.pdf


def _calls(calls: tuple[ToolCall, ...]) -> list[ToolCallRecord]:
    return [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls]
