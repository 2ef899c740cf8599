"""What the JSON routes share."""

import codecs
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field
from pydantic_core import from_json
from starlette.exceptions import HTTPException

from tuppence.server.service import Service
from tuppence.tracing.ingest import JSON


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="A request that repeats a key gets the first one's run. With another body it is refused.",
    ),
]


class Error(BaseModel):
    error: str = Field(description="The cause, and what to do next.")


def replies(described: dict[int, str], model: type[BaseModel] | None = Error) -> dict[int | str, Any]:
    return {
        status: {"description": text} | ({"model": model} if model else {})
        for status, text in described.items()
    }


def router_for(tag: str, error: type[BaseModel] = Error) -> APIRouter:
    other = {"model": error, "description": "A bad request, a missing key, or a store that is unavailable."}
    return APIRouter(
        tags=[tag],
        responses={"default": other},
        route_class=_Route,
        generate_unique_id_function=lambda route: route.name,
    )


class _Request(Request):
    async def json(self) -> Any:
        """Python's own parser lets NaN, half an emoji and great depth through."""
        try:
            return from_json((await self.body()).removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from None


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(given: Request) -> Response:
            request, headers = _Request(given.scope, given.receive), given.headers
            if self.body_field and await request.body():
                kind = headers.get("content-type", "").partition(";")[0].strip().lower()
                if kind != JSON or headers.get("content-encoding", "identity") != "identity":
                    raise HTTPException(415, f"send the body uncompressed, with `Content-Type: {JSON}`")
            return await handler(request)

        return handle
