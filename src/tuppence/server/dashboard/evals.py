"""Finished evals, and any two of them side by side."""

from typing import NamedTuple

from fastapi import Response

from tuppence.evaluate import checks, comparison, results
from tuppence.evaluate.intervals import as_score
from tuppence.evaluate.results import EvalCheck, EvalResult, RowChange, ScoredRow
from tuppence.server.dashboard.downloads import MAX_ROWS
from tuppence.server.dashboard.pages import NotFound, Visit
from tuppence.store.database.backend import Connection
from tuppence.store.quality import evals

LISTED = 200


class SideBySide(NamedTuple):
    worst: list[ScoredRow]
    verdict: EvalCheck | None = None
    broke: tuple[tuple[ScoredRow, RowChange], ...] = ()
    fixed: tuple[tuple[ScoredRow, RowChange], ...] = ()
    fell: bool = False


def index(visit: Visit) -> Response:
    found = [*map(results.without_rows, evals.summaries(visit.db, None, visit.rows(LISTED)))]
    return visit.render("evals.html", evals=found, cut=len(found) == LISTED, as_score=as_score)


def page(visit: Visit) -> Response:
    """By default it stands beside the one before it that was scored in the same way."""
    this = _named(visit.db, visit.id)
    listed = map(results.without_rows, evals.summaries(visit.db, this.workflow_id, LISTED))
    others = [each for each in listed if each.eval_id != this.eval_id]
    alike = (each for each in others if each.scoring.hash == this.scoring.hash)
    other = next((each for each in alike if each.finished_at <= this.finished_at), None)
    if against := visit.text("against"):
        other = None if against == "none" else _named(visit.db, against)
    ids = this.eval_id, other.eval_id if other else None
    rows = visit.slowly(("eval", *ids), this.finished_at, lambda db: _rows(db, *ids))
    sides = [other, this] if other else [this]
    scores = [{each.field: each.score for each in side.field_scores} for side in sides]
    fields = [(name, [side.get(name) for side in scores]) for name in {**scores[-1], **scores[0]}]
    return visit.render(
        "eval.html",
        this=this,
        other=other,
        others=others,
        sides=sides,
        fields=fields,
        rows=rows,
        as_score=as_score,
    )


def _named(db: Connection, id: str) -> EvalResult:
    if not (summary := evals.summary(db, id)):
        raise NotFound(f"there is no finished eval {id[:80]} in this database")
    return results.without_rows(summary)


def _rows(db: Connection, id: str, other_id: str | None) -> SideBySide:
    this, other = results.load(db, id), results.load(db, other_id) if other_id else None
    assert this  # a finished eval is never deleted
    worst = this.worst()[:MAX_ROWS] if this.rows else []
    if not other:
        return SideBySide(worst)
    if other.scoring.hash != this.scoring.hash:
        why = "These two were scored in different ways, so their scores cannot be compared."
    elif not comparison.pairs(this.rows, other.rows):
        why = "These two have no row in common with the same expected value, so they cannot be compared."
    else:
        found, by_line = comparison.compare(this.rows, other), {row.line: row for row in this.rows}
        broke, fixed = (
            tuple((by_line[c.line], c) for c in some[:MAX_ROWS]) for some in (found.broke, found.fixed)
        )
        return SideBySide(
            worst, checks.holds(this, found), broke, fixed, found.score_now < found.score_before
        )
    return SideBySide(worst, EvalCheck(name="against", passed=None, message=why))
