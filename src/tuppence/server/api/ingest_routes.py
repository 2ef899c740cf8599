"""Taking in spans. A batch is acknowledged only once it is on disk."""

import asyncio
from collections.abc import Callable

from fastapi import Request, Response

from tuppence.json_types import JsonObject
from tuppence.server.api.routing import CallersKey, PublishedBody, Served, body_of, replies, router_for
from tuppence.server.replies import is_protobuf, json_reply
from tuppence.server.service import Service
from tuppence.store.clients.keys import NamedKey
from tuppence.store.tracing import spans
from tuppence.tracing import ingest
from tuppence.tracing.ingest import JSON, PROTOBUF, SpanBatch

SMALL_BYTES = 65_536

router = router_for("Traces")

_FAULTS = {
    400: "The body cannot be read.",
    413: "The body is too large, packed or unpacked.",
    415: "The content type or the encoding is not supported.",
    503: "The spans could not be stored. Send them again.",
}


class StatusBody(PublishedBody):
    """A `google.rpc.Status`, in protobuf if the request was."""

    message: str


def _body(**schemas: JsonObject) -> JsonObject:
    kinds = {"json": JSON, "protobuf": PROTOBUF}
    content = {kinds[name]: {"schema": schema} for name, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


def _object(*required: str, **properties: JsonObject) -> JsonObject:
    return {"type": "object", "required": list(required), "properties": properties}


_TEXT: JsonObject = {"type": "string"}
_COUNT: JsonObject = {"type": "number", "minimum": 0}
_MILLISECONDS = {**_COUNT, "description": "Milliseconds since 1970."}
_LADGER_SPAN = _object(
    "id",
    "startTime",
    id=_TEXT,
    name=_TEXT,
    startTime=_MILLISECONDS,
    endTime=_MILLISECONDS,
    parentId=_TEXT,
    attributes=_object(),
    costEvent=_object(provider=_TEXT, model=_TEXT, inputTokens=_COUNT, outputTokens=_COUNT, costUsd=_COUNT),
)


@router.post(
    "/v1/traces",
    summary="Send spans as OTLP",
    responses=replies({200: "Stored. `partialSuccess` counts any spans that were rejected."}, None)
    | replies(_FAULTS, StatusBody),
    openapi_extra=_body(
        json=_object(resourceSpans={"type": "array", "items": _object()}),
        protobuf={"type": "string", "format": "binary"},
    ),
)
async def take_otlp(service: Served, caller: CallersKey, request: Request) -> Response:
    """OTLP/HTTP: protobuf or JSON, plain or gzip. Spans may come in any order, and a repeat counts once."""
    kind = request.headers.get("content-type")
    batch = await _take(service, caller, request, lambda body: ingest.decode_otlp(body, kind))
    if not is_protobuf(request):
        partial = {"rejectedSpans": str(batch.rejected), "errorMessage": batch.reason}
        return json_reply({"partialSuccess": partial} if batch.rejected else {})
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    reply = ExportTraceServiceResponse()
    if batch.rejected:
        reply.partial_success.rejected_spans = batch.rejected
        reply.partial_success.error_message = batch.reason
    return Response(reply.SerializeToString(), media_type=PROTOBUF)


@router.post(
    "/v1/ingest",
    summary="Send spans in Ladger's format",
    responses=replies({200: "Stored: `success`, `spansReceived` and `traceId`."}, None) | replies(_FAULTS),
    openapi_extra=_body(
        json=_object(
            "flowName",
            "spans",
            flowName=_TEXT,
            sessionId=_TEXT,
            spans={"type": "array", "items": _LADGER_SPAN},
        )
    ),
)
async def take_ladger(service: Served, caller: CallersKey, request: Request) -> Response:
    """One flow and session make one trace. If spans are rejected, `spansRejected` and `error` say so."""
    batch = await _take(service, caller, request, ingest.decode_ladger)
    reply = {"success": True, "spansReceived": len(batch.spans), "traceId": batch.trace_id}
    return json_reply(
        reply | ({"spansRejected": batch.rejected, "error": batch.reason} if batch.rejected else {})
    )


async def _take(
    service: Service, caller: NamedKey | None, request: Request, decode: Callable[[bytes], SpanBatch]
) -> SpanBatch:
    """Large batches take turns, so that unpacked spans do not pile up. Small ones share a commit."""
    body, encoding = await body_of(request), request.headers.get("content-encoding")
    async with request.app.state.unpacking:
        body = await asyncio.to_thread(ingest.inflate, body, encoding)
        batch = await asyncio.to_thread(decode, body)
        if service.prices:
            batch = await asyncio.to_thread(ingest.with_prices, batch, service.prices)
        if caller:
            batch = await asyncio.to_thread(ingest.with_key, batch, caller.name)
        locks = spans.locks_of(batch.spans)
        storing = asyncio.create_task(service.store.write(lambda db: spans.add(db, batch.spans), locks))
        if len(body) > SMALL_BYTES:
            await storing
    await storing
    return batch
