"""Spend by step, model, workflow, day or any attribute, such as a customer."""

from typing import NamedTuple

from fastapi import Response

from tuppence.costs.breakdown import Breakdown
from tuppence.costs.summaries import unpriced_first
from tuppence.server.dashboard.cached_figures import CachedFigure
from tuppence.server.dashboard.downloads import MAX_ROWS
from tuppence.server.dashboard.pages import Visit
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend
from tuppence.store.spending.ledger import day_of
from tuppence.store.spending.spend import GROUPINGS, NoSuchAttribute, Selection, Total

ROWS = 100


class Grouped(NamedTuple):
    """A `Breakdown` without its lines, of which an attribute may have a million."""

    whole: Total
    groups: list[Total]
    number: int  # of groups, with those that are left out
    gaps: list[str]
    problem: str = ""


def page(visit: Visit) -> Response:
    (days, since), by = visit.period(), visit.text("by").strip()
    where, value = visit.text("where"), visit.text("is")
    names = spend.attribute_names(visit.db, since)
    by = by or ("customer" if "customer" in names and not where else "step")
    selection = Selection(
        since, None, visit.text("workflow") or None, None, ((where, value),) if where else None
    )
    found = grouped(visit, selection, by)
    return visit.render(
        "spend.html",
        days=days,
        since=day_of(since),
        by=by,
        choices=[*dict.fromkeys((*GROUPINGS, *names, by))],
        is_attribute=by not in GROUPINGS,
        selection=selection,
        workflows=[*dict.fromkeys(filter(None, [*(flow.name for flow in visit.flows), selection.workflow]))],
        found=found,
        rows=max(ROWS, days) if by == "day" else ROWS,
    )


def grouped(visit: Visit, selection: Selection, by: str) -> CachedFigure[Grouped] | None:
    def work(db: Connection) -> Grouped:
        try:
            spent = Breakdown.read(db, selection, by)
        except NoSuchAttribute as error:
            return Grouped(Total(), [], 0, [], str(error))
        groups = spent.groups()[::-1] if by == "day" else unpriced_first(spent.groups())
        return Grouped(spent.whole, groups[:MAX_ROWS], len(groups), spent.gaps)

    if by in GROUPINGS and not selection.attributes:  # these have daily totals
        return CachedFigure(work(visit.db), 0, 0, None)
    return visit.from_every_call(("spend", by), selection, work)
