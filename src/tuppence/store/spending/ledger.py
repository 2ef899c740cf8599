"""The ledger: one row for each model call that may be billed, and daily totals kept in step with it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from tuppence.events import CallFinished
from tuppence.money import Money
from tuppence.providers.protocol import Usage
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import adding, insert_all, insert_into
from tuppence.store.database.overlap import add_to_totals, after_totals, holding

TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")

# The kinds of overhead: calls that were paid for, though their answer was not kept. The kind tells whether
# other models would have avoided the call. If two kinds apply, the higher one is stored.
FAILED = 1  # it failed, or its answer was of no use
CLASSIFYING = 2  # a router read its answer
PASSED_OVER = 3  # a router only tried it, and did not keep it
REPLAY = 4  # an eval or the optimiser made it


class CallRow(NamedTuple):
    """A row of `calls`, in the order of its columns."""

    id: str
    run_id: str  # or a trace's id; empty for a call that is part of neither
    workflow: str
    step: str  # the step's place in its workflow: its path without items and rounds
    path: str
    model: str
    started_at: float
    attributes: str  # a JSON object
    cost: int | None  # None when the model has no price
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    reply_model: str | None = None
    duration: float = 0.0
    estimated: int = 0  # 1 when its usage never arrived, and the figures are the worst case
    overhead: int = 0  # 0 when its answer was kept, or else one of the kinds above
    unpriced_units: str | None = None  # what it was billed for that `cost` leaves out, with commas between
    extra_cost: int = 0  # the part of `cost` that its token counts do not explain, such as searches
    tier: str | None = None  # the slow tier that a model's settings asked for, if it was served on that
    request_hash: str | None = None  # calls that a cache would have answered alike have the same
    prefix_hash: str | None = None  # of the start that it shares with other calls, or of its instructions
    prefix_tokens: int = 0  # that start's part of the input, judged by its length
    continued_tokens: int = 0  # likewise, an earlier call that it repeats and adds to, as in a conversation

    def counted(self, usage: Usage) -> "CallRow":
        """With these counts in place of its own. A prefix keeps its share of the input."""
        scale = usage.input_tokens / (self.input_tokens or 1)
        return self._replace(
            prefix_tokens=round(self.prefix_tokens * scale),
            continued_tokens=round(self.continued_tokens * scale),
            **{name: getattr(usage, name) for name in TOKENS},
        )

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced)

    @property
    def unpriced(self) -> bool:
        """Whether its cost is unknown, in whole or in part."""
        return self.cost is None or self.unpriced_units is not None


COLUMNS = ", ".join(CallRow._fields)
_tokens_of = attrgetter(*TOKENS)
_TOTALS = ("calls", "cost", "estimated", "unpriced", *TOKENS, "part_priced", "extra_cost")
_INSERT = insert_into("calls", (*CallRow._fields, "day"))
_ROLL_UP = adding("spend", ("day", "workflow", "step", "model", "overhead", *_TOTALS), key_size=5)


def joined(units: Sequence[str]) -> str | None:
    return ",".join(units) or None


def day_of(moment: float) -> str:
    return _date(moment // 86_400)


@lru_cache(maxsize=1024)
def _date(day: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(day * 86_400))


def finished(call: CallRow, error: str | None = None) -> CallFinished:
    """A row as a run's journal states it."""
    usage = dict(zip(TOKENS, _tokens_of(call), strict=True))
    units = call.unpriced_units.split(",") if call.unpriced_units else ()
    figures = (call.id, call.model, call.cost, bool(call.estimated), usage)
    return CallFinished(*figures, error=error, unpriced_units=units, extra_cost=call.extra_cost)


def record(db: Connection, calls: Iterable[CallRow]) -> None:
    calls = list(calls)
    insert_all(holding(db), _INSERT, [(*call, day_of(call.started_at)) for call in calls])
    _roll_up(db, calls, 1)


def retract(db: Connection, ids: Iterable[str]) -> list[CallRow]:
    """Take rows out of the ledger and its totals, and return them."""
    query = f"DELETE FROM calls WHERE id = ? RETURNING {COLUMNS}"
    rows = (_holding_call(db, id).execute(query, (id,)).fetchall() for id in ids)
    calls = [CallRow(*found[0]) for found in rows if found]
    _roll_up(db, calls, -1)
    return calls


def has_prefix(db: Connection, model: str, prefix: str, since: float) -> bool:
    """Whether a recent call began with this. It looks at the newest only, since it delays a call."""
    newest = "SELECT model, prefix_hash FROM calls WHERE started_at > ? ORDER BY started_at DESC LIMIT 1000"
    query = f"SELECT 1 FROM ({newest}) AS newest WHERE model = ? AND prefix_hash = ? LIMIT 1"
    return bool(db.execute(query, (since, model, prefix)).fetchone())


def mark_overhead(db: Connection, ids: Iterable[str], kind: int) -> None:
    unmarked = "SELECT 1 FROM calls WHERE id = ? AND overhead < ?"
    if ids := [id for id in ids if _holding_call(db, id).execute(unmarked, (id, kind)).fetchone()]:
        record(db, [call._replace(overhead=kind) for call in retract(db, ids)])


def unmark_failed(db: Connection, id: str) -> None:
    failed = "SELECT 1 FROM calls WHERE id = ? AND overhead = ?"
    if _holding_call(db, id).execute(failed, (id, FAILED)).fetchone():
        record(db, [call._replace(overhead=0) for call in retract(db, [id])])


def _holding_call(db: Connection, id: str) -> Connection:
    return holding(db, f"call {id}")


def _roll_up(db: Connection, calls: list[CallRow], sign: int) -> None:
    totals = defaultdict[tuple[str, str, str, str, int], list[tuple[int, ...]]](list)
    for call in calls:
        key = (day_of(call.started_at), call.workflow, call.step, call.model, call.overhead)
        beyond_tokens = (call.unpriced_units is not None, call.extra_cost)
        totals[key].append(
            (1, call.cost or 0, call.estimated, call.unpriced, *_tokens_of(call), *beyond_tokens)
        )
    sums: list[tuple[str | int, ...]] = [
        (*key, *[sign * sum(each) for each in zip(*rows, strict=True)]) for key, rows in totals.items()
    ]
    add_to_totals(db, _ROLL_UP, sums, key_size=5)
    if sign < 0:
        after_totals(
            db,
            "DELETE FROM spend WHERE day = ? AND workflow = ? AND step = ? AND model = ? AND overhead = ? "
            "AND calls = 0",
            list(totals),
        )
