import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import tuppence
from tests.support.flows import flow, query, write
from tests.support.postgres import PASSWORD, free_port
from tuppence import StoreError, UsageError
from tuppence.store.database import backend
from tuppence.store.database import postgres as postgres_backend
from tuppence.store.database.location import locate
from tuppence.store.database.migrations import MIGRATIONS
from tuppence.store.database.overlap import holding
from tuppence.store.database.postgres_session import Session
from tuppence.store.store import Store, open_store

pytestmark = pytest.mark.databases("postgres")

ONE_STEP = flow({"id": "a", "value": "x"})
AWKWARD = st.text(st.sampled_from("\0\1\2'\"\\?%$;-aB é中") | st.characters(codec="utf-8"))


def add_owner(name):
    return lambda db: db.execute("INSERT INTO owners VALUES (?, 0)", (name,))


def cut_connections(postgres, db):
    ours = f"FROM pg_stat_activity WHERE application_name = '{db.rpartition('=')[2]}'"
    assert postgres.sql(f"SELECT pg_terminate_backend(pid, 60000) {ours}")


@settings(max_examples=60)
@given(AWKWARD, st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.binary())
def test_values_come_back_as_they_went(text, whole, number, data):
    row = (text, whole, number, data, None)
    assert query("SELECT ?, ?, ?, ?, ?, '?', 1-?", *row, -1) == [(*row, "?", 2)]


def test_values_are_parameters_and_never_part_of_a_statement():
    assert query("SELECT current_query(), ?", "text") == [("SELECT current_query(), $1", "text")]


def test_processes_that_start_together_migrate_once_and_never_overlap_their_writes(db):
    together = threading.Barrier(6)

    def count_up(tx):
        (seen,) = tx.execute("SELECT count(*) FROM owners").fetchone()
        add_owner(str(seen))(tx)

    def process(_):
        store = Store(db)
        together.wait()
        for _ in range(10):
            store.write_sync(count_up)
        store.close()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(process, range(6)))
    assert query("SELECT version, (SELECT count(*) FROM owners) FROM schema_version") == [
        (len(MIGRATIONS), 60)
    ]


def test_broken_connections_are_replaced_without_a_word(postgres, db):
    ONE_STEP.run_sync()
    assert query("SELECT count(*) FROM runs") == [(1,)]
    cut_connections(postgres, db)
    ONE_STEP.run_sync()
    assert query("SELECT count(*) FROM runs") == [(2,)]


@pytest.mark.parametrize("locks", [None, ["a"]])
@pytest.mark.parametrize("arrived", [True, False])
def test_a_commit_that_was_never_answered_happens_exactly_once(monkeypatch, arrived, locks):
    execute, cuts = Session.execute, [1]

    def cut_at_commit(self, sql, values=()):
        if sql == "COMMIT" and cuts and cuts.pop():
            if arrived:
                execute(self, sql)
            self.close()
        return execute(self, sql, values)

    def add_one(tx):
        add = "UPDATE owners SET lease_until = lease_until + 1 RETURNING lease_until"
        return holding(tx, "a").execute(add).fetchone()

    with open_store() as store:
        store.write_sync(add_owner("a"))
        monkeypatch.setattr(Session, "execute", cut_at_commit)
        assert (store.writer.write(add_one, locks).result(), cuts) == ((1,), [])
    assert query("SELECT lease_until FROM owners") == [(1,)]


def test_a_writer_that_freezes_with_the_lock_loses_it_and_writes_when_it_wakes(db, monkeypatch):
    monkeypatch.setattr(postgres_backend, "STALL_S", 1.0)
    locked, woken = threading.Event(), threading.Event()

    def freeze(tx):
        add_owner("frozen")(tx).rowcount  # noqa: B018
        locked.set()
        woken.wait()

    sleeper = Store(db)
    late = sleeper.writer.write(freeze)
    try:
        assert locked.wait(120)
        with open_store() as store:
            store.write_sync(add_owner("other"))
        assert query("SELECT id FROM owners") == [("other",)]
    finally:
        woken.set()
    late.result()
    sleeper.close()
    assert query("SELECT id FROM owners ORDER BY id") == [("frozen",), ("other",)]


