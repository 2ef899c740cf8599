"""Signing in with a key, and out again. These pages read nothing but keys, since strangers see them."""

import re
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from tuppence.server import roles
from tuppence.server.dashboard.pages import render
from tuppence.server.guard import Guard
from tuppence.server.sessions import COOKIE, LIFETIME_S, cookies_in
from tuppence.store.clients.keys import NamedKey

_MAX_FORM = 16_384
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")  # so that no link can send a person on to another site


async def sign_in(request: Request) -> Response:
    guard: Guard | None = request.scope.get("guard")
    back = given if _OWN_PAGE.fullmatch(given := request.query_params.get("next", "")) else "/"
    if not (guard and guard.sessions):
        return RedirectResponse(back, 303)
    if request.method != "POST":
        return render("sign_in.html", 200, problem=None, left="left" in request.query_params)
    key = await guard.key_of([await _secret_in(request)])
    if not key or _why_not(key):
        return render("sign_in.html", 403, problem=_why_not(key), left=False)
    await guard.sessions.end([*_cookies(request).values()])
    response, origin = RedirectResponse(back, 303), request.headers.get("origin", "")
    # A proxy may not say that it speaks TLS, but the browser does.
    secure = origin.startswith("https:") or request.url.scheme == "https"
    token = await guard.sessions.begin(key)
    response.set_cookie(
        _cookie_name(request), token, LIFETIME_S, secure=secure, httponly=True, samesite="lax"
    )
    return response


async def sign_out(request: Request) -> Response:
    guard: Guard | None = request.scope.get("guard")
    if guard and guard.sessions:
        await guard.sessions.end([*_cookies(request).values()])
    response = RedirectResponse("/sign-in?left", 303)
    response.delete_cookie(_cookie_name(request))
    return response


def _why_not(key: NamedKey | None) -> str | None:
    if not key:
        return "This server knows no such key. Check that it was copied whole."
    if key.status != "active":
        return f"The key {key.name} is {key.status}. Ask for a new one."
    if not roles.may(key.role, "GET", "/"):
        return f"The key {key.name} has the role {key.role}, which is for apps. Use one that may read."
    return None


async def _secret_in(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM:
            return b""
    return parse_qs(body.decode(errors="replace")).get("key", [""])[0].strip().encode()


def _cookies(request: Request) -> dict[str, str]:
    return cookies_in(request.headers.get("cookie", "").encode("latin-1"))


def _cookie_name(request: Request) -> str:
    port = re.search(r":([0-9]{1,5})$", request.headers.get("origin") or request.headers.get("host", ""))
    return f"{COOKIE}_{port[1]}" if port else COOKIE
