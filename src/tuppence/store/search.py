"""Finding runs and traces by their words. SQL folds only ASCII's letter case, so they are matched here."""

import json
import unicodedata
from collections.abc import Sequence

from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.texts import unpack

SEARCHED = 20_000  # one page of a search reads at most this many runs, and as many traces
SEARCHED_TEXT = 20_000_000  # and about this many characters of long inputs

Cursor = tuple[float, str]  # a time, and an id among those that share it

_FIRST_EVENT = "SELECT data FROM events WHERE run_id = runs.id AND seq = 1"
_TEXTS = {  # each row's time, its words, its attributes, and the event with its input if that is long
    "runs": "created_at, workflow || ' ' || input_preview || ' ' || coalesce(error, '') || ' ' "
    "|| coalesce(conversation, ''), attributes, "
    f"CASE WHEN length(input_preview) >= 200 THEN ({_FIRST_EVENT}) END",
    "traces": "started_at, app || ' ' || name || ' ' || coalesce(session, ''), '', NULL",
}


def matching(
    db: Connection, table: str, tail: str, values: Sequence[SqlValue], search: str, most: int
) -> tuple[list[str], Cursor | None]:
    """The ids of the rows that have every word, in the order of `tail`, and where it stopped short."""
    words, found, room = _folded(search).split(), [], SEARCHED_TEXT
    rows = db.execute(f"SELECT id, {_TEXTS[table]} FROM {table} {tail} LIMIT {SEARCHED}", values).fetchall()
    for number, (id, at, text, attributes, created) in enumerate(rows, 1):
        escaped = "\\" in attributes  # they are stored as JSON, in ASCII
        text = f"{id} {text} {_words(json.loads(attributes)) if escaped else attributes}"
        if created:  # a RunCreated. Building one for each row would cost as much again as reading it
            text += _words(unpack(db, created).get("input"))
            room -= len(text)
        if all(map(_folded(text).__contains__, words)):
            found.append(id)
        if len(found) == most or room < 0 or number == SEARCHED:
            return found, (at, id)
    return found, None


def _words(value: object) -> str:
    return " " + (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
