"""Students: each one's tally, the examples that it learns from, and its newest classifier."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import replacing, select_in
from tuppence.store.database.overlap import holding

MAX_STUDENTS = 200
_IDLE_S = 30 * 86_400


class StudentRow(NamedTuple):
    id: str
    workflow: str
    step: str
    teacher: str
    created_at: float
    used_at: float
    calls: int = 0
    version: int = 0  # counts its studies
    busy_until: float = 0.0  # no other study starts before this, unless its process has died
    tally: str = "{}"


class ExampleRow(NamedTuple):
    """One of the teacher's answers. The input's text is not kept."""

    input: str  # a hash
    number: int
    label: str  # JSON
    hard: int
    vector: bytes
    words: bytes
    phrases: bytes  # kept only for the newest, to find the template that they share


class ClassifierRow(NamedTuple):
    epoch: int
    templates: str  # JSON
    data: bytes | None  # None while the student has no use for one


_SELECT = f"SELECT {', '.join(StudentRow._fields)} FROM students"
_SAVE = replacing("students", StudentRow._fields)
_SAVE_EXAMPLE = replacing("student_examples", ("student", *ExampleRow._fields), key_size=2)
_SAVE_CLASSIFIER = replacing("student_classifiers", ("student", *ClassifierRow._fields))


def lock_of(student: str) -> str:
    """It covers the student's row and its examples."""
    return f"student {student}"


def find(db: Connection, id: str) -> StudentRow | None:
    row = holding(db, lock_of(id)).execute(f"{_SELECT} WHERE id = ?", (id,)).fetchone()
    return StudentRow(*row) if row else None


def every(db: Connection) -> list[StudentRow]:
    return [StudentRow(*row) for row in db.execute(f"{_SELECT} ORDER BY workflow, step, used_at DESC")]


def save(db: Connection, row: StudentRow) -> None:
    holding(db, lock_of(row.id)).execute(_SAVE, row)


def make_room(db: Connection) -> None:
    """For one more. Those that have long been idle go first, and then those that have seen the least."""
    query = "SELECT id FROM students ORDER BY used_at > ? DESC, calls DESC, used_at DESC LIMIT ? OFFSET ?"
    _delete(db, db.execute(query, (time.time() - _IDLE_S, 2**31, MAX_STUDENTS - 1)).fetchall())


def forget_idle(db: Connection, before: float, workflow: str | None) -> None:
    query = "SELECT id FROM students WHERE used_at < ? AND workflow = coalesce(?, workflow)"
    _delete(db, db.execute(query, (before, workflow)).fetchall())


def forget(db: Connection, ids: Iterable[str]) -> None:
    _delete(db, [(id,) for id in ids])


def add_examples(db: Connection, student: str, rows: Iterable[ExampleRow]) -> None:
    """The newest answer to an input replaces any other."""
    for row in rows:
        holding(db, lock_of(student)).execute(_SAVE_EXAMPLE, (student, *row))


def examples(db: Connection, student: str) -> list[ExampleRow]:
    query = f"SELECT {', '.join(ExampleRow._fields)} FROM student_examples WHERE student = ? ORDER BY number"
    return [ExampleRow(*row) for row in db.execute(query, (student,)).fetchall()]


def label_given(db: Connection, student: str, input: str) -> str | None:
    query = "SELECT label FROM student_examples WHERE student = ? AND input = ?"
    row = holding(db, lock_of(student)).execute(query, (student, input)).fetchone()
    return str(row[0]) if row else None


def keep_newest_examples(db: Connection, student: str, count: int) -> None:
    holding(db, lock_of(student)).execute(
        "DELETE FROM student_examples WHERE student = ? AND number <= "
        "(SELECT number FROM student_examples WHERE student = ? ORDER BY number DESC LIMIT 1 OFFSET ?)",
        (student, student, count),
    )


def drop_examples(db: Connection, student: str, rows: Iterable[ExampleRow], phrases_before: int) -> None:
    query = "DELETE FROM student_examples WHERE student = ? AND input = ? AND number = ?"
    db.executemany(query, [(student, row.input, row.number) for row in rows])
    db.execute(
        "UPDATE student_examples SET phrases = ? WHERE student = ? AND number < ? AND length(phrases) > 0",
        (b"", student, phrases_before),
    )


def classifier(db: Connection, student: str) -> ClassifierRow | None:
    query = f"SELECT {', '.join(ClassifierRow._fields)} FROM student_classifiers WHERE student = ?"
    row = db.execute(query, (student,)).fetchone()
    return ClassifierRow(*row) if row else None


def save_classifier(db: Connection, student: str, row: ClassifierRow) -> None:
    db.execute(_SAVE_CLASSIFIER, (student, *row))


def costs_of(db: Connection, calls: Sequence[str]) -> list[int | None]:
    """None stands for a cost that is not known exactly. One that the cache answered cost nothing."""
    query = "SELECT cost, estimated = 0 AND unpriced_units IS NULL FROM calls WHERE id IN"
    if sent := [cost if exact else None for cost, exact in select_in(holding(db), query, calls)]:
        return sent
    cached = select_in(holding(db), "SELECT saved FROM unsent_calls WHERE id IN", calls)
    return [None if saved is None else 0 for (saved,) in cached]


def _delete(db: Connection, ids: Sequence[Sequence[str]]) -> None:
    for table, key in (
        ("students", "id"),
        ("student_examples", "student"),
        ("student_classifiers", "student"),
    ):
        db.executemany(f"DELETE FROM {table} WHERE {key} = ?", ids)
