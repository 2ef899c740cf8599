"""Messages for the webhooks of `notify`, each written in the transaction of what it tells of.

A message's id follows from its event, and its row outlives its delivery, so no event is told of twice.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuppence.json_types import JsonObject
from tuppence.store import waits
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into
from tuppence.store.database.overlap import holding
from tuppence.store.texts import digest, dumps, iso_time, storable
from tuppence.store.waits import Awaited
from tuppence.workflow.webhooks import Topic, Webhook

MAX_TEXT = 2000  # characters of a question or an error
QUIET_S = 3600.0  # the time in which a batch sends its `max_per_batch`

_ID, _SERIES = 36, 18  # characters

_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_AS_PLAIN_TEXT = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


class Recipient(NamedTuple):
    url_env: str
    secret_env: str | None
    route: str  # see `route_of`
    events: Sequence[str]
    max_per_batch: int = 0


class Notice(NamedTuple):
    topic: Topic
    identity: object  # the same for the same event
    workflow: str
    text: str
    data: JsonObject
    run_id: str = ""  # if it is to be pruned with a run
    batch: str | None = None  # if that run is a row
    account: str = ""  # the key of a budget's. It is stored for an erasure to find, and is not sent


class Undelivered(NamedTuple):
    id: str
    workflow: str
    run_id: str
    url_env: str
    secret_env: str | None
    route: str
    created_at: float
    attempts: int


_COLUMNS = ", ".join(Undelivered._fields)
_INSERT = insert_into("notifications", (*Undelivered._fields, "body")) + " ON CONFLICT DO NOTHING"


def route_of(url_env: str) -> str:
    """Tells whether two processes have the same address in a variable, without giving the address away."""
    return digest(f"webhook {url}")[:8] if (url := os.environ.get(url_env, "").strip()) else ""


def recipients(webhooks: Iterable[Webhook]) -> list[Recipient]:
    return [
        Recipient(one.url_env, one.secret_env, route_of(one.url_env), one.events, one.max_per_batch)
        for one in webhooks
    ]


def id_for(recipient: Recipient, topic: Topic, identity: object) -> str:
    return f"msg_{digest(dumps([recipient.url_env, topic, identity]))}"[:_ID]


def add(db: Connection, to: Iterable[Recipient], notice: Notice) -> None:
    now = time.time()
    for one in to:
        if notice.topic in one.events:
            id, workflow = id_for(one, notice.topic, notice.identity), storable(notice.workflow, 1000)
            room = 1
            if notice.batch:  # its rows' ids start alike, so that they can be counted
                series = id_for(one, notice.topic, notice.batch)[:_SERIES]
                id, room = series + id[_SERIES:], one.max_per_batch - _count(db, series, now - QUIET_S)
            row = Undelivered(id, workflow, notice.run_id, one.url_env, one.secret_env, one.route, now, 0)
            told = notice if room else _last(notice)
            if room >= 0 and db.execute(_INSERT, (*row, _body(told, now))).rowcount:
                waits.schedule(db, Awaited.WEBHOOK, [id], now)


def _count(db: Connection, series: str, since: float) -> int:
    query = "SELECT count(*) FROM notifications WHERE id BETWEEN ? AND ? AND created_at > ?"
    return int(db.execute(query, (*(series.ljust(_ID, digit) for digit in "0f"), since)).fetchall()[0][0])


def _last(notice: Notice) -> Notice:
    command = "tuppence approvals" if notice.topic == "approval.waiting" else "tuppence runs"
    text = f"{notice.text}\nNo more rows of this batch are told of for an hour. To list them: {command}"
    return notice._replace(text=text, data={**notice.data, "more": True})


def shortened(text: str) -> str:
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT - 3]}..."


def _body(notice: Notice, at: float) -> str:
    """Standard Webhooks' `type`, `timestamp` and `data`, beside the fields that Slack reads."""
    text = storable(notice.text, 2 * MAX_TEXT).translate(_SLACK_ESCAPES)
    # Slack needs < > for a mention, but some services that take its form act on a bare @name.
    text = re.sub(r"(?<!\w)@(?=\w)", "@\u200b", text)
    event = {"type": notice.topic, "timestamp": iso_time(at), "data": notice.data}
    return json.dumps({**event, "text": text, **_AS_PLAIN_TEXT, "account": notice.account})


def exists(db: Connection, id: str) -> bool:
    return bool(holding(db).execute("SELECT 1 FROM notifications WHERE id = ?", (id,)).fetchone())


def due_by(db: Connection, moment: float) -> list[Undelivered]:
    query = (
        f"SELECT {_COLUMNS} FROM waits JOIN notifications ON id = subject "
        f"WHERE kind = '{Awaited.WEBHOOK}' AND due <= ? ORDER BY created_at"
    )
    return [Undelivered(*row) for row in db.execute(query, (moment,)).fetchall()]


def find(db: Connection, id: str) -> tuple[Undelivered, str] | None:
    """A message and its body, unless it has been delivered."""
    query = f"SELECT {_COLUMNS}, body FROM notifications WHERE id = ? AND body IS NOT NULL"
    if not (row := db.execute(query, (id,)).fetchone()):
        return None
    sent = {name: value for name, value in json.loads(row[-1]).items() if name != "account"}
    return Undelivered(*row[:-1]), json.dumps(sent, separators=(",", ":"))


def note_failure(db: Connection, id: str) -> None:
    db.execute("UPDATE notifications SET attempts = attempts + 1 WHERE id = ?", (id,))


def note_delivery(db: Connection, id: str) -> None:
    db.execute("UPDATE notifications SET body = NULL WHERE id = ?", (id,))


def forget(db: Connection, ids: Iterable[str]) -> None:
    for id in ids:
        _delete(db, "id = ?", (id,))


def forget_run(db: Connection, run_id: str) -> None:
    _delete(db, "run_id = ?", (run_id,))


def forget_old(db: Connection, before: float, workflow: str | None) -> None:
    _delete(db, "run_id = '' AND created_at < ? AND workflow = coalesce(?, workflow)", (before, workflow))


def _delete(db: Connection, where: str, values: Sequence[str | float | None]) -> None:
    for (id,) in db.execute(f"DELETE FROM notifications WHERE {where} RETURNING id", values).fetchall():
        waits.forget(db, Awaited.WEBHOOK, id)
