"""What each way to save has saved, and what the unused ones would have: the report of `tuppence savings`."""

from fastapi import Response

from tuppence.costs import repricing
from tuppence.costs.savings.report import SavingsReport, savings_report
from tuppence.server.dashboard.cached_figures import CachedFigure
from tuppence.server.dashboard.pages import Visit
from tuppence.store import activity
from tuppence.store.spending.ledger import day_of
from tuppence.store.spending.spend import Selection


def page(visit: Visit) -> Response:
    days, since = visit.period()
    lines, notes = activity.lines_to_reprice(visit.db, Selection(since))
    return visit.render(
        "advice.html",
        days=days,
        since=day_of(since),
        advice=report(visit, since),
        mixed=repricing.savings(visit.db, lines, config=visit.configuration, rough=notes),
    )


def report(visit: Visit, since: float) -> CachedFigure[SavingsReport] | None:
    """No student is tried, since that downloads a model and takes minutes."""
    selection, prices = Selection(since), visit.configuration
    return visit.from_every_call("advice", selection, lambda db: savings_report(db, selection, prices, False))
