"""Backup, restore and upgrade, as docs/operating.md describes them."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import psycopg
import pytest

from tests.released import shop
from tests.support.flows import flow, query, stored
from tests.support.keys import bearer, new_key
from tests.support.programs import need
from tests.support.provider import Provider
from tests.support.server import serving
from tests.support.studies import command
from tuppence.store.database.migrations import MIGRATIONS
from tuppence.store.store import close_idle

pytestmark = pytest.mark.databases("sqlite", "postgres")


def back_up(db, file):
    """With the database's own tool. `.backup` in SQLite's shell makes the same call."""
    if "://" in db:
        run_program("pg_dump", "--format", "custom", "--file", file, "--schema", db.rpartition("=")[2], db)
    else:
        with contextlib.closing(sqlite3.connect(db)) as live, contextlib.closing(sqlite3.connect(file)) as to:
            live.backup(to)


def restored(db, file, request):
    """The location of a new database that has the backup."""
    if "://" not in db:
        return str(shutil.copyfile(file, file.with_name("restored.db")))
    name = f"restored_{db.rpartition('=')[2]}"
    request.getfixturevalue("postgres").sql(f"CREATE DATABASE {name}")
    run_program("pg_restore", "--no-owner", "--dbname", url := db.replace("/postgres?", f"/{name}?"), file)
    return url


def run_program(name, *args):
    subprocess.run([need("initdb").resolve().with_name(name), *args], check=True)


def printed(*words):
    return json.loads(command(*words, "--json").stdout)


def test_a_backup_taken_during_a_call_is_restored_and_its_run_goes_on(db, tmp_path, request):
    file = tmp_path / "backup"

    def answer(asked):
        if asked.number == 2:
            back_up(db, file)
        return "done"

    with Provider(answer) as provider:
        models = {"default": provider.model(price={"input": 1, "output": 1}, max_tokens=10)}
        two = flow({"id": "a"}, {"id": "b", "depends_on": "a"}, models=models)
        key = new_key("app")
        two.run_sync("long " * 5000, run_id="r")
        again = restored(db, file, request)
        assert stored("r", again).row.status == "interrupted"
        resumed = printed("resume", "r", "--db", again)
        assert (resumed["status"], resumed["cost_basis"], len(provider.requests)) == (
            "completed",
            "estimated",
            3,
        )
    with serving(db=again, api_key="sesame") as server:
        assert server.http.get("/v1/runs", headers=bearer(key)).status_code == 200


def test_a_copy_is_restored_by_copying_it_back_and_is_then_renewed_from_there(db, tmp_path, request):
    backup, waits = tmp_path / "backup.db", flow({"id": "ok", "approval": "?"})
    waits.run_sync(run_id="r")
    command("copy", backup)
    new = request.getfixturevalue("postgres").new_store() if "://" in db else tmp_path / "new.db"
    command("copy", new, "--db", backup)
    assert printed("approve", "r", "ok", "--db", new)["status"] == "completed"
    command("copy", backup, "--db", new)
    assert stored("r", backup).row.status == "completed"


def test_an_upgrade_is_undone_by_restoring_the_backup_from_before_it(db, tmp_path, request):
    if "://" in db:
        with psycopg.connect(db) as connection:
            connection.execute((shop.HERE / "postgres-1.sql").read_text(encoding="utf-8"))
    else:
        shutil.copyfile(shop.HERE / "store-1.sqlite", db)
    back_up(db, file := tmp_path / "backup")
    upgraded = printed("runs")
    assert upgraded and query("SELECT version FROM schema_version") == [(len(MIGRATIONS),)]
    close_idle()
    earlier = restored(db, file, request)
    with contextlib.closing((psycopg if "://" in db else sqlite3).connect(earlier)) as connection:
        assert connection.execute("SELECT version FROM schema_version").fetchall() == [(1,)]
    assert printed("runs", "--db", earlier) == upgraded
