"""What is blocked or waiting, for the first page."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from tuppence.server.dashboard.formats import counted, url
from tuppence.server.dashboard.pages import DAY_S
from tuppence.status import Status
from tuppence.store import activity
from tuppence.store.clients import refusals
from tuppence.store.database.backend import Connection
from tuppence.store.spending import jobs

_MOST = 100  # that are counted one by one


class AttentionItem(NamedTuple):
    tone: Status  # whose colour it takes
    text: str
    link: str


def holdups(db: Connection, full: int) -> Iterator[AttentionItem]:
    """As things stand now, whatever the period. `full` counts the budgets that are at their limit."""
    if refused := refusals.count(db, time.time() - DAY_S):
        yield AttentionItem(
            Status.FAILED, f"{counted(refused, 'gateway call')} refused since yesterday", "/gateway"
        )
    if full:
        yield AttentionItem(
            Status.FAILED, f"{counted(full, 'budget')} at {'its' if full == 1 else 'their'} limit", "/budgets"
        )
    for status, what in ((Status.OVER_BUDGET, "stopped by a budget"), (Status.INTERRUPTED, "interrupted")):
        found, more = activity.page(db, _MOST, kind="run", status=status)
        if found:
            yield AttentionItem(
                Status.FAILED, f"{_some(len(found), 'run', more)} {what}", url("/runs", status=status)
            )
    if asking := activity.open_requests(db):
        yield AttentionItem(
            Status.WAITING, f"{_some(asking, 'approval', asking >= _MOST)} to decide", "/approvals"
        )
    if queued := sum(job.calls for job in jobs.every(db)):
        text = f"{counted(queued, 'call')} waiting in batch jobs"
        yield AttentionItem(Status.RUNNING, text, url("/runs", status=Status.WAITING))


def _some(number: int, noun: str, more: object) -> str:
    return f"{'At least ' if more else ''}{counted(number, noun)}"
