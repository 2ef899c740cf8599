"""This month's spend, and where it is heading. Months and days are UTC."""

from typing import NamedTuple

from tuppence.money import Money
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend
from tuppence.store.spending.accounts import Period
from tuppence.store.spending.spend import Selection

PACE_DAYS = 7  # a whole week, so that a quiet weekend counts once
_DAY_S = 86_400


class Month(NamedTuple):
    started_at: float
    ends_at: float
    so_far: Money
    before: Money | None  # the whole of last month, if it had a call
    daily: Money | None  # the pace. None until the ledger is a day old
    paced_on: int  # days
    forecast: Money | None


def month_at(db: Connection, now: float) -> Month:
    """The forecast is the spend so far, and the rest of the month at the pace of the last whole days."""
    start, end, today = Period.MONTH.start(now), Period.MONTH.resets_at(now), Period.DAY.start(now)
    assert end

    def spent(since: float, until: float | None = None) -> spend.Total:
        return spend.total(spend.lines(db, Selection(since, until)))

    so_far, before = spent(start).money, spent(Period.MONTH.start(start - 1), start)
    first, week_ago = spend.first_call_at(db) or now, today - PACE_DAYS * _DAY_S
    if first < week_ago:
        recent, seconds = spent(week_ago, today).money, float(PACE_DAYS * _DAY_S)
    else:
        recent, seconds = spent(week_ago).money, now - first
    daily = forecast = None
    if seconds >= _DAY_S:
        daily, rest = (
            Money.of(round(recent.nano * length / seconds), True, recent.partial)
            for length in (_DAY_S, end - now)
        )
        forecast = so_far + rest
    days = round(seconds / _DAY_S)
    return Month(start, end, so_far, before.money if before.calls else None, daily, days, forecast)