def test_a_value_that_the_server_refuses_fails_only_its_own_job():
    started, queued = threading.Event(), threading.Event()
    with open_store() as store:
        store.writer.write(lambda tx: (started.set(), queued.wait()))  # so that the next three share a commit
        started.wait()
        jobs = [store.writer.write(add_owner(name)) for name in ("a", "a", "b")]
        queued.set()
        assert [isinstance(job.exception(), StoreError) for job in jobs] == [False, True, False]
    assert query("SELECT id FROM owners ORDER BY id") == [("a",), ("b",)]


def test_a_server_that_stays_away_is_reported_in_the_end(postgres, db, monkeypatch):
    monkeypatch.setattr(backend, "OUTAGE_S", 0.2)
    ONE_STEP.run_sync()
    postgres.stop()
    try:
        with pytest.raises(
            StoreError, match=f"cannot use the database postgresql://127.0.0.1:{postgres.port}/"
        ):
            ONE_STEP.run_sync()
    finally:
        postgres.start()
    assert ONE_STEP.run_sync().status == "completed"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://tuppence:s3cret@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgres://tuppence@127.0.0.1:{closed}/postgres?password=s3cret", "Connection refused"),
        ("postgresql://tuppence:{password}@127.0.0.1:{port}/nope", '"nope" does not exist'),
        (
            "postgresql://tuppence:{password}@127.0.0.1:{port}/postgres?options=-csearch_path%3Dx",
            "CREATE SCHEMA",
        ),
        ("postgresql://tuppence:a@s3cret@127.0.0.1:{closed}/postgres", "%40"),
        ("postgresql://tuppence:a/s3cret@127.0.0.1:{closed}/postgres", "%2F"),
        ("postgresql://tuppence:s3cret%zz@127.0.0.1:{closed}/postgres", "%25"),
        ("postgresql://127.0.0.1:{closed}/postgres&password=s3cret", "cannot be read"),
        ("mysql://tuppence:s3cret@127.0.0.1:{closed}/x", "not supported"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(postgres, url, message):
    with pytest.raises((StoreError, UsageError), match=message) as raised:
        ONE_STEP.run_sync(db=url.format(port=postgres.port, closed=free_port(), password=PASSWORD))
    assert "s3cret" not in str(raised.value) and PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    "typed",
    [
        "host=127.0.0.1 password=s3cret",
        "Host=127.0.0.1;Password=s3cret",
        "postgresql:/tuppence:s3cret@127.0.0.1/postgres",
        "tuppence:s3cret@127.0.0.1:5432/postgres",
    ],
)
def test_a_mistyped_url_is_neither_shown_nor_made_a_file(typed, tmp_path, monkeypatch):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    with pytest.raises(UsageError, match="postgresql://USER") as raised:
        ONE_STEP.run_sync(db=typed)
    assert "s3cret" not in str(raised.value) + tuppence("runs", "--db", typed, code=2).stderr
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("path", ["me@work.db", "/data/day=1/a.db", "./host=a.db", r"C:\me@work\a.db"])
def test_an_unusual_path_is_still_a_path(path):
    assert locate(path) == os.path.abspath(path)


def test_the_commands_that_are_suggested_hold_no_password(db, tmp_path):
    done = tuppence("run", write(tmp_path, {"id": "a", "approval": "?"}), "--db", db, code=3)
    assert "tuppence approve" in done.stderr and PASSWORD not in done.stderr + done.stdout


def test_another_programs_schema_is_left_alone(db):
    with psycopg.connect(db, autocommit=True) as other:
        other.execute("CREATE TABLE customers (name TEXT)")
    with pytest.raises(StoreError, match="another program"):
        ONE_STEP.run_sync()
