"""This month's spend, and where it is heading. Months and days are UTC."""

from typing import NamedTuple

from tuppence.money import Money
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend
from tuppence.store.spending.accounts import DAY_S, Period
from tuppence.store.spending.spend import Selection

PACE_DAYS = 7  # a whole week, so that a quiet weekend counts once


class Month(NamedTuple):
    started_at: float
    so_far: Money
    before: Money | None  # the whole of last month, if it had a call
    daily: Money | None  # the pace. None until the ledger is a day old
    paced_on: int  # days
    forecast: Money | None
    priced_only: bool  # the pace and the forecast leave out calls that have no price


def month_at(db: Connection, now: float) -> Month:
    """The forecast is the spend so far, and the rest of the month at the pace of the last whole days."""
    start, end, today = Period.MONTH.start(now), Period.MONTH.resets_at(now), Period.DAY.start(now)
    assert end

    def spent(since: float, until: float | None = None) -> spend.Total:
        return spend.total(spend.lines(db, Selection(since, until)))

    so_far, before = spent(start).money, spent(Period.MONTH.start(start - 1), start)
    first, week_ago = spend.first_call_at(db) or now, today - PACE_DAYS * DAY_S
    if first < week_ago:
        recent, seconds = spent(week_ago, today).money, float(PACE_DAYS * DAY_S)
    else:
        recent, seconds = spent(week_ago).money, now - first
    daily = forecast = None
    priced_only = so_far.partial or recent.partial
    if seconds >= DAY_S:
        daily = _guess(recent.nano * DAY_S / seconds, recent.partial)
        forecast = _guess(so_far.nano + recent.nano * (end - now) / seconds, priced_only)
    days, last_month = round(seconds / DAY_S), before.money if before.calls else None
    return Month(start, so_far, last_month, daily, days, forecast, priced_only)


def _guess(nano: float, partial: bool) -> Money:
    """A guess is no lower bound, so it is partial only if nothing is known."""
    return Money.of(round(nano), True, partial and not round(nano))
