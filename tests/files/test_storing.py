"""A file is stored once, and goes with its runs."""

import asyncio
import random
import time

import pytest
from PIL import Image

from tests.support.documents import carried, picture, saved
from tests.support.flows import flow, query
from tests.support.provider import Provider
from tuppence import File, UsageError
from tuppence.store import files, pruning
from tuppence.store.copying import copy
from tuppence.store.store import open_store

pytestmark = pytest.mark.databases("sqlite", "postgres")

KEEP = {"id": "keep", "value": "{{input}}"}
LARGE = saved(Image.frombytes("RGB", (900, 900), random.Random(0).randbytes(3 * 900 * 900)))


def prune(before, *run_ids):
    with open_store() as store:
        rows = store.read_sync(lambda db: pruning.prunable(db, time.time(), None, False))
        pruning.prune(store, [row for row in rows if row.id in run_ids], before, None)
    return query("SELECT (SELECT count(*) FROM files), (SELECT count(DISTINCT hash) FROM file_pieces)")[0]


def test_a_run_goes_on_in_a_copy_of_its_store_without_the_original_file(db, tmp_path):
    (path := tmp_path / "scan.png").write_bytes(LARGE)
    steps = (
        {"id": "ok", "approval": "Read it?"},
        {"id": "read", "depends_on": "ok", "files": "input", "input": "Read"},
    )
    with Provider("Done") as provider:
        waiting = flow(*steps, models={"default": provider.model()})
        waiting.run_sync(File(path), run_id="r", db=tmp_path / "old.db")
        path.unlink()
        with open_store(tmp_path / "old.db") as old, open_store() as new:
            copy(old, new)
        assert asyncio.run(waiting.approve("r", "ok")).output == "Done"
    assert carried(provider.requests[0].body) == [LARGE]


def test_a_file_is_stored_once_and_pruned_with_its_last_run():
    for run_id in "ab":
        flow(KEEP).run_sync(File(LARGE, f"{run_id}.png"), run_id=run_id)
    assert query("SELECT sum(length(data)) FROM file_pieces") == [(len(LARGE),)]
    assert prune(time.time(), "a") == (1, 1)
    assert prune(time.time(), "b") == (0, 0)


def test_an_upload_that_no_run_has_is_pruned_by_its_age():
    with open_store() as store:
        store.write_sync(lambda db: files.upload(db, File(picture()), "app"))
    assert prune(time.time() - 3600) == (1, 1)
    assert prune(time.time()) == (0, 0)


def test_a_rerun_keeps_the_file_that_it_takes_over():
    steps = (
        {"id": "draw", "call": lambda ctx: File(picture()), "reuse": True},
        {"id": "ask", "depends_on": "draw"},
    )
    with Provider("Done") as provider:
        models = {"default": provider.model()}
        flow(*steps, models=models).run_sync(run_id="a")
        again = asyncio.run(flow(steps[0], {**steps[1], "temperature": 0}, models=models).rerun("a"))
    assert again.steps["draw"].reason == "reused" and carried(provider.requests[1].body) == [picture()]
    assert prune(time.time(), "a") == (1, 1)


def test_a_file_that_changes_before_it_is_stored_is_refused(tmp_path):
    (path := tmp_path / "scan.png").write_bytes(picture())
    file = File(path)
    path.write_bytes(picture(colour="red"))
    with pytest.raises(UsageError, match=r"scan\.png has changed"):
        flow(KEEP).run_sync(file)
    assert query("SELECT count(*) FROM files") == query("SELECT count(*) FROM runs") == [(0,)]
