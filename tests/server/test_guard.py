import socket

import httpx2
import pytest

from tests.support.flows import flow
from tests.support.server import serving
from tuppence.errors import UsageError
from tuppence.server import bodies
from tuppence.server.listener import bind
from tuppence.tracing import ingest

ECHO = flow({"id": "echo", "value": "{{.input}}"})
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with serving(ECHO, db=tmp_path_factory.mktemp("keyless") / "store.db") as server:
        yield server


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with serving(ECHO, db=tmp_path_factory.mktemp("keyed") / "store.db", api_key="sésame:1") as server:
        yield server


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_an_address_that_others_can_reach_needs_a_key(host):
    with pytest.raises(UsageError, match="TUPPENCE_API_KEY"):
        bind(host, 0, None)


def test_a_port_in_use_is_named(keyless):
    with pytest.raises(UsageError, match=f"{(port := keyless.http.base_url.port)}: Address already in use"):
        bind("127.0.0.1", port, None)


def test_with_a_key_everything_but_the_health_check_needs_it(keyed):
    described = keyed.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in described.items() for method in methods]
    routes += [
        ("get", path) for path in ("/", "/docs", "/static/icon.svg", "/openapi.json", "/healthz/../docs/")
    ]
    with httpx2.Client(base_url=keyed.url, trust_env=False) as stranger:
        opened = [path for method, path in routes if stranger.request(method, path).status_code != 401]
    assert opened == ["/healthz", "/readyz"]


@pytest.mark.parametrize(
    "credential", ["Bearer wrong", "Bearer", "Basic ===", "Basic c8Opc2FtZTox", "sésame:1"]
)
def test_a_wrong_key_makes_a_client_that_is_no_browser_send_its_password(keyed, credential):
    reply = keyed.http.get("/docs", headers={"Authorization": credential.encode()})
    assert (reply.status_code, reply.headers["www-authenticate"].split()[0]) == (401, "Basic")


def test_the_key_is_also_a_password_and_allows_any_host(keyed):
    assert (
        keyed.http.get("/docs", auth=("anyone", "sésame:1"), headers={"Host": "team.example"}).status_code
        == 200
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "LOCALHOST", "Origin": "http://localhost"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "shop.example", "Origin": "http://shop.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.shop.example"}, 403),
        ({"Host": "127.0.0.1.shop.example:80"}, 403),
        ({"Origin": "http://shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_another_sites_page_cannot_start_a_run(keyless, headers, status):
    assert keyless.http.post("/agent", json={"message": "hi"}, headers=headers).status_code == status


@pytest.mark.parametrize(("into", "status"), [("document", 200), ("iframe", 403), ("script", 403)])
def test_another_site_may_only_link_to_a_page(keyed, into, status):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": into}
    assert keyed.http.get("/docs", headers=headers).status_code == status


def test_every_reply_has_the_security_headers_and_a_crash_tells_nothing(keyless, monkeypatch):
    monkeypatch.setattr(keyless.service, "result", lambda run_id: {}["private"])
    replies = [keyless.http.get(path) for path in ("/docs", "/static/icon.svg", "/nowhere", "/v1/runs/x")]
    replies.append(keyless.http.get("/docs", headers={"Host": "shop.example"}))
    assert [reply.status_code for reply in replies] == [200, 200, 404, 500, 403]
    assert "private" not in replies[3].text
    for reply in replies:
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert reply.headers["x-content-type-options"] == "nosniff"


def test_a_body_is_limited_whether_or_not_it_states_its_length(keyless):
    body = b" " * (bodies.MAX_BODY + 1)
    for content in (body, iter([body])):
        reply = keyless.http.post("/agent", content=content, headers=JSON)
        assert (reply.status_code, reply.json()) == (413, {"error": "the body is over 8,388,608 bytes"})


def test_a_body_that_stops_coming_is_given_up(keyless, monkeypatch):
    monkeypatch.setattr(bodies, "SILENCE_S", 0.05)
    with socket.create_connection(("127.0.0.1", keyless.http.base_url.port), timeout=60) as line:
        line.sendall(b"POST /v1/ingest HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        with line.makefile("rb") as reply:
            assert reply.read().startswith(b"HTTP/1.1 408")


def test_protobuf_tags_that_are_written_long_count_as_values(keyless):
    body = b"\x8a\x00\x00" * (ingest.MAX_ELEMENTS + 1)
    reply = keyless.http.post("/v1/traces", content=body, headers={"Content-Type": ingest.PROTOBUF})
    assert (reply.status_code, b"values" in reply.content) == (413, True)


def test_a_request_to_the_wrong_address_is_told_the_right_one():
    advice = {
        ("POST", "/chat/completions", 404): "base URL ends in /v1",
        ("POST", "/v1/responses", 404): "Use POST /v1/chat/completions",
        ("POST", "/v1/v1/traces", 404): "at POST /v1/traces",
        ("POST", "/v1/metrics", 405): "only traces are taken",
        ("GET", "/agent", 405): "there is no GET /agent. /docs lists the routes",
        ("POST", "/v1/runs", 400): "the body must be a JSON object",
    }
    with serving() as server:
        for (method, path, status), words in advice.items():
            reply = server.http.request(method, path)
            assert (reply.status_code, words in str(reply.json()["error"])) == (status, True), reply.text
        assert server.http.head("/healthz").status_code == 200
