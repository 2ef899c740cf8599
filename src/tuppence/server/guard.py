"""What every request passes before it reaches a route or a page, and what every reply carries."""

import base64
import contextlib
import functools
import hmac
import ipaddress
import logging
from collections.abc import Iterable
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuppence.errors import StoreError
from tuppence.server import roles
from tuppence.server.admission import accepted_run
from tuppence.server.bodies import BodyReader, BodyRooms
from tuppence.server.keyring import Keyring
from tuppence.server.replies import error_reply, is_ingest
from tuppence.server.sessions import Sessions, cookies_in
from tuppence.store.clients.keys import ADMIN, NamedKey
from tuppence.store.store import Store

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under no-referrer, a browser posts our own forms with `Origin: null`
    "Cross-Origin-Resource-Policy": "same-origin",
}
_RAW_HEADERS = {name.lower().encode(): value.encode() for name, value in HEADERS.items()}
# What a stranger needs in order to sign in.
_OPEN = frozenset({"/sign-in", "/sign-out", "/static/dashboard.css", "/static/theme.js"})

Headers = dict[bytes, bytes]

log = logging.getLogger("tuppence.server")


class Guard:
    """Puts the caller's `NamedKey` in `scope["key"]`, or None if the server asks for no key.

    For the pages that sign in and out it puts itself in `scope["guard"]`, if a key is asked for.

    A key is asked for if there is an `api_key` or the address is `public`. With `gateway`, it is also
    asked for once the store has had a named key.
    Every call through the gateway passes here, so the usual request is read from plain ASGI.
    """

    def __init__(
        self,
        app: ASGIApp,
        api_key: str | None,
        store: Store | None = None,
        gateway: bool = False,
        public: bool = False,
        rooms: BodyRooms | None = None,
    ) -> None:
        self._app = app
        self._admin_key = api_key.encode() if api_key else None
        self._keyring = Keyring(store) if store else None
        self.sessions = Sessions(store, self._admin_key) if store else None
        self._gateway, self._always_asks = gateway, public or bool(api_key)
        self._rooms = rooms or BodyRooms()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, started = Request(scope), False
        accepted_run.set(None)
        body = BodyReader(request, receive, self._rooms, self._gateway)

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if not started:
                started = True
                message["headers"] = _with_our_headers(message.get("headers", ()), close=body.refused)
            elif body.refused:
                await send({**message, "more_body": True})
                await body.drain()
                message = {"type": "http.response.body"}
            await send(message)

        try:
            await (await self._refusal(scope) or self._app)(scope, body.receive, send_with_headers)
        except Exception as error:
            if started:
                raise
            log.exception("%s %a failed", request.method, scope["path"])
            # A client sends again after a 503, and an exporter drops a batch on a 500.
            if isinstance(error, MemoryError):
                body.refused = True  # the rest is discarded, or a client that is still sending reads no reply
                reply = error_reply(request, 503, "the server is short of memory. Try again shortly")
            else:
                status = 503 if is_ingest(request) else 500
                reply = error_reply(request, status, "the server failed. Its log has the cause")
            await reply(scope, receive, send_with_headers)
        finally:
            body.release()
            scope.pop("body_reader", None)  # it refers to the connection, which refers to the scope

    async def _refusal(self, scope: Scope) -> Response | None:
        scope["key"] = None
        if scope["path"] in ("/healthz", "/readyz"):
            return None
        headers: Headers = dict(scope["headers"])
        if _is_from_another_site(scope["method"], headers):
            return error_reply(Request(scope), 403, "requests from other sites' pages are refused")
        try:
            # In this order, since looking for a key that has just been created reads the store again.
            key = await self._caller(scope, headers) if self._always_asks or self._gateway else None
            if not (key or await self._asks_for_key()):
                return _unless_loopback(scope, headers)
        except StoreError as error:
            log.error("keys cannot be checked: %s", error)  # the caller is a stranger so far
            return error_reply(Request(scope), 503, "keys cannot be checked now. The server's log says why")
        if scope["path"] in _OPEN:
            scope["guard"] = self
            return None
        if not key:
            wanted = "the server's TUPPENCE_API_KEY, or a key" if self._admin_key else "a key"
            how = "from `tuppence keys create`, as a bearer token. In a browser, sign in at /sign-in"
            return _ask_for_key(scope, headers, f"send {wanted} {how}")
        if key.status != "active":
            return _ask_for_key(scope, headers, f"the key {key.name} is {key.status}. Ask for a new one")
        if not roles.allows(key.role, scope):
            return _beyond_role(scope, headers, key)
        scope["key"] = key
        return None

    async def _asks_for_key(self) -> bool:
        return bool(
            self._always_asks or (self._gateway and self._keyring and await self._keyring.any_created())
        )

    async def _caller(self, scope: Scope, headers: Headers) -> NamedKey | None:
        """A session comes before a password, which a browser goes on sending, and after any other key."""
        secrets = secrets_in(headers)
        cookie = headers.get(b"cookie") if not secrets or _has_password(headers) else None
        if cookie and self.sessions and (key := await self.sessions.key_of([*cookies_in(cookie).values()])):
            scope["signed_in"] = True
            return key
        return await self.key_of(secrets)

    async def key_of(self, secrets: list[bytes]) -> NamedKey | None:
        if self._admin_key:
            for secret in secrets:
                if hmac.compare_digest(secret, self._admin_key):
                    return ADMIN
        return await self._keyring.find(secrets) if self._keyring else None


