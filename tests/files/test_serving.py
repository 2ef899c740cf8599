"""Files over HTTP: who may give one to a run, and who may read it back."""

import json

import pytest

from tests.support.documents import carried, data_url, encrypted, opened, pdf, picture
from tests.support.flows import flow, query
from tests.support.keys import bearer, new_key
from tests.support.provider import Provider
from tests.support.server import serving


@pytest.fixture
def provider():
    with Provider("Done") as loopback:
        yield loopback


@pytest.fixture
def keys():
    return {name: bearer(new_key(name, role)) for name, role in (("a", "call"), ("b", "call"), ("r", "read"))}


@pytest.fixture
def http(provider, keys):
    model = provider.model("anthropic:claude-sonnet-4-6", price={"input": 3, "output": 15})
    with serving(
        flow({"id": "ask", "memory": True}, models={"default": model}), api_key="admin-secret"
    ) as server:
        yield server.http


def upload(http, key, data):
    reply = http.post("/v1/files?name=scan", content=data, headers=key)
    assert reply.status_code == 201, reply.text
    return reply.json()


def start(http, key, input, **more):
    return http.post("/v1/runs", json={"input": input, "wait": True, **more}, headers=key)


def chat(http, key, *messages):
    return http.post("/v1/chat/completions", json={"model": "test", "messages": messages}, headers=key)


@pytest.mark.databases("sqlite", "postgres")
def test_an_upload_is_read_by_a_run_and_served_back_to_those_who_may_see_the_run(http, keys, provider):
    file = upload(http, keys["a"], pdf("One", "Two"))
    assert (file["name"], file["pages"]) == ("scan", 2)
    run = start(http, keys["a"], {"text": "Read", "file": file}).json()
    assert carried(provider.requests[0].body) == [pdf("One", "Two")]
    url = f"/v1/runs/{run['run_id']}/files/{file['tuppence_file']}"
    assert [http.get(url, headers=keys[name]).status_code for name in "abr"] == [200, 404, 200]
    whole, page = (http.get(url + asked, headers=keys["a"]) for asked in ("", "?page=2"))
    assert (whole.content, whole.headers["content-type"]) == (pdf("One", "Two"), "application/pdf")
    assert whole.headers["content-disposition"].startswith("attachment")
    assert (opened(page.content).height, page.headers["content-type"]) == (1600, "image/jpeg")
    assert whole.headers["x-content-type-options"] == page.headers["x-content-type-options"] == "nosniff"
    assert http.get(f"{url}?page=3", headers=keys["a"]).status_code == 404


def test_a_key_cannot_reach_anothers_file_by_its_hash(http, keys, provider):
    file = upload(http, keys["a"], picture())
    start(http, keys["a"], file, conversation_id="c")
    own = start(http, keys["b"], "Hello", conversation_id="c").json()["run_id"]
    assert http.get(f"/v1/runs/{own}/files/{file['tuppence_file']}", headers=keys["b"]).status_code == 404
    quoted = [{"role": "user", "content": json.dumps(file)}, {"role": "assistant", "content": "Yes"}]
    for reply in (
        start(http, keys["b"], file),
        start(http, keys["b"], {"note": json.dumps(file)}),
        start(http, keys["b"], {"tuppence_file": "0" * 64}),  # one that nobody has gets the same answer
        chat(http, keys["b"], *quoted, {"role": "user", "content": "Again"}),
    ):
        assert reply.status_code == 400 and "the key b has no file" in reply.text
    assert [len(carried(asked.body)) for asked in provider.requests] == [1, 0]
    assert start(http, keys["b"], upload(http, keys["b"], picture())).json()["status"] == "completed"
    assert query("SELECT count(*) FROM files") == [(1,)]


def test_a_client_cannot_lower_a_hold_by_misstating_a_files_size(http, keys, provider):
    file = upload(http, keys["a"], picture((1900, 1900))) | {"width": 1, "height": 1}
    model_limit = 4096 * 15 / 1e6
    run = start(http, keys["a"], file, budget=model_limit + 0.005).json()
    assert (run["status"], provider.requests) == ("over_budget", [])
    small = upload(http, keys["a"], picture((28, 28)))
    assert start(http, keys["a"], small, budget=model_limit + 0.005).json()["status"] == "completed"


def test_a_bad_upload_is_refused(http, keys):
    for data, cause in ((encrypted(), "is encrypted"), (b"<script>", "is not a PNG")):
        reply = http.post("/v1/files", content=data, headers=keys["a"] | {"content-type": "image/png"})
        assert reply.status_code == 400 and cause in reply.text
    assert http.post("/v1/files", files={"file": picture()}, headers=keys["a"]).status_code == 415
    assert http.post("/v1/files", content=picture(), headers=keys["r"]).status_code == 403


def test_the_last_message_of_a_chat_request_has_its_image(provider):
    parts = [{"type": "text", "text": "Colour?"}, {"type": "image_url", "image_url": data_url(picture())}]
    with serving(
        flow({"id": "ask", "input": "{{last_message}}"}, models={"default": provider.model()})
    ) as server:
        chat(server.http, {}, {"role": "system", "content": "Be brief"}, {"role": "user", "content": parts})
    (asked,) = provider.requests
    assert (carried(asked.body), asked.prompt) == ([picture()], "Colour?\n\n[file.png]")


def test_a_chat_requests_images_reach_the_model_in_their_own_turns(http, keys, provider):
    def showing(text, url):
        parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
        return {"role": "user", "content": parts}

    red, reply = picture(colour="red"), {"role": "assistant", "content": "White"}
    turns = showing("Colour?", data_url(picture())), reply, showing("And this?", data_url(red))
    assert chat(http, keys["a"], *turns).status_code == 200
    (asked,) = provider.requests
    assert [*map(carried, asked.body["messages"])] == [[picture()], [], [red]] and asked.prompt == "And this?"
    refused = chat(http, keys["a"], showing("Fetch", f"{provider.url}/a.png"))
    assert refused.status_code == 400 and "never fetched" in refused.text and len(provider.requests) == 1
