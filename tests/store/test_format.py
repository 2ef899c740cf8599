"""Stored forms that the released databases have no example of. Fields may be added, and none may change."""

import asyncio
import contextlib
import itertools
import json
import sqlite3
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel, Field

from tests.support.flows import QUICK, events, flow, stored
from tuppence import ModelError
from tuppence.events import parse_event
from tuppence.store.database import migrations
from tuppence.store.database.sqlite import SQLite
from tuppence.store.texts import dumps, unpack
from tuppence.testing import ScriptedModel

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("store-*.sqlite"))


class Ticket(BaseModel):
    number: int = Field(default_factory=itertools.count().__next__)
    note: str = ""


def key_of(ctx):
    return ctx.idempotency_key


async def picky(ctx):
    raise ValueError(await ctx.ask(None, "Well?"))


def schema(db):
    with contextlib.closing(db):
        return {" ".join(sql.split()) for (sql,) in db.execute("SELECT sql FROM sqlite_master") if sql}


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_released_migration_is_never_edited(file, tmp_path, monkeypatch):
    monkeypatch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[: int(file.stem.partition("-")[2])])
    then = sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)
    assert schema(SQLite(tmp_path / "new.db").connect()) == schema(then)


def test_the_keys_that_a_later_version_must_work_out_again():
    workflow = flow({"id": "a", "call": "tests.store.test_format:key_of"}, {"id": "ok", "approval": "Go?"})
    workflow.run_sync("x", run_id="r")
    [done] = [step for step in events("r", "step_finished") if step["output"]]
    [asked] = events("r", "approval_requested")
    assert (done["output"], done["key"], asked["key"]) == (
        "30aa12d8577d9690d02c9f01896c07d7",
        "0d41ca556f205eb2accc1a01f38a5c4d",
        "c6d060622b2fc8a302ab6a6b6fba49fb",
    )


def test_failures_decisions_and_state_keep_their_fields():
    workflow = flow(
        {"id": "note", "value": "hi", "writes": "note"},
        {"id": "picky", "call": picky, "retry_policy": QUICK, "on_error": "continue"},
        {"id": "broke"},
        {"id": "ok", "approval": "Go?"},
        state=Ticket,
    )
    with ScriptedModel("no", steps={"broke": ModelError("too long")}):
        workflow.run_sync("x", run_id="r")
        asyncio.run(workflow.reject("r", "ok"))
    fields = defaultdict(set)
    for event in stored("r").events:
        fields[event.type] |= event.data.keys()
    assert fields["state_started"] == {"number"}
    assert fields["attempt_failed"] >= {"error", "delay", "dropped"}
    assert fields["approval_decided"] >= {"id", "approved", "comment"}
    assert fields["step_finished"] >= {"error", "writes", "dropped", "tolerated", "firm", "lasting", "asked"}


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_stored_event_is_written_again_just_as_it_was_read(file):
    with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as db:
        rows = [
            (type, unpack(db, data)) for type, data in db.execute("SELECT type, data FROM events").fetchall()
        ]
    assert len({type for type, _ in rows}) > 10
    assert [(type, json.loads(dumps(parse_event(type, data).to_data()))) for type, data in rows] == rows


def test_programs_are_given_plain_values():
    async def main():
        workflow = flow(
            {"id": "a", "value": "hi", "writes": "note"},
            {"id": "b", "output_schema": {"type": "object"}},
            state=Ticket,
        )
        stream = workflow.stream("x")
        return [asdict(event) async for event in stream], asdict(stream.result) | {"state": None}

    with ScriptedModel("ok"):
        seen = list(asyncio.run(main()))
    assert yaml.safe_load(yaml.safe_dump(seen)) == json.loads(json.dumps(seen)) == seen


def test_stored_json_is_what_the_standard_library_writes():
    value = {"a": [1, 1e-5, float("inf"), None, True, ("é\0\ud800", {})], 7: 10**30}
    assert dumps(value) == json.dumps(value, separators=(",", ":")) and dumps("a") == '"a"'
    with pytest.raises(TypeError, match="set is not JSON serializable"):
        dumps({1})
