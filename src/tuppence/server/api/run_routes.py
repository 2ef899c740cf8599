"""Starting runs, following them, and acting on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated
from urllib.parse import quote

from fastapi import Header, Query, Request, Response

from tuppence.engine.approvals.deciding import Review
from tuppence.engine.conversation import reply_of
from tuppence.engine.start import Start
from tuppence.server.admission import Refused
from tuppence.server.api import shapes, streams
from tuppence.server.api.routing import CallersKey, Key, RunId, Served, key_name, replies, router_for
from tuppence.server.replies import json_reply, no_answer
from tuppence.server.service import Service
from tuppence.status import UNFINISHED, Status
from tuppence.store.history import events, runs

router = router_for("Runs")

MAX_SEQ = 2**31 - 1

_FULL = {429: "Too many runs are unfinished. Try again after `Retry-After` seconds."}
_NEW = {404: "No such workflow is served.", 422: "The key was used for another request.", **_FULL}
_UNKNOWN = {404: "There is no such run."}
_ACCEPTED = replies(
    {
        200: "With `wait`: the run, once it has stopped.",
        202: "The request is stored. This is the run so far.",
    },
    shapes.RunBody,
)
_DECIDED = _ACCEPTED | replies(
    {403: "The run's workflow is not served here.", **_UNKNOWN, 409: "No such request is waiting.", **_FULL}
)


@router.post(
    "/agent",
    summary="Ask a workflow",
    responses=replies({200: "The run completed."}, shapes.AnswerBody)
    | replies({202: "The run waits for approval."}, shapes.WaitingBody)
    | replies({402: "The run is over its budget.", 500: "The run failed."}, shapes.UnansweredBody)
    | replies(_NEW),
)
async def ask(
    service: Served, caller: CallersKey, body: shapes.MessageBody | None = None, key: Key = None
) -> Response:
    """Run a workflow on a message, and wait for its answer."""
    if not (body and body.message and body.message.strip()):
        raise Refused(400, "Message is required")
    # Other keys are the client's own, but these would seem to have worked.
    for extra in map(str.lower, body.model_extra or ()):
        if extra.startswith("budget"):
            raise Refused(400, "/agent takes no budget. To set one, use /v1/runs")
        if extra.startswith("conversation"):
            raise Refused(400, "/agent takes a conversation's id as conversation_id")
    start = Start(body.message, conversation=body.conversation_id or None)
    run_id = await service.submit(body.workflow, start, key, caller)
    result = await service.wait(run_id)
    if result.status == Status.WAITING:
        return json_reply({"run_id": run_id, "status": result.status}, 202)
    if result.status != Status.COMPLETED:
        status, message = no_answer(result)
        return json_reply({"error": message, "run_id": run_id}, status)
    output, response = result.output, reply_of(result.output)
    beside = {} if response is output else {name: output[name] for name in output if name != "response"}
    return json_reply(
        {"response": response, "metadata": beside | {"run_id": run_id, "cost_usd": result.cost_usd}}
    )


@router.post(
    "/v1/runs",
    summary="Start a run",
    responses=_ACCEPTED | replies({403: "The budget is above the workflow's.", **_NEW}),
)
async def create_run(
    service: Served, caller: CallersKey, body: shapes.NewRunBody, key: Key = None
) -> Response:
    """The run is stored before the reply is sent. It goes on if the client leaves or the server restarts."""
    conversation = body.conversation_id or None
    start = Start(body.input, budget=body.budget, attributes=body.attributes, conversation=conversation)
    return await _accepted(service, await service.submit(body.workflow, start, key, caller), body.wait)


@router.get(
    "/v1/runs/{run_id}",
    summary="Read a run",
    responses=replies({200: "The run."}, shapes.RunBody) | replies(_UNKNOWN),
)
async def read_run(service: Served, run_id: RunId) -> Response:
    """Any run in the store, as `tuppence run --json` gives it."""
    return json_reply((await service.result(run_id)).to_json())


@router.get(
    "/v1/runs/{run_id}/events",
    summary="Follow a run",
    response_class=Response,
    responses={200: {"description": "Server-sent events.", "content": {streams.EventStream.media_type: {}}}}
    | replies({204: "The run has stopped, and no event is left."}, None)
    | replies(_UNKNOWN),
)
async def follow_run(
    service: Served,
    caller: CallersKey,
    run_id: RunId,
    after: Annotated[int, Query(ge=0, le=MAX_SEQ, description="Start after the event with this id.")] = 0,
    last: Annotated[
        int | None, Header(alias="Last-Event-ID", ge=0, le=MAX_SEQ, description="Takes the place of `after`.")
    ] = None,
) -> Response:
    """A run's events, until it stops.

    Each is named after its type, and its data is `{"type", "step", "at", "data"}`, with `at` in seconds
    since 1970. Stored events have ids that count from 1. `text` (a model's reply as it is written) and
    `loading` are live, and have no id.
    """
    after = after if last is None else last
    row, count = await service.store.read(lambda db: (runs.get(db, run_id), events.last_seq(db, run_id)))
    if after >= count and not service.goes_on(row):
        return Response(status_code=204)  # it tells a browser not to connect again
    return streams.EventStream(streams.follow(service, run_id, min(after, count), caller))


@router.post(
    "/v1/runs/{run_id}/cancel",
    summary="Cancel a run",
    responses=replies({200: "The run. One that had ended is left as it was."}, shapes.RunBody)
    | replies(_UNKNOWN),
)
async def cancel_run(service: Served, run_id: RunId) -> Response:
    """Stop a run, in whichever process it is. It can be resumed."""
    await service.cancel(run_id)
    return await read_run(service, run_id)


@router.post(
    "/v1/runs/{run_id}/resume",
    summary="Resume a run",
    responses=_DECIDED
    | replies({403: "Its workflow is not served here, or has a lower budget.", 409: "It is running."}),
)
async def resume_run(service: Served, run_id: RunId, body: shapes.ResumptionBody | None = None) -> Response:
    """Go on after a failure, a cancel or a budget stop, repeating no finished call."""
    body = body or shapes.ResumptionBody()
    await service.resume(run_id, body.budget)
    return await _accepted(service, run_id, body.wait)


@router.post("/v1/runs/{run_id}/approve", summary="Approve a request", responses=_DECIDED)
async def approve(service: Served, request: Request, run_id: RunId, body: shapes.DecisionBody) -> Response:
    """Approve a step that waits, and carry the run on. A correction that does not fit gets 400."""
    review = Review(True, body.comment, key_name(request), "server", body.set, body.value)
    return await _accepted(service, run_id, body.wait, await service.decide(run_id, body.step, review))


@router.post("/v1/runs/{run_id}/reject", summary="Reject a request", responses=_DECIDED)
async def reject(service: Served, request: Request, run_id: RunId, body: shapes.DecisionBody) -> Response:
    """Reject a step that waits. Nothing that depends on it runs."""
    if body.set or body.value is not None:
        raise Refused(400, "a rejection takes no correction. Leave out `set` and `value`, or approve")
    review = Review(False, body.comment, key_name(request), "server")
    return await _accepted(service, run_id, body.wait, await service.decide(run_id, body.step, review))


async def _accepted(service: Service, run_id: str, wait: bool, warnings: Sequence[str] = ()) -> Response:
    result = await (service.wait(run_id) if wait else service.result(run_id))
    result = replace(result, warnings=list(warnings))
    stopped = wait and result.status not in UNFINISHED
    return json_reply(result.to_json(), 200 if stopped else 202, {"Location": f"/v1/runs/{quote(run_id)}"})
