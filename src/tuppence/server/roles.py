"""What each role may ask for. A route that is not listed here is the admin's alone."""

import re

from starlette.routing import Match
from starlette.types import Scope

from tuppence.store.clients.keys import KeyRole

_MODELS = ("GET /v1/models", "GET /v1/models/**")
# The routes of these two keep a key that may only call to its own runs and calls.
_A_RUN = ("GET /v1/runs", "GET /v1/runs/*", "GET /v1/runs/*/events", "GET /v1/runs/*/files/*")
_RATE = ("POST /v1/runs/*/feedback", "POST /v1/calls/*/feedback")
_CALL = (
    "POST /v1/chat/completions",
    "POST /v1/responses",
    "POST /v1/responses/input_tokens",
    "POST /v1/embeddings",
    "POST /v1/messages",
    "POST /v1/messages/count_tokens",
    "POST /agent",
    "POST /v1/runs",
    "POST /v1/files",
    "POST /v1/runs/*/cancel",
    "POST /v1/runs/*/resume",
    "POST /v1/traces",
    "POST /v1/ingest",
    *_MODELS,
    *_A_RUN,
)
_PAGES = (
    *("/", "/flows", "/flow", "/runs", "/runs/*", "/runs/*/event", "/traces/*", "/traces/*/span"),
    *("/spend", "/budgets", "/gateway", "/savings", "/students", "/students/*", "/evals", "/evals/*"),
    *("/approvals", "/optimize", "/optimize/*", "/start", "/docs", "/openapi.json", "/static/**"),
    *("/review", "/runs/*/review", "/keys"),
)
_READ = (
    "GET /v1/approvals",
    "GET /v1/traces",
    "GET /v1/traces/*",
    "GET /v1/metrics",
    "GET /metrics",
    *(f"GET {page}" for page in _PAGES),
    *_MODELS,
    *_A_RUN,
)
_DECIDE = ("POST /v1/runs/*/approve", "POST /v1/runs/*/reject", "POST /runs/*/correct")


def _any_of(*routes: str) -> re.Pattern[str]:
    """`*` stands for one part of a path, and `**` for the rest of it."""
    return re.compile("|".join(map(re.escape, routes)).replace(r"\*\*", ".+").replace(r"\*", "[^/]+"))


_ALLOWED = {
    KeyRole.CALL: _any_of(*_CALL, *_RATE),
    KeyRole.READ: _any_of(*_READ),
    KeyRole.APPROVE: _any_of(*_READ, *_DECIDE, *_RATE),
}


def allows(role: KeyRole, scope: Scope) -> bool:
    return role is KeyRole.ADMIN or _is_listed(role, scope) or _is_mistyped(role, scope)


def may(role: KeyRole, method: str, path: str) -> bool:
    """For the dashboard, which shows a button only to those whose click would be let in."""
    return role is KeyRole.ADMIN or _is_listed(role, {"method": method, "path": path})


def needed(scope: Scope) -> list[KeyRole]:
    """The roles that may make this request."""
    return [role for role in KeyRole if role is KeyRole.ADMIN or _is_listed(role, scope)]


def _is_listed(role: KeyRole, scope: Scope) -> bool:
    method = "GET" if scope["method"] == "HEAD" else scope["method"]
    return bool(_ALLOWED[role].fullmatch(f"{method} {scope['path']}"))


def _is_mistyped(role: KeyRole, scope: Scope) -> bool:
    """A request that no route takes goes on to its 404, which names the right address."""
    if role is not KeyRole.CALL and scope["method"] != "GET":
        return False
    if len(needed(scope)) > 1 or "app" not in scope:
        return False
    return all(route.matches(dict(scope))[0] is not Match.FULL for route in scope["app"].routes)
