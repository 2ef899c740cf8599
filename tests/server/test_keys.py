import json
import re
import threading

import httpx2
import pytest

from tests.support.commands import until
from tests.support.flows import flow, query
from tests.support.keys import bearer, new_key, revoke
from tests.support.server import serving
from tuppence.server import dashboard
from tuppence.server.app import create_app
from tuppence.store.texts import digest

CALL, READ, APPROVE = "call", "read", "approve"
READERS = {READ, APPROVE}
# Who may use each route, beside the admin.
ROUTES = {
    "POST /agent": {CALL},
    "POST /v1/runs": {CALL},
    "GET /v1/runs/x": {CALL, *READERS},
    "GET /v1/runs/x/events": {CALL, *READERS},
    "GET /v1/runs/x/files/x": {CALL, *READERS},
    "POST /v1/files": {CALL},
    "POST /v1/runs/x/cancel": {CALL},
    "POST /v1/runs/x/resume": {CALL},
    "POST /v1/runs/x/approve": {APPROVE},
    "POST /v1/runs/x/reject": {APPROVE},
    "POST /v1/runs/x/feedback": {CALL, APPROVE},
    "POST /v1/calls/x/feedback": {CALL, APPROVE},
    "POST /v1/chat/completions": {CALL},
    "POST /v1/responses": {CALL},
    "POST /v1/responses/input_tokens": {CALL},
    "POST /v1/embeddings": {CALL},
    "POST /v1/messages": {CALL},
    "POST /v1/messages/count_tokens": {CALL},
    "GET /v1/models": {CALL, *READERS},
    "GET /v1/models/x": {CALL, *READERS},
    "POST /v1/traces": {CALL},
    "POST /v1/ingest": {CALL},
    "GET /v1/runs": {CALL, *READERS},
    "GET /v1/approvals": READERS,
    "GET /v1/traces": READERS,
    "GET /v1/traces/x": READERS,
    "GET /v1/metrics": READERS,
    "POST /runs/x/rerun": set(),
    "GET /healthz": {CALL, *READERS},
    "GET /readyz": {CALL, *READERS},
    "GET /metrics": READERS,
    "GET /openapi.json": READERS,
    "GET /static/icon.svg": READERS,
    **{f"GET {page.replace('{id}', 'x')}": READERS for page in dashboard.PAGES},
}


@pytest.fixture(scope="module")
def location(tmp_path_factory):
    return tmp_path_factory.mktemp("keys") / "store.db"


@pytest.fixture(scope="module")
def workflows(priced):
    return (
        flow({"id": "ask", "memory": True}, id="echo", models={"default": priced}),
        flow({"id": "gate", "approval": "Send?"}, id="gated"),
    )


@pytest.fixture(scope="module")
def server(workflows, location):
    with serving(*workflows, db=location, api_key="sesame") as server:
        yield server


@pytest.fixture(scope="module")
def by(location):
    """The headers of each key, by its name."""
    roles = {CALL: CALL, "other": CALL, READ: READ, APPROVE: APPROVE, "boss": "admin"}
    named = {name: bearer(new_key(name, role, db=location)) for name, role in roles.items()}
    return named | {"admin": bearer("sesame")}


def start(server, headers, workflow="echo", **body):
    body = {"workflow": workflow, "input": "hi", "wait": True, **body}
    return server.http.post("/v1/runs", json=body, headers=headers).json()["run_id"]


def attributes(run_id, db):
    return json.loads(query("SELECT attributes FROM calls WHERE run_id = ?", run_id, db=db)[0][0])


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_is_open_to_its_roles_alone(server, by, route):
    statuses = {name: server.http.request(*route.split(), headers=by[name]).status_code for name in by}
    let_in = {name for name, status in statuses.items() if status not in (401, 403)}
    assert let_in - {"other"} == ROUTES[route] | {"admin", "boss"}


def test_every_described_route_has_been_given_its_roles(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    described = {f"{method.upper()} {re.sub('{.*}', 'x', path)}" for path in paths for method in paths[path]}
    assert described <= ROUTES.keys()


@pytest.mark.anyio
async def test_a_route_that_is_added_later_is_the_admins(server, by):
    app = create_app(server.service, "sesame")
    app.add_api_route("/v1/later", lambda: "ok", methods=["GET", "POST"])
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url=server.url) as client:
        for method in ("GET", "POST"):
            statuses = {n: (await client.request(method, "/v1/later", headers=by[n])).status_code for n in by}
            assert statuses == dict.fromkeys(by, 403) | {"admin": 200, "boss": 200}


def test_a_route_that_does_not_exist_is_refused_by_name(server, by):
    reply = server.http.post("/v1/images/generations", headers=by[CALL])
    assert (reply.status_code, "/v1/images/generations" in reply.text) == (404, True)
    assert "ends in /v1" in server.http.post("/chat/completions", headers=by[CALL]).text
    page = server.http.get("/nowhere", headers=by[CALL] | {"Accept": "text/html"})
    assert (page.status_code, page.headers["content-type"]) == (404, "application/json")


def test_a_refusal_names_the_role_and_a_browser_may_sign_in_again(server, by):
    reply = server.http.get("/runs", headers=by[CALL])
    assert "has the role call, and GET /runs needs read or approve or admin" in reply.json()["error"]
    page = server.http.get("/runs", headers=by[CALL] | {"Accept": "text/html"})
    assert (page.status_code, page.headers["location"]) == (303, "/sign-in?next=%2Fruns")


