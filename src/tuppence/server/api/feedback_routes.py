"""Taking feedback on runs and on apps' calls."""

from typing import Annotated, Literal

from fastapi import Request, Response
from pydantic import ConfigDict, Field

from tuppence.server.api.routing import (
    PublishedBody,
    RunId,
    Served,
    confined_to,
    key_name,
    replies,
    router_for,
)
from tuppence.server.replies import json_reply
from tuppence.server.service import Service
from tuppence.store.quality import feedback
from tuppence.store.tracing import app_calls

router = router_for("Feedback")


class NewFeedbackBody(PublishedBody):
    model_config = ConfigDict(extra="forbid", strict=True)

    score: float | None = Field(None, description="From 0 (wrong) to 1 (right).", examples=[0])
    output: object = Field(None, description="The output as it should have been: text, or any JSON.")
    comment: Annotated[str, Field(max_length=feedback.MAX_COMMENT)] | None = None


class FeedbackBody(PublishedBody):
    score: float | None
    output: object
    comment: str
    by: str | None = Field(description="The name of the key that gave it, if the server asks for one.")
    via: Literal["server"]
    at: str = Field(description="When it was given, in ISO 8601.")


_STORED = replies({201: "The feedback, as it is stored."}, FeedbackBody)


@router.post(
    "/v1/runs/{run_id}/feedback",
    summary="Give feedback on a run",
    status_code=201,
    responses=_STORED | replies({404: "There is no such run."}),
)
async def rate_run(service: Served, request: Request, run_id: RunId, body: NewFeedbackBody) -> Response:
    """A score, a corrected output, a comment, or several of them. Earlier feedback is kept beside it."""
    return await _take(service, request, run_id, body)


@router.post(
    "/v1/calls/{call_id}/feedback",
    summary="Give feedback on a call of the gateway or of a traced app",
    status_code=201,
    responses=_STORED | replies({404: "There is no such call.", 409: "The call has not ended."}),
)
async def rate_call(service: Served, request: Request, call_id: str, body: NewFeedbackBody) -> Response:
    """The id is in the header `x-tuppence-call` of the call's reply, or is a span's `call_id`."""
    if not app_calls.is_id(call_id):
        raise feedback.no_such_call(call_id, _scope(request))
    return await _take(service, request, call_id, body)


async def _take(service: Service, request: Request, id: str, body: NewFeedbackBody) -> Response:
    given = feedback.checked(body.score, body.output, body.comment, key_name(request), "server")
    return json_reply((await feedback.give(service.store, id, given, _scope(request))).to_json(), 201)


def _scope(request: Request) -> feedback.FeedbackScope:
    return feedback.FeedbackScope(key_name=confined_to(request))
