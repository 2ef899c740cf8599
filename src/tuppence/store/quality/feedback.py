"""What people say of a run or of an app's call. It is only added to, so nobody overwrites a correction."""

import asyncio
import getpass
import json
import time
from typing import Literal, NamedTuple

from tuppence.errors import StepError, UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into
from tuppence.store.history import runs
from tuppence.store.store import Store
from tuppence.store.texts import dumps, iso_time, storable
from tuppence.store.tracing import app_calls, spans
from tuppence.workflow.values import excess, json_copy, size_of

MAX_PIECES = 100  # on one run or call
MAX_COMMENT = 10_000
MAX_OUTPUT = 1_000_000
PATIENCE_S, _POLL_S = 2.0, 0.02  # a call's span is written a moment after its reply

Via = Literal["server", "exec", "command", "python"]


class CallNotFound(UsageError):
    pass


class CallUnderWay(UsageError):
    pass


class Feedback(NamedTuple):
    score: float | None
    output: Json  # as it should have been
    comment: str
    by: str | None  # a key's name, or a user of this machine
    via: Via
    at: float
    step: str | None = None  # for a reviewer's correction, the step whose value it is

    def to_json(self) -> JsonObject:
        fields = {name: value for name, value in self._asdict().items() if name != "step" or value}
        return {**fields, "at": iso_time(self.at)}


class Subject(NamedTuple):
    run_id: str  # or the call's trace, as in the ledger
    call_id: str = ""


class FeedbackScope(NamedTuple):
    """What a giver may speak of: only this key's runs and calls, or only this app's calls."""

    key_name: str | None = None
    app: str | None = None


ANY = FeedbackScope()
_COLUMNS = ("score", "output", "comment", "given_by", "via", "given_at", "step")
_INSERT = insert_into("feedback", (*Subject._fields, "number", *_COLUMNS))


def local_user() -> str | None:
    try:
        return storable(getpass.getuser(), 200)
    except (KeyError, OSError):  # a container's user may have no name
        return None


def checked(score: object, output: object, comment: object, by: str | None, via: Via) -> Feedback:
    """Feedback as of now, from what a person or a program gave."""
    comment = "" if comment is None else comment
    if not (score is None or (isinstance(score, int | float) and 0 <= score <= 1)):
        raise UsageError(f"a score is a number from 0 (wrong) to 1 (right), not {repr(score)[:40]}")
    if not isinstance(comment, str) or len(comment) > MAX_COMMENT:
        raise UsageError(f"a comment is text of at most {MAX_COMMENT:,} characters")
    if score is None and output is None and not comment.strip():
        raise UsageError("the feedback is empty. Give a score, a corrected output or a comment")
    if size_of(output) > MAX_OUTPUT:
        raise UsageError(f"a corrected output is at most {MAX_OUTPUT:,} characters")
    if too := excess(output):
        raise UsageError(f"the corrected output {too}")
    try:
        output = json_copy(output)
    except StepError as error:
        raise UsageError(f"the corrected output cannot be stored: {error}") from None
    return Feedback(
        None if score is None else float(score), output, storable(comment, MAX_COMMENT), by, via, time.time()
    )


def add(db: Connection, id: str, given: Feedback, scope: FeedbackScope = ANY) -> Feedback:
    """Store feedback on a run or a call, in the caller's transaction. A repeat of the last is stored once."""
    subject = find(db, id, scope)
    earlier = of(db, subject)
    if earlier and dumps(earlier[-1]._replace(at=given.at)) == dumps(given):
        return earlier[-1]
    # A run has one correction at most for each of its requests, and a decision must not fail over it.
    if not given.step and sum(not piece.step for piece in earlier) >= MAX_PIECES:
        raise UsageError(f"{id} has {MAX_PIECES} pieces of feedback, which is the most that is kept")
    output = None if given.output is None else dumps(given.output)
    db.execute(_INSERT, (*subject, len(earlier) + 1, given.score, output, *given[2:]))
    return given


async def give(store: Store, id: str, given: Feedback, scope: FeedbackScope = ANY) -> Feedback:
    """`add`, for a call that may only just have ended."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline and await store.read(lambda db: app_calls.is_under_way(db, id)):
        await asyncio.sleep(_POLL_S)
    return await store.write(lambda db: add(db, id, given, scope))


def give_sync(store: Store, id: str, given: Feedback) -> Feedback:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline and store.read_sync(lambda db: app_calls.is_under_way(db, id)):
        time.sleep(_POLL_S)
    return store.write_sync(lambda db: add(db, id, given))


def find(db: Connection, id: str, scope: FeedbackScope = ANY) -> Subject:
    """What lies beyond `scope` is like what does not exist."""
    if app_calls.is_id(id) or scope.app:
        call = app_calls.find(db, id)
        if call and scope.key_name in (None, call.key_name) and scope.app in (None, call.app):
            return Subject(call.trace_id, id)
        if app_calls.is_under_way(db, id):
            raise CallUnderWay(
                f"the call {id} has not reached this database from its tracer. End its span, or check `db`"
                if app_calls.is_traced(id)
                else f"the call {id} has not ended. Give feedback once its reply is complete"
            )
        raise no_such_call(id, scope)
    if scope.key_name and not runs.is_of_key(db, id, scope.key_name):
        raise runs.RunNotFound(f"the key {scope.key_name} has no run {id[:200]}")
    if not runs.find(db, id) and spans.find(db, storable(id, 200)):
        raise CallNotFound(
            f"{id} is a trace. Give the id of one of its calls, from `span.call_id` or `export`"
        )
    return Subject(runs.get(db, id).id)


def no_such_call(id: str, scope: FeedbackScope) -> CallNotFound:
    owner = (
        f"the key {scope.key_name} has" if scope.key_name else f"{scope.app} has" if scope.app else "there is"
    )
    hint = (
        "It may have been pruned"
        if app_calls.is_id(id)
        else "Use the reply's header x-tuppence-call, or a traced span's call_id"
    )
    return CallNotFound(f"{owner} no call {id[:200]}. {hint}")


def of(db: Connection, subject: Subject) -> list[Feedback]:
    """The oldest first."""
    query = f"SELECT {', '.join(_COLUMNS)} FROM feedback WHERE run_id = ? AND call_id = ? ORDER BY number"
    return [
        Feedback(score, output and json.loads(output), *rest)
        for score, output, *rest in db.execute(query, subject).fetchall()
    ]


def is_on_run(db: Connection, run_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM feedback WHERE run_id = ? AND call_id = ''", (run_id,)).fetchall())


def rated_runs(db: Connection) -> set[str]:
    return {id for (id,) in db.execute("SELECT DISTINCT run_id FROM feedback WHERE call_id = ''")}


def count_rated_traces(db: Connection, before: float, app: str | None) -> int:
    """Of those that ended before a time."""
    query = (
        "SELECT count(*) FROM traces WHERE ended_at < ? AND app = coalesce(?, app) "
        "AND id IN (SELECT run_id FROM feedback WHERE call_id <> '')"
    )
    return int(db.execute(query, (before, app)).fetchone()[0])
