"""`serve --reload`."""

import pytest

from tests.support.commands import until
from tests.support.server import serving, serving_process
from tuppence.server import reloading


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "CHECK_S", 0.02)
    monkeypatch.setattr(reloading, "RETRY_S", 0.2)
    (tmp_path / "outer.yaml").write_text("steps: [{id: a, workflow: inner.yaml}]")
    (tmp_path / "inner.yaml").write_text("steps: [{id: b, value: one}]")
    return tmp_path


def answer(server):
    return server.http.post("/agent", json={"message": "Hello"}).json()["response"]


def test_the_command_serves_an_edit_and_logs_a_bad_one(folder):
    with serving_process(folder / "outer.yaml", "--reload") as server:
        (folder / "inner.yaml").write_text("steps: [{id: b, value: two}]")
        assert "outer was reloaded" in server.process.stderr.readline()
        assert answer(server) == "two"
        (folder / "inner.yaml").write_text("steps: [{id: b, valeu: three}]")
        assert "its last good version stays in service" in server.process.stderr.readline()
        assert "inner.yaml:1: step 'b': unknown key 'valeu'" in server.process.stderr.readline()
        assert answer(server) == "two"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (None, "outer.yaml"),
        ("", "outer.yaml"),
        ("steps: [", "not valid YAML"),
        ("{id: other, steps: [{id: a, value: two}]}", "Restart the server to rename it"),
        ("steps: [{id: a, call: 'nowhere:nothing'}]", "nowhere"),
    ],
)
def test_the_last_good_version_stays_until_the_file_is_mended(folder, text, fault):
    with serving(file := folder / "outer.yaml", reload=True) as server:
        file.unlink() if text is None else file.write_text(text)
        until(lambda: fault in (server.service.reloaders["outer"].fault or ""))
        assert answer(server) == "one"
        assert "The edit to outer has an error" in server.http.get("/start").text
        file.write_text("steps: [{id: a, value: mended}]")
        until(lambda: answer(server) == "mended")
        assert "has an error" not in server.http.get("/start").text


def test_files_that_appear_later_are_read(folder):
    with serving(file := folder / "outer.yaml", reload=True) as server:
        file.write_text("{variables: {word: two}, steps: [{id: a, workflow: new.yaml, input: '{{.word}}'}]}")
        until(lambda: server.service.reloaders["outer"].fault)
        (folder / "new.yaml").write_text("steps: [{id: b, value: '{{.input}}'}]")
        until(lambda: answer(server) == "two")
        (folder / "tuppence.yaml").write_text("variables: {word: three}")
        until(lambda: answer(server) == "three")


def test_a_run_that_has_begun_goes_on_as_it_began(folder):
    text = "steps: [{id: ask, approval: 'Go?'}, {id: say, depends_on: ask, value: WORD}]"
    (file := folder / "outer.yaml").write_text(text.replace("WORD", "old"))
    with serving(file, reload=True) as server:
        run_id = server.http.post("/v1/runs", json={"wait": True}).json()["run_id"]
        file.write_text(text.replace("WORD", "newer"))
        until(lambda: "newer" in server.service.workflows["outer"].frozen)
        done = server.http.post(f"/v1/runs/{run_id}/approve", json={"step": "ask", "wait": True})
        assert done.json()["output"] == "old"
