"""JSON replies, and errors in the shape that each route's clients expect."""

from collections.abc import Mapping
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tuppence.engine.results import RunResult
from tuppence.errors import StoreError, TuppenceError
from tuppence.json_types import JsonObject
from tuppence.providers.forwarding.apis import APIS, CHAT, MESSAGES, Api
from tuppence.server.admission import Refused, accepted_run
from tuppence.status import Status
from tuppence.store.history.runs import RunNotFound
from tuppence.store.quality.feedback import CallNotFound, CallUnderWay
from tuppence.store.texts import dumps, storable
from tuppence.store.tracing.spans import TooManyLabels
from tuppence.tracing.ingest import JSON, PROTOBUF, TooLarge, Unsupported

RETRY_AFTER_S = 2

_APIS = {api.path.split("/")[1]: api for api in APIS}
_STATUSES: dict[type[Exception], int] = {
    RunNotFound: 404,
    CallNotFound: 404,
    CallUnderWay: 409,
    TooLarge: 413,
    TooManyLabels: 413,
    Unsupported: 415,
    StoreError: 503,
}


def json_reply(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(document), status, headers, JSON)


def model_entry(id: str) -> JsonObject:
    """An entry of /v1/models, with the fields of OpenAI's API, and those of Anthropic's."""
    as_anthropic = {"type": "model", "display_name": id, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": id, "object": "model", "created": 0, "owned_by": "tuppence", **as_anthropic}


def is_ingest(request: Request) -> bool:
    return request.method == "POST" and request.scope["path"] in ("/v1/traces", "/v1/ingest")


def api_of(path: str) -> Api | None:
    """The model API that a path is part of."""
    return _APIS.get(path[4:].partition("/")[0]) if path.startswith("/v1/") else None


def is_protobuf(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(PROTOBUF)


def error_reply(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    path, message, headers = request.scope["path"], storable(message, 2000), dict(headers or {})
    api = api_of(path) or (CHAT if path.startswith("/v1/models") else None)
    if "anthropic-version" in request.headers:
        api = MESSAGES
    elif request.headers.get("user-agent", "").startswith(("OpenAI/", "AsyncOpenAI/")):
        api = api or CHAT
    if run_id := accepted_run.get():  # sending the request again would pay for a second run
        headers["Location"] = f"/v1/runs/{quote(run_id)}"
        message = f"run {run_id} is stored and goes on, but its result cannot be given now: {message}"
        if not api:
            return json_reply({"run_id": run_id, "status": Status.PENDING, "error": message}, 202, headers)
        status, headers["x-request-id"] = 500, run_id
    if status in (429, 503):
        headers["Retry-After"] = str(RETRY_AFTER_S)
    if api:
        headers["x-should-retry"] = "true" if status in (429, 503) else "false"
        return json_reply(api.error(status, message), status, headers)
    if path != "/v1/traces" or request.method != "POST":
        return json_reply({"error": message}, status, headers)
    if not is_protobuf(request):
        return json_reply({"message": message}, status, headers)
    from google.rpc import status_pb2  # type: ignore[import-untyped]

    return Response(status_pb2.Status(message=message).SerializeToString(), status, headers, PROTOBUF)


def no_answer(result: RunResult) -> tuple[int, str]:
    """The status and the message for a client that waited for a run, which did not complete."""
    match result.status:
        case Status.FAILED:
            return 500, result.error or "the run failed"
        case Status.OVER_BUDGET:
            return 402, result.error or "the run is over its budget"
        case Status.WAITING if not result.approvals:
            return 409, "the run waits for a provider's batch job, and goes on when that ends"
        case Status.WAITING:
            return 409, f"the run waits for approval of {', '.join(a.step for a in result.approvals)}"
        case Status.CANCELLED:
            return 409, "the run was cancelled"
    return 503, "the run was interrupted. It is stored, and goes on when the server starts again"


def _no_such_route(request: Request) -> str:
    """The message for a client that asks for a route that does not exist."""
    method, path = request.method, request.scope["path"]
    advice = "/docs lists the routes"
    if request.app.state.gateway and not path.endswith(("/traces", "/metrics", "/logs")):
        routes = ", ".join(f"/v1{api.path}" for api in APIS)
        advice = f"The gateway passes on only what it can meter, which is POST to {routes}"
    elif path.endswith(("/completions", "/responses", "/messages", "/embeddings")):
        advice = "Use POST /v1/chat/completions: an OpenAI client's base URL ends in /v1"
        if api_of(path) not in (None, CHAT):
            advice += ". To forward calls to a provider, give the server a `gateway` section"
    elif method == "POST" and (is_protobuf(request) or path.endswith(("/traces", "/metrics", "/logs"))):
        advice = "Of OTLP only traces are taken, at POST /v1/traces"
    return f"there is no {method} {path[:80]}. {advice}"


def status_of(error: TuppenceError) -> int:
    status = error.status if isinstance(error, Refused) else 400
    return next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), status)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(TuppenceError)
    async def ours(request: Request, error: TuppenceError) -> Response:
        return error_reply(request, status_of(error), str(error))

    @app.exception_handler(HTTPException)
    async def http(request: Request, error: HTTPException) -> Response:
        message = _no_such_route(request) if error.status_code in (404, 405) else error.detail
        return error_reply(request, error.status_code, message, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = [
            f"{place[:100]}: {fault['msg']}"
            if (place := ".".join(map(str, fault["loc"][1:])))
            else "the body must be a JSON object. /docs has its fields"
            for fault in error.errors()[:3]
        ]
        return error_reply(request, 400, "; ".join(faults))

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, error: ClientDisconnect) -> Response:
        return error_reply(request, 400, "the body ended early")