@pytest.mark.parametrize("maker", ["other", "admin"])
@pytest.mark.parametrize("route", ["GET ", "GET /events", "POST /cancel", "POST /resume"])
def test_anothers_run_is_like_one_that_does_not_exist(server, by, maker, route):
    run_id = start(server, by[maker], "gated", attributes={"key": CALL})
    method, tail = route.split(" ")
    theirs, unknown = (
        server.http.request(method, f"/v1/runs/{id}{tail}", headers=by[CALL]) for id in (run_id, run_id[:-1])
    )
    assert (theirs.status_code, theirs.text.replace(run_id, run_id[:-1])) == (404, unknown.text)
    assert server.http.get(f"/v1/runs/{run_id}", headers=by[READ]).json()["status"] == "waiting"
    assert server.http.request(method, f"/v1/runs/{run_id}{tail}", headers=by[maker]).status_code < 300


def test_a_caller_cannot_approve_its_own_run_and_a_reader_is_offered_no_button(server, by):
    run_id, decision = start(server, by[CALL], "gated"), {"step": "gate", "wait": True}
    for name, offered in {READ: [], APPROVE: ["approve"], "boss": ["cancel", "approve"]}.items():
        page = server.http.get(f"/runs/{run_id}", headers=by[name]).text
        assert re.findall('formaction="[^"]*/(cancel|approve)"', page) == offered
    approve = f"/v1/runs/{run_id}/approve"
    assert server.http.post(approve, json=decision, headers=by[CALL]).status_code == 403
    assert server.http.post(approve, json=decision, headers=by[APPROVE]).json()["status"] == "completed"


def test_the_keys_name_overrides_the_clients_attribute(server, by, location):
    run_id = start(server, by[CALL], attributes={"key": "other", "customer": "acme"})
    assert attributes(run_id, location) == {"key": CALL, "customer": "acme"}
    chat = {"model": "echo", "messages": [{"role": "user", "content": "hi"}], "metadata": {"key": "other"}}
    reply = server.http.post("/v1/chat/completions", json=chat, headers=by[CALL])
    assert attributes(reply.headers["x-request-id"], location) == {"key": CALL}
    reply = server.http.post("/agent", json={"workflow": "echo", "message": "hi"}, headers=by["boss"])
    assert attributes(reply.json()["metadata"]["run_id"], location) == {"key": "boss"}


def test_without_a_gateway_the_servers_own_key_leaves_attributes_as_a_release_did(server, by, location):
    for given in ({}, {"key": "TICKET-7"}):
        assert attributes(start(server, by["admin"], attributes=given), location) == given


def test_the_keys_name_overrides_a_spans_attribute_however_many_it_has(server, by):
    cost = {"provider": "openai", "model": "m", "inputTokens": 1, "outputTokens": 1, "costUsd": 0.5}
    labels = {f"a{number}": number for number in range(100)} | {"key": "other"}
    span = {"id": "1", "name": "s", "startTime": 1.7e12, "attributes": labels, "costEvent": cost}
    server.http.post("/v1/ingest", json={"flowName": "app", "spans": [span]}, headers=by[CALL])
    groups = server.http.get("/v1/metrics?workflow=app&by=key").json()["groups"]
    assert [(group["key"], group["cost_usd"]) for group in groups] == [(CALL, 0.5)]


@pytest.mark.databases("sqlite", "postgres")
def test_conversations_and_idempotency_keys_are_each_keys_own_and_outlast_its_rotation(workflows, sent):
    def say(headers, text):
        start(server, headers, input=text, conversation_id="c")
        return [message["content"] for message in sent()[-1].messages][::2]

    def order(headers):
        return start(server, headers | {"Idempotency-Key": "order-1"})

    a, b, admin = bearer(new_key("a")), bearer(new_key("b")), bearer("sesame")
    with serving(*workflows) as server:
        say({}, "keyless")
        keyless = order({})
    assert keyless.startswith(digest("order-1")[:20])  # as a release named it
    with serving(*workflows, api_key="sesame") as server:
        assert [say(a, "a1"), say(b, "b1"), say(admin, "mine")] == [["a1"], ["b1"], ["keyless", "mine"]]
        assert order(admin) == keyless
        assert len({first := order(a), order(b), keyless}) == 3
        revoke("a")
        rotated = bearer(new_key("a"))
        assert (say(rotated, "a2"), order(rotated)) == (["a1", "a2"], first)
        assert server.http.get(f"/v1/runs/{first}", headers=a).status_code == 401
        body = {"workflow": "echo", "conversation_id": "a\tc"}
        assert server.http.post("/v1/runs", json=body).status_code == 400


def test_revoking_a_key_ends_its_stream_of_events_and_not_its_run(server, location, script):
    release, headers = threading.Event(), bearer(new_key("brief", db=location))
    script.answer = lambda asked: release.wait(60) and "late"
    run_id = start(server, headers, wait=False)
    with server.http.stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as stream:
        next(lines := stream.iter_lines())
        revoke("brief", location)
        assert "run_stopped" not in "".join(lines)
    release.set()
    assert server.settled(run_id)["output"] == "late"
    until(lambda: "is revoked" in server.http.get(f"/v1/runs/{run_id}", headers=headers).text)
