"""What earlier runs of a workflow cost."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tuppence.engine.stored import StoredRun
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, past_runs, runs
from tuppence.store.spending import spend, unsent
from tuppence.workflow.definition import Definition

RECENT_RUNS = 100


class CostRange(NamedTuple):
    """At least eight runs in ten cost from `low` to `high`."""

    low: int
    median: int
    high: int


class UsualCost(NamedTuple):
    runs: int
    same_version: bool  # False if this definition has no runs, so that other versions' were used
    whole: CostRange
    steps: dict[str, CostRange]


def usual(db: Connection, definition: Definition) -> UsualCost | None:
    """The usual cost, from recent runs that completed, have a known cost, and reused no call.

    A run that the cache answered says nothing of what a new input costs.
    """
    for same in (True, False):
        if rows := recent_runs(db, definition, same):
            by_step = [_by_step(db, row) for row in rows]
            steps = {place: _range([costs[place] for costs in by_step]) for place, _, _ in definition.walk()}
            return UsualCost(len(rows), same, _range([row.cost for row in rows]), steps)
    return None


def recent_runs(db: Connection, definition: Definition, same_version: bool) -> list[runs.RunRow]:
    version = runs.hash_of(definition.frozen)
    found = past_runs.completed_and_priced(db, definition.id, version, RECENT_RUNS, same_version=same_version)
    return [row for row in found if not (_reused_calls(db, row.id) or _had_hits(db, row))]


def _reused_calls(db: Connection, run_id: str) -> bool:
    created = events.created(db, run_id)
    return bool(created and created.rerun_of and StoredRun.load(db, run_id).progress.spend.reused)


def _had_hits(db: Connection, row: runs.RunRow) -> bool:
    found = unsent.totals(db, spend.Selection(since=row.created_at, run=row.id))
    return any(total.answered_by == "cache" for total in found)


def _by_step(db: Connection, row: runs.RunRow) -> Counter[str]:
    costs = Counter[str]()
    for line in spend.lines(db, spend.Selection(since=row.created_at, run=row.id)):
        place = line.step
        while place:
            costs[place] += line.cost
            place = place.rpartition("/")[0]
    return costs


def _range(costs: Sequence[int]) -> CostRange:
    ordered, count = sorted(costs), len(costs)
    median = (ordered[count // 2] + ordered[(count - 1) // 2]) // 2
    return CostRange(ordered[count // 10], median, ordered[-1 - count // 10])
