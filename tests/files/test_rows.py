"""Folders and columns of paths, in `batch` and `eval`, and files in what `export` writes."""

import json
import unicodedata

import pytest
from typer.testing import CliRunner

from tests.support.batches import results, run_batch
from tests.support.documents import carried, encrypted, opened, picture
from tests.support.flows import write
from tests.support.jobs import MODELS, JobProvider
from tests.support.provider import Provider
from tuppence.cli.app import app

READ = {"id": "read", "files": "input.file", "input": "How wide?"}


def width(asked):
    return ", ".join(str(opened(image).width) for image in carried(asked.body))


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inbox" / "may").mkdir(parents=True)
    for name, wide in (("a.png", 10), ("may/b.JPG", 20)):
        (tmp_path / "inbox" / name).write_bytes(picture((wide, 10)))
    with Provider(width) as loopback:
        write(tmp_path, READ, models={"default": loopback.model(price={"input": 1, "output": 1})})
        yield loopback


def command(*words, code=0):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def test_a_folder_has_a_row_for_each_document_and_a_bad_one_fails_alone(provider, tmp_path):
    for name, data in (("locked.pdf", encrypted()), (".DS_Store", b"x"), ("notes.txt", b"x")):
        (tmp_path / "inbox" / name).write_bytes(data)
    _, notes = run_batch(tmp_path, "inbox")
    assert [(row["file"], row["output"], row["error"][:23]) for row in results(tmp_path)] == [
        ("a.png", "10", ""),
        ("locked.pdf", "", "locked.pdf is encrypted"),
        ("may/b.JPG", "20", ""),
    ]
    assert "are left out: notes.txt" in notes
    assert "1 row will fail at no cost" in command("batch", ".", "inbox", "--dry-run").output


def test_a_date_is_no_extension_and_a_waiting_row_is_listed_by_its_file(provider, tmp_path):
    (tmp_path / "inbox" / "Invoice 12.03.2031").write_bytes(picture())
    (tmp_path / "inbox" / "cut.png").write_bytes(picture()[:99])
    write(tmp_path, {"id": "review", "approval": "Right?"})
    assert "\n  cut.png is a damaged image" in command("batch", ".", "inbox", "--out", "o.csv", code=1).output
    listed = command("approvals").stdout
    assert all(f"  {name}  " in listed for name in ("Invoice 12.03.2031", "a.png", "b.JPG"))


def test_a_file_that_moves_to_another_place_is_not_read_again_and_waits_only_once(provider, tmp_path):
    review = {"id": "review", "depends_on": "read", "approval": "Right?", "edit": "read"}
    write(tmp_path, READ, review, models={"default": provider.model()})
    run_batch(tmp_path, "inbox")
    (tmp_path / "inbox" / "a.png").rename(tmp_path / "inbox" / "may" / "z.png")
    run_batch(tmp_path, "inbox")
    assert len(provider.requests) == len(json.loads(command("approvals", "--json").stdout)) == 2


def test_only_a_file_that_is_new_or_changed_is_paid_for_again(provider, tmp_path):
    run_batch(tmp_path, "inbox")
    (tmp_path / "inbox" / "a.png").write_bytes(picture((30, 10)))
    (tmp_path / "inbox" / "may" / "b.JPG").rename(tmp_path / "inbox" / "renamed.jpg")
    run_batch(tmp_path, "inbox", out="out.jsonl")
    rows = [*map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())]
    assert [(row["file"], row["output"]) for row in rows] == [("a.png", "30"), ("renamed.jpg", "20")]
    assert len(provider.requests) == 3 and "tuppence_files" not in rows[0]


def test_a_columns_paths_are_read_from_beside_its_file_as_people_write_them(provider, tmp_path):
    (tmp_path / "inbox" / unicodedata.normalize("NFD", "café.png")).write_bytes(picture((40, 10)))
    cells = [" a.png ", r"may\b.JPG", f'"""{tmp_path}/inbox/a.png"""', "café.png", "gone.png", "", "may"]
    lines = [f"{number},{cell}" for number, cell in enumerate([*cells, f"{provider.url}/a.png"])]
    (tmp_path / "inbox" / "rows.csv").write_text("\n".join(["id,File", *lines]), encoding="utf-8")
    run_batch(tmp_path, "inbox/rows.csv")
    assert [row["output"] or row["error"] for row in results(tmp_path)] == [
        *("10", "20", "10", "40", "gone.png does not exist", "the column 'File' names no file"),
        "may is not a file",
        "the column 'File' has an address, which is never fetched. Download the file",
    ]


def test_an_eval_reads_a_columns_files_and_an_export_refers_to_stored_ones(provider, tmp_path):
    (tmp_path / "rows.csv").write_text("file,wide\ninbox/a.png,10\ninbox/may/b.JPG,20\ngone.png,5\n")
    done = command("eval", ".", "--data", "rows.csv", "--expected", "wide", "--json")
    assert sorted(row["output"] for row in json.loads(done.stdout)["rows"]) == ["10", "20"]
    (tmp_path / "c.png").write_bytes(picture((50, 10)))
    command("run", ".", "--file", "c.png", "--run-id", "r")
    command("feedback", "r", "--score", "1")
    command("export", "--out", "export.csv")
    (tmp_path / "c.png").unlink()
    run_batch(tmp_path, "export.csv")
    assert width(provider.requests[-1]) == "50" and len(provider.requests) == 4
    assert "c.png" in command("show", "r").output


def test_a_judge_sees_the_file_that_an_answer_is_about(provider, tmp_path):
    provider.script = '{"reason": "It is", "verdict": "pass"}'
    command("eval", ".", "--data", "inbox", "--judge", "default", "--rubric", "Is it the width?")
    judged = [asked for asked in provider.requests if "Is it the width?" in json.dumps(asked.body)]
    assert sorted(map(width, judged)) == ["10", "20"]


def test_an_exported_input_is_never_a_path(provider, tmp_path):
    command("run", ".", "--input-json", '{"file": "inbox/a.png"}', code=1)
    row = {"input": {"file": "inbox/a.png"}, "tuppence_input": "json"}
    (tmp_path / "export.jsonl").write_text(json.dumps(row))
    run_batch(tmp_path, "export.jsonl")
    assert "never read as a path" in (tmp_path / "out.csv").read_text() and not provider.requests


def test_several_files_are_a_list_and_a_file_can_have_a_name(provider, tmp_path):
    write(tmp_path, {**READ, "files": ["input.back", "input.file"]}, models={"default": provider.model()})
    given = "--file", "inbox/a.png", "--file", "back=inbox/may/b.JPG", "--file", "inbox/may/b.JPG"
    assert command("run", ".", *given, "-q").stdout == "20, 10\n"


@pytest.mark.parametrize("model", MODELS.values())
def test_a_batch_job_carries_its_files(provider, tmp_path, model):
    with JobProvider(width, takes=0) as jobs:
        write(tmp_path, READ, models={"default": jobs.model(model, tier="batch")})
        run_batch(tmp_path, "inbox", wait=True)
    assert results(tmp_path, "output") == ["10", "20"] and jobs.jobs
