"""What the JSON routes share."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, BeforeValidator, Field
from starlette.exceptions import HTTPException

from tuppence.server.admission import Refused
from tuppence.server.bodies import memory_for_values, parsed
from tuppence.server.service import Service
from tuppence.store.clients.keys import ADMIN, KeyRole, NamedKey
from tuppence.store.history import runs
from tuppence.tracing.ingest import JSON

MAX_FIELDS = 2000


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def callers_key(request: Request) -> NamedKey | None:
    """The key whose name labels what a request makes."""
    key: NamedKey | None = request.scope["key"]
    # Clients of a released server have only TUPPENCE_API_KEY, and may have a `key` attribute of their own.
    return None if key is ADMIN and not request.app.state.gateway else key


def key_name(request: Request) -> str | None:
    """Who is on record for a decision or for feedback."""
    return key.name if (key := request.scope["key"]) else None


def confined_to(request: Request) -> str | None:
    """The key's name, if it may only call. Such a key reaches only its own runs and calls."""
    return key.name if (key := request.scope["key"]) and key.role is KeyRole.CALL else None


async def _reachable_run(request: Request, run_id: str) -> str:
    """Another key's run is like one that does not exist, and none is suggested."""
    if owner := confined_to(request):
        service = await _service(request)
        if not await service.store.read(lambda db: runs.is_of_key(db, run_id, owner)):
            raise runs.RunNotFound(f"the key {owner} has no run {run_id[:200]}")
    return run_id


def _limit_fields(value: object) -> object:
    """Refuses a huge object before validation, whose error for a field is a hundred times its size."""
    if isinstance(value, dict) and len(value) > MAX_FIELDS:
        raise ValueError(f"it has over {MAX_FIELDS:,} fields")
    return value


LimitedFields = BeforeValidator(_limit_fields)
Served = Annotated[Service, Depends(_service)]
CallersKey = Annotated[NamedKey | None, Depends(callers_key)]
RunId = Annotated[str, Depends(_reachable_run)]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="A request that repeats a key gets the first one's run. With another body it is refused.",
    ),
]


class PublishedBody(BaseModel):
    """A request's or a reply's body. `RunBody` is published as `Run`, and so does not clash with our own."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # pydantic takes the names in the OpenAPI document, and in validation errors, from these.
        cls.__name__ = cls.__qualname__ = cls.__name__.removesuffix("Body")


class ErrorBody(PublishedBody):
    error: str = Field(description="The cause, and what to do next.")


def replies(described: dict[int, str], model: type[BaseModel] | None = ErrorBody) -> dict[int | str, Any]:
    return {
        status: {"description": text} | ({"model": model} if model else {})
        for status, text in described.items()
    }


def router_for(tag: str, error: type[BaseModel] = ErrorBody) -> APIRouter:
    other = {"model": error, "description": "A bad request, a missing key, or a store that is unavailable."}
    return APIRouter(
        tags=[tag],
        responses={"default": other},
        route_class=_Route,
        generate_unique_id_function=lambda route: route.name,
    )


async def body_of(request: Request) -> bytes:
    """Unlike `Request.body`, it keeps nothing of a refused body while the rest is drained."""
    parts = []
    try:
        async for part in request.stream():
            parts.append(part)
        return b"".join(parts)
    finally:
        parts.clear()


class _Request(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await body_of(self)
        return self._body

    async def json(self) -> object:
        self.scope["body_reader"].reserve(memory_for_values(await self.body()))
        try:
            document = parsed(await self.body())
        except Refused as refusal:  # FastAPI lets only its own exception through
            raise HTTPException(refusal.status, str(refusal)) from None
        if isinstance(document, dict) and len(document) > MAX_FIELDS:
            raise HTTPException(400, f"the body has over {MAX_FIELDS:,} fields. /docs lists those it takes")
        return document


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[object, object, Response]]:
        handler = super().get_route_handler()

        async def handle(given: Request) -> Response:
            request, headers = _Request(given.scope, given.receive), given.headers
            if self.body_field and await request.body():
                kind = headers.get("content-type", "").partition(";")[0].strip().lower()
                if kind != JSON or headers.get("content-encoding", "identity") != "identity":
                    raise HTTPException(415, f"send the body uncompressed, with `Content-Type: {JSON}`")
            try:
                return await handler(request)
            except HTTPException as error:
                if isinstance(error.__cause__, MemoryError):  # FastAPI blames the body for whatever stops it
                    raise error.__cause__ from None
                raise

        return handle
