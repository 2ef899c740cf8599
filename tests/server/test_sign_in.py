"""Signing in and out, over HTTP."""

import time

import httpx2
import pytest

from tests.support.commands import until
from tests.support.flows import flow, query
from tests.support.keys import bearer, new_key, revoke
from tests.support.server import serving

ADMIN_KEY = "sésame & more"
GATED = flow({"id": "ask", "approval": "Go?"})


@pytest.fixture
def server():
    with serving(GATED, api_key=ADMIN_KEY) as server:
        yield server


@pytest.fixture
def visitor(server):
    with httpx2.Client(base_url=server.url, headers={"Accept": "text/html"}, trust_env=False) as client:
        yield client


def sign_in(visitor, key, address="/sign-in"):
    return visitor.post(address, data={"key": key})


def test_a_browser_signs_in_goes_where_it_was_going_and_signs_out(visitor):
    form = visitor.get("/runs?status=failed").headers["location"]
    assert "www-authenticate" not in (page := visitor.get(form)).headers and 'name="key"' in page.text
    reply = sign_in(visitor, f" {ADMIN_KEY}\n", form)
    assert reply.headers["location"] == "/runs?status=failed"
    cookie = reply.headers["set-cookie"]
    assert "HttpOnly" in cookie and "Secure" not in cookie
    token = cookie.partition(";")[0]
    assert not any(secret in str(query("SELECT * FROM sessions")) for secret in ("same", token[-20:]))
    assert "Sign out" in visitor.get("/").text
    assert visitor.post("/v1/runs", json={}).status_code == 202
    assert visitor.post("/v1/runs", json={}, headers={"Origin": "http://shop.example"}).status_code == 403
    visitor.post("/sign-out")
    assert visitor.get("/", headers={"Cookie": token}).status_code == 303  # a copy of the cookie is dead too


def test_a_key_that_cannot_be_used_is_told_why_and_never_repeated(visitor):
    causes = {
        "tup_mistyped": "no such key",
        "x" * 100_000: "no such key",
        new_key("app"): "has the role call",
        new_key("old", "read", time.time() - 1): "is expired",
    }
    for key, cause in causes.items():
        reply = sign_in(visitor, key)
        assert (reply.status_code, cause in reply.text, key in reply.text) == (403, True, False)
    assert query("SELECT * FROM sessions") == []


@pytest.mark.parametrize(
    "elsewhere", ["https://shop.example", "//shop.example", "/\\shop.example", "/\t/shop"]
)
def test_signing_in_leads_only_to_our_own_pages(visitor, elsewhere):
    reply = visitor.post("/sign-in", params={"next": elsewhere}, data={"key": ADMIN_KEY})
    assert reply.headers["location"] == "/"


@pytest.mark.parametrize(
    ("role", "buttons"),
    [
        ("read", []),
        ("approve", ["approve", "save feedback"]),
        ("admin", ["approve", "save feedback", "cancel run", "start"]),
    ],
)
def test_pages_and_buttons_follow_the_role(server, visitor, role, buttons):
    run = server.http.post("/v1/runs", json={"wait": True}).json()["run_id"]
    sign_in(visitor, new_key("kim", role))
    pages = "".join(visitor.get(page).text for page in (f"/runs/{run}", "/start", "/flow?name=test"))
    offered = [
        name for name in ("approve", "save feedback", "cancel run", "start") if f'name="{name}"' in pages
    ]
    assert (offered, 'href="/start' in pages) == (buttons, role == "admin")
    assert visitor.post(f"/v1/runs/{run}/cancel").status_code == (200 if role == "admin" else 403)


def test_a_session_ends_with_its_key_and_does_not_pass_to_the_next_of_that_name(visitor):
    sign_in(visitor, new_key("kim", "read"))
    assert visitor.get("/v1/metrics", headers=bearer("wrong")).status_code == 401
    revoke("kim")
    until(lambda: visitor.get("/").status_code == 303)
    new_key("kim", "admin")
    assert visitor.get("/").status_code == 303


@pytest.mark.parametrize(("key", "status"), [(ADMIN_KEY, 200), ("changed", 303), (None, 200)])
def test_a_session_outlasts_a_restart_unless_the_key_has_changed(visitor, key, status):
    sign_in(visitor, ADMIN_KEY)
    with serving(api_key=key) as restarted:
        assert visitor.get(restarted.url).status_code == status
