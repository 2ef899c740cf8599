"""The calls that came through a gateway, and those that it refused."""

from fastapi import Response

from tuppence.costs.breakdown import Breakdown
from tuppence.costs.summaries import totals_of
from tuppence.money import Money
from tuppence.server.dashboard.pages import Visit
from tuppence.store import sources
from tuppence.store.clients import keys, refusals
from tuppence.store.search import SEARCHED
from tuppence.store.spending import unsent
from tuppence.store.spending.spend import Selection
from tuppence.store.tracing import call_log

ROWS = 50


def page(visit: Visit) -> Response:
    db, (days, since) = visit.db, visit.period()
    apps = [f for f in visit.flows if f.kind == "trace" and sources.source_of(db, *f) == "gateway"]
    spent = Breakdown.read(db, selection := Selection(since))
    names = {app.name for app in apps}
    by_flow = totals_of(db, [flow for flow in visit.flows if flow.name in names], spent.lines, since)
    totals = [by_flow[app] for app in apps]
    not_sent = [line for line in unsent.lines(db, selection) if line.workflow in names]
    filters = {
        "key": visit.text("key"),
        "outcome": visit.choice("outcome", call_log.OUTCOMES),
        "search": visit.text("q").strip(),
    }
    calls, stop = call_log.page(db, visit.rows(ROWS), before=visit.text("before"), **filters)
    return visit.render(
        "gateway.html",
        days=days,
        paid=sum((total.money for total in totals), Money()),
        sent=sum(total.calls for total in totals),
        not_sent=sum(line.calls for line in not_sent),
        saved=sum((Money.of(line.saved, line.estimated, line.unpriced) for line in not_sent), Money()),
        refused=[each for each in refusals.since(db, since) if filters["key"] in ("", each.key_name)],
        refused_in_all=refusals.count(db, since),
        calls=calls,
        filters=filters,
        outcomes=call_log.OUTCOMES,
        keys=[key.name for key in keys.listed(db)],
        searched=SEARCHED,
        newest=visit.text("before") and visit.link(before=None),
        older=stop and visit.link(before=stop),
    )
