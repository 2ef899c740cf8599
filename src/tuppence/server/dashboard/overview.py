"""The first page: where the money goes, what is blocked or waiting, and what to change to spend less."""

import time

from fastapi import Response

from tuppence.costs.breakdown import Breakdown
from tuppence.costs.month import month_at
from tuppence.costs.summaries import summaries, unpriced_first
from tuppence.server.dashboard import advice, attention, budgets, charts
from tuppence.server.dashboard.pages import Visit
from tuppence.store import activity
from tuppence.store.spending import ledger, spend

ROWS, UNPRICED, BUDGETS = 6, 3, 5


def page(visit: Visit) -> Response:
    db, (days, since), now = visit.db, visit.period(), time.time()
    by = visit.choice("by", ("model", "workflow"), "model")
    spent = Breakdown.read(db, spend.Selection(since), "day")
    workflows = summaries(db, visit.flows, spent.lines, since, visit.rows(ROWS))
    colours = charts.palette([group.key or "" for group in spent.groups(by)])
    daily = ((line.key or "", getattr(line, by), line.money) for line in spent.lines)
    known = budgets.definitions(visit, [each.flow.name for each in workflows if each.flow.kind == "run"])
    entries = budgets.entries(visit, known)
    states, fullest = budgets.states(entries), budgets.uses_of(visit, [each[0] for each in entries])
    others = budgets.uses_of(visit, [one for each in entries for one in each[1:3]])
    shown = [*fullest, *(use for use in others if use.state != "fine")]
    # What has no price may be the dearest, but must not crowd out what is known to be.
    steps = unpriced_first(spent.groups("step"))
    unpriced = sum(bool(step.unpriced) for step in steps)
    steps = [*steps[: min(unpriced, UNPRICED)], *steps[unpriced:], *steps[UNPRICED:unpriced]]
    return visit.render(
        "overview.html",
        days=days,
        by=by,
        flows=visit.flows,
        used=bool(spend.first_call_at(db) or activity.page(db, 1)[0]),
        month=month_at(db, now),
        holdups=[*attention.holdups(db, states["full"])],
        near=states["near"],
        spent=spent,
        today=spend.total(line for line in spent.lines if line.key == ledger.day_of(now)),
        counts=activity.count_all(db, since),
        health=activity.health(db, since),
        sample=activity.SAMPLE,
        chart=charts.stacked(charts.days(since, days), daily, colours),
        steps=steps,
        workflows=workflows,
        rows=ROWS + min(unpriced, UNPRICED),
        budgets=budgets.fullest_first([*shown, *budgets.of_runs(visit, known, since)])[:BUDGETS],
        advice=advice.report(visit, since),
    )
