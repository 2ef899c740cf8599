"""Short ways to write a workflow, and to look into the store."""

import json
from dataclasses import replace

from tuppence import Workflow
from tuppence.engine.stored import StoredRun
from tuppence.store.history.events import read
from tuppence.store.store import open_store

QUICK = {"max_attempts": 3, "initial_delay": 0}


def flow(*steps, id="test", **keys):
    return Workflow(id, steps=list(steps), **keys)


def write(folder, *steps, name="workflow.yaml", **keys):
    """A workflow file. JSON is YAML too."""
    (path := folder / name).write_text(json.dumps({"id": "test", **keys, "steps": steps}), encoding="utf-8")
    return path


def statuses(result):
    return {id: step.status for id, step in result.steps.items()}


def query(sql, *values, db=None):
    with open_store(db) as store:
        return store.read_sync(lambda tx: [tuple(row) for row in tx.execute(sql, values)])


def stored(run_id, db=None):
    """With its requests whole."""
    with open_store(db) as store:
        return store.read_sync(lambda tx: replace(StoredRun.load(tx, run_id), events=[*read(tx, run_id)]))


def events(run_id, type, db=None):
    return [event.data for event in stored(run_id, db).events if event.type == type]
