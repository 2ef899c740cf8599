"""Conversations: the order of their turns, and what each said. Each belongs to one workflow and key."""

from collections.abc import Iterable, Mapping

from tuppence.events import KeptOutput, TurnRecalled
from tuppence.status import Status
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import holding, holding_run
from tuppence.store.history import runs
from tuppence.store.history.runs import RunRow
from tuppence.store.texts import dumps, pack, unpack

_EARLIER = (
    "FROM turns WHERE workflow = ? AND conversation = ? "
    "AND number < (SELECT number FROM turns WHERE run_id = ?)"
)


def join(db: Connection, run: RunRow) -> None:
    """Give a run the next place in its conversation."""
    conversation = _conversation_of(run)
    own = holding(db, f"conversation {conversation}")
    last = own.execute("SELECT max(number) FROM turns WHERE workflow = ? AND conversation = ?", conversation)
    number = (last.fetchone()[0] or 0) + 1
    own.execute(
        "INSERT INTO turns (workflow, conversation, number, run_id, at) VALUES (?, ?, ?, ?, ?)",
        (*conversation, number, run.id, run.created_at),
    )


def recall(db: Connection, run: RunRow, window: int) -> TurnRecalled | str:
    """The last `window` exchanges and the first turn's kept outputs; or the id of a turn to wait for."""
    # It needs no lock. A turn's owner lets go after its commit, so the later queries see what it said.
    db, key = holding(db), (*_conversation_of(run), run.id)
    unfinished = runs.select(db, f"WHERE id IN (SELECT run_id {_EARLIER} AND exchange IS NULL)", key)
    for earlier in unfinished:
        # A placed run that was interrupted is about to be taken up again.
        if earlier.status in (Status.PENDING, Status.RUNNING) or (
            earlier.placement and earlier.status == Status.INTERRUPTED
        ):
            return earlier.id
    exchanges = db.execute(
        f"SELECT exchange {_EARLIER} AND exchange IS NOT NULL ORDER BY number DESC LIMIT ?", (*key, window)
    ).fetchall()
    kept: dict[str, KeptOutput] = {}
    for (outputs,) in db.execute(
        f"SELECT kept {_EARLIER} AND kept IS NOT NULL ORDER BY number DESC", key
    ).fetchall():
        kept.update(unpack(db, outputs))
    return TurnRecalled([unpack(db, exchange) for (exchange,) in reversed(exchanges)], kept)


def previous_at(db: Connection, run: RunRow) -> float | None:
    """When the turn before this one began."""
    query = f"SELECT at {_EARLIER} ORDER BY number DESC LIMIT 1"
    found = db.execute(query, (*_conversation_of(run), run.id)).fetchone()
    return found[0] if found else None


def finish(db: Connection, run_id: str, message: str, reply: str, kept: Mapping[str, KeptOutput]) -> None:
    user = text_user(run_id)
    holding_run(db, run_id).execute(
        "UPDATE turns SET exchange = ?, kept = ? WHERE run_id = ?",
        (pack(db, user, dumps([message, reply])), pack(db, user, dumps(kept)) if kept else None, run_id),
    )


def delete(db: Connection, conversations: Iterable[tuple[str, str]]) -> None:
    """Each is a workflow and a conversation, as `turns` has them."""
    for one in conversations:
        gone = db.execute("DELETE FROM turns WHERE workflow = ? AND conversation = ? RETURNING run_id", one)
        db.executemany(
            "DELETE FROM chunk_uses WHERE run_id = ?", [(text_user(id),) for (id,) in gone.fetchall()]
        )


def _conversation_of(run: RunRow) -> tuple[str, str | None]:
    """A named key's conversations are its own. An id has no tab, so no client can name another's."""
    return run.workflow, f"{run.key_name}\t{run.conversation}" if run.key_name else run.conversation


def text_user(run_id: str) -> str:
    """A turn's large texts are held under their own name, because they outlive a pruned run."""
    return f"turn {run_id}"
