"""Each workflow's and each app's figures for a period."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuppence.money import Money
from tuppence.store import activity, sources
from tuppence.store.activity import Flow, Health, RunCounts
from tuppence.store.database.backend import Connection
from tuppence.store.sources import Source
from tuppence.store.spending import spend
from tuppence.store.spending.spend import Line, Selection, Total


class FlowSummary(NamedTuple):
    flow: Flow
    source: Source
    total: Total
    counts: RunCounts
    average: Money | None  # of a run or a trace. It counts the pruned, and not those that a budget refused
    crosses_services: bool  # then the average is of whole traces, and `total` only this app's part
    health: Health


def selection_of(flow: Flow, flows: Sequence[Flow], since: float) -> Selection:
    """Only a name that a workflow and an app share needs its calls to be read one by one."""
    shared = sum(other.name == flow.name for other in flows) > 1
    return Selection(since, workflow=flow.name, kind=flow.kind if shared else None)


def summary(db: Connection, flow: Flow, total: Total, since: float) -> FlowSummary:
    counts = activity.counts(db, flow, since)
    whole_trace = activity.across_services(db, flow.name, since) if flow.kind == "trace" else None
    average = whole_trace or total.money.per(counts.started - counts.refused)
    source, health = sources.source_of(db, *flow), activity.health(db, since, flow)
    return FlowSummary(flow, source, total, counts, average, whole_trace is not None, health)


def summaries(
    db: Connection, flows: Sequence[Flow], lines: Sequence[Line], since: float, limit: int
) -> list[FlowSummary]:
    """`lines` are the whole period's. The order is that of `unpriced_first`."""
    totals = totals_of(db, flows, lines, since)
    chosen = sorted(flows, key=lambda flow: _rank(totals[flow]))[:limit]
    return [summary(db, flow, totals[flow], since) for flow in chosen]


def totals_of(
    db: Connection, flows: Sequence[Flow], lines: Sequence[Line], since: float
) -> dict[Flow, Total]:
    """`flows` must include each one's namesake, or the two are added together."""
    by_name = {group.key: group for group in spend.grouped(lines, "workflow")}
    named = Counter(flow.name for flow in flows)
    return {
        flow: spend.total(spend.lines(db, selection_of(flow, flows, since)))
        if named[flow.name] > 1
        else by_name.get(flow.name) or Total()
        for flow in flows
    }


def unpriced_first(groups: Iterable[Total]) -> list[Total]:
    """For a list that may be cut short. What has no price may be the dearest, so it is never left off."""
    return sorted(groups, key=_rank)


def _rank(total: Total) -> tuple[bool, int, int]:
    return not total.unpriced, -total.cost, -total.calls