def _with_our_headers(given: Iterable[tuple[bytes, bytes]], close: bool) -> list[tuple[bytes, bytes]]:
    headers = [header for header in given if header[0] not in _RAW_HEADERS]
    if b"cache-control" not in dict(headers):
        headers.append((b"cache-control", b"no-store"))
    if close:
        headers.append((b"connection", b"close"))
    return [*headers, *_RAW_HEADERS.items()]


def _unless_loopback(scope: Scope, headers: Headers) -> Response | None:
    """A web page can point its own name at 127.0.0.1. That gains it nothing where a key is needed."""
    if _is_loopback(headers.get(b"host", b"")):
        return None
    message = "the Host must be localhost or a loopback address, unless TUPPENCE_API_KEY is set"
    return error_reply(Request(scope), 403, message)


def _ask_for_key(scope: Scope, headers: Headers, message: str) -> Response:
    if _opens_a_page(scope, headers):
        return _to_sign_in(scope)
    # Some clients send a password only when asked by Basic. A browser would answer that with its own dialog.
    bearer = _is_api(scope) or b"sec-fetch-mode" in headers or b"referer" in headers
    challenge = f'{"Bearer" if bearer else "Basic"} realm="Tuppence"'
    return error_reply(Request(scope), 401, message, {"WWW-Authenticate": challenge})


def _beyond_role(scope: Scope, headers: Headers, key: NamedKey) -> Response:
    if _opens_a_page(scope, headers):
        return _to_sign_in(scope)
    asked, needed = f"{scope['method']} {scope['path'][:80]}", " or ".join(roles.needed(scope))
    message = f"the key {key.name} has the role {key.role}, and {asked} needs {needed}"
    return error_reply(Request(scope), 403, message)


def _is_api(scope: Scope) -> bool:
    return bool(scope["path"] == "/agent" or scope["path"].startswith("/v1/"))


def _opens_a_page(scope: Scope, headers: Headers) -> bool:
    return scope["method"] == "GET" and b"text/html" in headers.get(b"accept", b"") and not _is_api(scope)


def _to_sign_in(scope: Scope) -> Response:
    query = scope["query_string"].decode("latin-1")
    back = quote(scope["path"], errors="replace") + (f"?{query}" if query else "")
    return RedirectResponse("/sign-in" + ("" if back == "/" else f"?{urlencode({'next': back})}"), 303)


def _has_password(headers: Headers) -> bool:
    return headers.get(b"authorization", b"").lower().startswith(b"basic ")


@functools.lru_cache(maxsize=16)
def _is_loopback(raw_host: bytes) -> bool:
    host = raw_host.decode("latin-1").lower()
    name, _, port = host.rpartition(":")
    name = name if port.isdecimal() else host
    try:
        return ipaddress.ip_address(name.strip("[]")).is_loopback
    except ValueError:
        return name == "localhost"


def _is_from_another_site(method: str, headers: Headers) -> bool:
    site, origin = headers.get(b"sec-fetch-site", b"none"), headers.get(b"origin")
    if site == b"same-origin":  # a page cannot forge this, and it survives a proxy that rewrites the Host
        return False
    if site != b"none":  # only a link to one of our pages may be followed
        return method != "GET" or headers.get(b"sec-fetch-dest") != b"document"
    return origin is not None and origin.lower().partition(b"://")[2] != headers.get(b"host", b"").lower()


def secrets_in(headers: Headers) -> list[bytes]:
    """OpenAI's SDK sends a bearer token, Azure's `api-key`, and Anthropic's `x-api-key`, a token or both."""
    secrets = [headers[name].strip() for name in (b"x-api-key", b"api-key") if name in headers]
    scheme, _, credential = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        secrets.append(credential.strip())
    elif scheme.lower() == b"basic":
        with contextlib.suppress(ValueError):
            secrets.append(base64.b64decode(credential).partition(b":")[2])
    return secrets
