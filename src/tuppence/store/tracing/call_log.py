"""A gateway's latest calls, one by one."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from tuppence.money import Money
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in
from tuppence.store.search import SEARCHED
from tuppence.store.spending import ledger
from tuppence.store.spending.ledger import CallRow
from tuppence.store.texts import unpack
from tuppence.store.tracing import app_calls
from tuppence.workflow.budgets import attribute_text

OUTCOMES = ("answered", "failed", "not_sent")
_AT_ONCE = 1000


class _CallSpan(NamedTuple):
    call_id: str  # it sorts by time
    trace_id: str
    id: str
    app: str
    step: str
    started_at: float
    ended_at: float
    error: str | None
    labels: str
    key_name: str | None
    report: str | None
    attributes: str

    @property
    def outcome(self) -> str:
        return "failed" if self.error is not None else "answered" if self.report else "not_sent"

    def has(self, words: list[str]) -> bool:
        labels = [f"{name}={attribute_text(value)}" for name, value in json.loads(self.labels).items()]
        model = json.loads(self.report)[0] if self.report else ""
        text = " ".join((self.call_id, self.app, self.step, self.error or "", model, *labels)).casefold()
        return all(word in text for word in words)


class LoggedCall(NamedTuple):
    span: _CallSpan
    model: str
    labels: dict[str, str]
    charged: CallRow | None
    answered_by: str | None  # the cache or a student

    @property
    def money(self) -> Money:
        """A call that is not in the ledger was never sent, or was turned down by its provider."""
        return self.charged.money if self.charged else Money()


def page(
    db: Connection, limit: int, *, key: str = "", outcome: str = "", search: str = "", before: str = ""
) -> tuple[list[LoggedCall], str | None]:
    """The newest first, and where the next page starts. A filter may stop short and still have a next."""
    found, words, last, stop = list[_CallSpan](), search.casefold().split(), None, None
    for read, span in enumerate(_newest(db, before or "g", min(limit + 1, _AT_ONCE))):
        if read == SEARCHED or len(found) == limit:
            stop = last
            break
        last = span.call_id
        wanted = key in ("", span.key_name) and outcome in ("", span.outcome)
        if wanted and not app_calls.is_traced(last) and (not words or span.has(words)):
            found.append(span)
    ids = [span.call_id for span in found]
    charged = {
        row[0]: CallRow(*row) for row in select_in(db, f"SELECT {ledger.COLUMNS} FROM calls WHERE id IN", ids)
    }
    unsent = {
        id: rest
        for id, *rest in select_in(db, "SELECT id, model, answered_by FROM unsent_calls WHERE id IN", ids)
    }
    logged = []
    for span in found:
        call, (model, by) = charged.get(span.call_id), unsent.get(span.call_id, (None, None))
        labels = {name: attribute_text(value) for name, value in json.loads(span.labels).items()}
        logged.append(LoggedCall(span, call.model if call else model or _model(db, span), labels, call, by))
    return logged, stop


def _newest(db: Connection, before: str, first: int) -> Iterator[_CallSpan]:
    query = (
        f"SELECT {', '.join(_CallSpan._fields)} FROM spans WHERE call_id IS NOT NULL AND call_id < ? "
        "ORDER BY call_id DESC LIMIT ?"
    )
    while rows := db.execute(query, (before, first)).fetchall():
        yield from map(_CallSpan._make, rows)
        before, first = rows[-1][0], _AT_ONCE


def _model(db: Connection, span: _CallSpan) -> str:
    attributes = unpack(db, span.attributes)
    return f"{attributes.get('gen_ai.provider.name')}:{attributes.get('gen_ai.request.model')}"
