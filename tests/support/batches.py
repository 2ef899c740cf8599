"""Files of rows, and a batch run in this process."""

import asyncio
import contextlib
import csv

from tuppence.batch.batch import Batch, BatchSettings, InProcess
from tuppence.store.store import open_store
from tuppence.workflow.definition import Overrides
from tuppence.workflow.loading import load


def write_rows(folder, texts, name="rows.csv"):
    with (path := folder / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["text"], *([text] for text in texts)])
    return path


def results(folder, column=None):
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row[column] if column else row for row in csv.DictReader(file)]


def run_batch(folder, rows="rows.csv", out="out.csv", concurrency=4, execute=InProcess, **settings):
    """Runs the folder's workflow. Returns the tally, and the notes as one text."""
    notes = []
    batch = Batch(
        load(folder, Overrides()), folder / rows, folder / out, BatchSettings(concurrency, **settings)
    )
    with contextlib.closing(batch), open_store() as store:
        asyncio.run(batch.run(store, execute(store), notes.append))
    return batch.tally, "\n".join(notes)
