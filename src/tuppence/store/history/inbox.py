"""How other processes reach a run: a decision on an approval, or a request to cancel."""

import json
from typing import NamedTuple

from tuppence.events import Verdict
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import holding_run
from tuppence.store.texts import dumps

_CANCEL = "cancel"  # any other subject is the id of a request for approval
_POST = "INSERT INTO inbox (run_id, subject, data) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"


class Mail(NamedTuple):
    cancel: bool
    decisions: dict[str, Verdict]  # by the id of the request


NO_MAIL = Mail(False, {})


def post_decision(db: Connection, run_id: str, request: str, verdict: Verdict) -> None:
    """The first decision on a request stands."""
    db.execute(_POST, (run_id, request, dumps(verdict)))


def post_cancel(db: Connection, run_id: str) -> None:
    db.execute(_POST, (run_id, _CANCEL, "{}"))


def read(db: Connection, run_id: str) -> Mail:
    rows = holding_run(db, run_id).execute("SELECT subject, data FROM inbox WHERE run_id = ?", (run_id,))
    found = {subject: json.loads(data) for subject, data in rows}
    return Mail(found.pop(_CANCEL, None) is not None, found)


def remove(db: Connection, run_id: str, subject: str) -> None:
    holding_run(db, run_id).execute("DELETE FROM inbox WHERE run_id = ? AND subject = ?", (run_id, subject))


def remove_cancel(db: Connection, run_id: str) -> None:
    remove(db, run_id, _CANCEL)


def with_mail(db: Connection) -> list[str]:
    return [run_id for (run_id,) in db.execute("SELECT DISTINCT run_id FROM inbox")]
