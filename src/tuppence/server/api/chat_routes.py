"""Served workflows as OpenAI models."""

import time
from collections.abc import AsyncIterator
from functools import partial

from fastapi import Request, Response
from pydantic import BaseModel

from tuppence.engine.conversation import reply_of
from tuppence.engine.results import RunResult, StepResult
from tuppence.errors import TuppenceError
from tuppence.events import CallFinished
from tuppence.files.decoder import in_turn
from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import CHAT, MESSAGES
from tuppence.server.api.chat_request import ChatRequest
from tuppence.server.api.chat_stream import AFTER_AN_ASIDE, answering_step, written
from tuppence.server.api.routing import CallersKey, Key, Served, replies, router_for
from tuppence.server.api.streams import KEEP_ALIVE, EventStream
from tuppence.server.replies import json_reply, model_entry, no_answer
from tuppence.status import Status
from tuppence.store.database.backend import Connection
from tuppence.store.history import events
from tuppence.store.store import Store
from tuppence.store.texts import dumps
from tuppence.workflow.values import to_text


class OpenAIFault(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(BaseModel):
    error: OpenAIFault


router = router_for("OpenAI", OpenAIError)

_REWRITTEN = "the text so far broke off or was reasoning, and another answer is stored with the run"
_FAULTS = {
    402: "The run is over its budget.",
    404: "No such workflow is served.",
    409: "The run waits for approval, or was cancelled.",
    429: "Too many runs are unfinished.",
    500: "The run failed.",
}


@router.get("/v1/models", summary="List the served workflows and models")
async def list_models(service: Served, request: Request) -> Response:
    """Each workflow, as a model of that id, and then the gateway's models."""
    ids, gateway = list(service.workflows), request.app.state.gateway
    ids += gateway.catalog.names() if gateway else ()
    return json_reply({"object": "list", "data": [*map(model_entry, dict.fromkeys(ids))], "has_more": False})


@router.get("/v1/models/{model:path}", summary="Read a served workflow or model")
async def read_model(service: Served, request: Request, model: str) -> Response:
    """One entry of the list."""
    if (gateway := request.app.state.gateway) and model not in service.workflows:
        gateway.find(model, MESSAGES if "anthropic-version" in request.headers else CHAT)
        return json_reply(model_entry(model))
    return json_reply(model_entry(service.workflow(model).id))


@router.post(
    "/v1/chat/completions",
    summary="Ask a workflow as a model",
    responses={200: {"description": "A completion, or its chunks.", "content": {EventStream.media_type: {}}}}
    | replies(_FAULTS, OpenAIError),
)
async def complete_chat(
    service: Served, caller: CallersKey, body: ChatRequest, request: Request, key: Key = None
) -> Response:
    """Chat Completions, streamed or not.

    The input is any system messages and then the user's last message, which templates can also read
    alone as `last_message`. Earlier messages reach the agents that have `memory`.
    `usage` covers all the run's calls, and has its `cost_usd`. The header `x-request-id`
    is the run's id, and `x-tuppence-ignored` lists the settings that the workflow decides for itself.
    """
    definition = service.workflow(body.model)
    start = body.start(request.headers.raw)
    if any(message.media for message in body.messages):
        start = await in_turn(partial(body.with_files, start))
    run_id = await service.submit(body.model, start, key, caller)
    headers = {"x-request-id": run_id, "x-should-retry": "false"}
    if ignored := body.ignored(definition):
        headers["x-tuppence-ignored"] = ", ".join(ignored)
    step = answering_step(definition)
    completion = _Completion(service.store, run_id, definition.id, step)
    # A stream's status waits for its first text, so that a run which fails early is a proper error.
    pieces = written(service, run_id, step)
    first = await (anext(pieces) if body.stream else service.wait(run_id))
    if isinstance(first, RunResult):
        if first.status != Status.COMPLETED:
            status, error = _failure(first)
            return json_reply(error, status, headers)
        if not body.stream:
            return json_reply(await completion.whole(first), headers=headers)
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    return EventStream(completion.frames(first, pieces, with_usage), headers)


class _Completion:
    def __init__(self, store: Store, run_id: str, model: str, step: str | None) -> None:
        self._head: JsonObject = {"id": f"chatcmpl-{run_id}", "created": int(time.time()), "model": model}
        self._store, self._step = store, step

    async def whole(self, result: RunResult) -> JsonObject:
        finish = await self._finish_reason(result)
        message = {"role": "assistant", "content": _answer(result), "refusal": None}
        choice: JsonObject = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)}

    async def frames(
        self, piece: str | RunResult, rest: AsyncIterator[str | RunResult], with_usage: bool
    ) -> AsyncIterator[str]:
        yield self._delta({"role": "assistant", "content": ""})
        sent = ""
        try:
            while isinstance(piece, str):
                yield self._delta({"content": piece}) if piece else KEEP_ALIVE
                sent = "" if piece is AFTER_AN_ASIDE else sent + piece
                piece = await anext(rest)
        except TuppenceError as error:
            yield _frame(CHAT.error(503, str(error)))
            return
        await anext(rest, None)
        if piece.status != Status.COMPLETED:
            yield _frame(_failure(piece)[1])
        elif not (answer := _answer(piece)).startswith(sent):
            yield _frame(CHAT.error(502, f"run {piece.run_id}: {_REWRITTEN}", "answer_changed"))
        else:
            if answer != sent:
                yield self._delta({"content": answer[len(sent) :]})
            yield self._delta({}, await self._finish_reason(piece))
            if with_usage:
                yield self._chunk(choices=[], usage=_usage(piece))
            yield "data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], finish: str | None = None) -> str:
        return self._chunk(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    def _chunk(self, **fields: Json) -> str:
        return _frame({**self._head, "object": "chat.completion.chunk", **fields})

    async def _finish_reason(self, result: RunResult) -> str:
        steps: list[StepResult] = list(result.steps.values())
        for step in steps:
            if step.id == self._step and step.warnings:  # one that was cut off has a warning
                cut_off = await self._store.read(partial(_was_cut_off, result.run_id, step))
                return "length" if cut_off else "stop"
            steps += step.steps.values()
        return "stop"


def _was_cut_off(run_id: str, step: StepResult, db: Connection) -> bool:
    calls = (entry.event for entry in events.read_replies(db, run_id) if entry.step == step.id)
    replies = (call.reply for call in calls if isinstance(call, CallFinished) and call.reply)
    return any(reply["finish"] == "length" and reply["text"] == step.output for reply in replies)


def _frame(document: JsonObject) -> str:
    return f"data: {dumps(document)}\n\n"


def _answer(result: RunResult) -> str:
    return to_text(reply_of(result.output))


def _failure(result: RunResult) -> tuple[int, JsonObject]:
    status, message = no_answer(result)
    return status, CHAT.error(status, f"run {result.run_id}: {message}", result.status)


def _usage(result: RunResult) -> JsonObject:
    read = sum(step.input_tokens for step in result.steps.values())
    wrote = sum(step.output_tokens for step in result.steps.values())
    tokens = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    return {**tokens, "cost_usd": result.cost_usd, "cost_basis": result.cost_basis}
