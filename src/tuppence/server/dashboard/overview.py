"""The first page: what was spent, on what, and how well it went."""

import time

from fastapi import Response

from tuppence.costs import repricing
from tuppence.costs.breakdown import Breakdown
from tuppence.costs.summaries import summaries, unpriced_first
from tuppence.server.dashboard import budgets, charts
from tuppence.server.dashboard.pages import DAY_S, Visit
from tuppence.store import activity
from tuppence.store.spending import ledger, spend

ROWS = 10


def page(visit: Visit) -> Response:
    db, (days, since) = visit.db, visit.period()
    by, selection = visit.choice("by", ("model", "workflow"), "model"), spend.Selection(since)
    spent = Breakdown.read(db, selection, "day")
    workflows = summaries(db, visit.flows, spent.lines, since, ROWS)
    colours = charts.palette([group.key or "" for group in spent.groups(by)])
    dates = [since + n * DAY_S for n in range(days)]
    labels = {ledger.day_of(at): time.strftime("%d %b", time.gmtime(at)).lstrip("0") for at in dates}
    daily = ((line.key or "", getattr(line, by), line.money) for line in spent.lines)
    lines, notes = activity.lines_to_reprice(db, selection)
    return visit.render(
        "overview.html",
        days=days,
        by=by,
        flows=visit.flows,
        spent=spent,
        today=spend.total(line for line in spent.lines if line.key == ledger.day_of(dates[-1])),
        counts=activity.count_all(db, since),
        health=activity.health(db, since),
        sample=activity.SAMPLE,
        savings=repricing.savings(db, lines, config=visit.configuration, rough=notes),
        chart=charts.stacked(labels, daily, colours),
        workflows=workflows,
        models=unpriced_first(spent.groups("model")),
        rows=ROWS,
        budgets=budgets.in_use(visit, [summary.flow for summary in workflows], since)[:ROWS],
        recent=activity.page(db, 6)[0],
    )
