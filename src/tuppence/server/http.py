"""The settings of the HTTP server."""

import logging
from contextvars import ContextVar
from typing import Literal

import uvicorn
from starlette.types import ASGIApp

BACKLOG = 4096

cut_off_on_purpose = ContextVar("cut_off_on_purpose", default=False)


def _is_not_about_websockets(record: logging.LogRecord) -> bool:
    """uvicorn advises installing a library whenever a client asks for one, as Codex does at each start."""
    return not str(record.msg).startswith(("Unsupported upgrade request", "No supported WebSocket"))


def _is_not_about_hanging_up(record: logging.LogRecord) -> bool:
    """ASGI has no way to hang up but to leave a reply unfinished, which uvicorn reports as a bug."""
    return not (cut_off_on_purpose.get() and "without completing response" in str(record.msg))


def server_config(app: ASGIApp, lifespan: Literal["on", "off"]) -> uvicorn.Config:
    logging.getLogger("uvicorn.error").addFilter(_is_not_about_websockets)
    logging.getLogger("uvicorn.error").addFilter(_is_not_about_hanging_up)
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan=lifespan,
        ws="none",
        backlog=BACKLOG,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection
        timeout_graceful_shutdown=2,
    )
