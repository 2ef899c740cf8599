"""The reports of `optimize`, each with its cost-quality curve."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fastapi import Response

from tuppence.evaluate.intervals import Interval, as_score, percent
from tuppence.optimize.study import findings
from tuppence.optimize.study.report import INTERVALS, Figures, Report, StepReport, own_score, span
from tuppence.server.dashboard import charts
from tuppence.server.dashboard.pages import NotFound, Visit
from tuppence.status import Status
from tuppence.store.quality import reports
from tuppence.store.sources import source_of

LISTED = 200
_VERDICTS = {  # each with the status whose colour it takes
    "cheaper": (Status.COMPLETED, "cheaper models found"),
    "nothing_safe": (Status.SKIPPED, "nothing is safe to change"),
    "failed_check": (Status.WAITING, "failed the check"),
    "too_few_rows": (Status.WAITING, "too few rows"),
    "nothing_to_weigh": (Status.SKIPPED, "nothing to weigh"),
}
_COLOURS = {"now": "c0", "chosen": "c3", "passed": "c3", "failed": "wrong", "option": "c4"}


class Point(NamedTuple):
    """Positions are percentages of the chart, from its top left."""

    part: str
    figures: Figures
    colour: str
    x: float
    y: float
    low: float
    high: float


class Curve(NamedTuple):
    points: list[Point]
    spots: list[tuple[Point, str]]  # points that would hide each other are drawn once, with all their numbers
    frontier: list[tuple[Point, Point]]
    target: float
    costs: list[tuple[float, str]]
    qualities: list[tuple[float, str]]


def index(visit: Visit) -> Response:
    found = [(row, _report(row)) for row in reports.recent(visit.db, visit.rows(LISTED))]
    apps = {row.workflow for row, report in found if report.traced}
    return visit.render(
        "reports.html",
        reports=found,
        sources={app: source_of(visit.db, app, "trace") for app in apps},
        verdict_of=_verdict,
        as_score=as_score,
    )


def page(visit: Visit) -> Response:
    if not (row := reports.find(visit.db, visit.id)):
        raise NotFound(f"there is no report {visit.id[:80]} in this database")
    report = _report(row)
    return visit.render(
        "report.html",
        row=row,
        report=report,
        verdict=_verdict(report),
        whole=curve(report.compared(), report.target) if report.current else None,
        steps=[(step, _of_step(step, report.target)) for step in report.steps],
        mix=findings.mix_in_words(report),
        intervals=INTERVALS,
        pct=percent,
        span=span,
        own_score=own_score,
        usd=findings.usd,
    )


def curve(compared: Sequence[tuple[str, Figures]], target: float) -> Curve:
    costs = charts.ticks(max(found.cost_usd for _, found in compared) or 1e-9)
    lowest = min(target, *(found.quality.low for _, found in compared))
    # A few rows give upper bounds far above anything measured, which would flatten the rest.
    best = max(found.quality.value for _, found in compared)
    highest = min(max(found.quality.high for _, found in compared), best + 0.25)
    step = charts.ticks(max(highest - lowest, 0.02))[1]
    first, last = math.floor(lowest / step), max(math.ceil(highest / step), math.floor(lowest / step) + 1)

    def y(quality: float) -> float:
        return round(max(0.0, 100 * (last - quality / step) / (last - first)), 2)

    def x(cost: float) -> float:
        return round(100 * cost / costs[-1], 2)

    points = [
        Point(part, f, _COLOURS.get(part, "c1"), x(f.cost_usd), *map(y, (q.value, q.low, q.high)))
        for part, f in compared
        for q in [f.quality]
    ]
    return Curve(
        points,
        _spots(points),
        list(pairwise(_frontier(points))),
        y(target),
        [(x(cost), findings.usd(cost)) for cost in costs],
        [(y(n * step), f"{100 * n * step:g}%") for n in range(first, last + 1)],
    )


def _verdict(report: Report) -> tuple[Status, str]:
    checks = [*report.checks, *(step.check for step in report.steps if step.check)]
    tone, words = _VERDICTS[report.verdict]
    if report.verdict == "failed_check" and checks and checks[-1].passed:
        tone, words = Status.SKIPPED, "no saving"
    if report.coverage and report.coverage.is_partial:
        words += f", on {report.coverage.share} of the traffic"
    return tone, words


def _spots(points: list[Point]) -> list[tuple[Point, str]]:
    spots: list[tuple[Point, list[str]]] = []
    for number, point in sorted(enumerate(points, 1), key=lambda each: each[1].part != "chosen"):
        near = (on for at, on in spots if abs(at.x - point.x) < 0.5 and abs(at.y - point.y) < 1)
        if numbers := next(near, None):
            numbers.append(str(number))
        else:
            spots.append((point, [str(number)]))
    return [(point, ", ".join(numbers)) for point, numbers in spots]


def _frontier(points: list[Point]) -> list[Point]:
    """The points that no cheaper point beats."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: (point.x, point.y)):
        if not kept or (point.y <= kept[-1].y and point.x > kept[-1].x):
            kept.append(point)
    return kept


def _of_step(step: StepReport, target: float) -> Curve | None:
    if not step.options:
        return None
    known = next((option for option in step.options if option.saving < 1), None)
    cost = known.cost_usd / (1 - known.saving) if known else step.cost_usd
    now = Figures(name=step.current, cost_usd=cost, saving=0, quality=Interval(1, 1, 1))
    now.score = step.score
    parts = [("chosen" if option.name == step.chosen else "option", option) for option in step.options]
    return curve([("now", now), *parts], target)


def _report(row: reports.ReportRow) -> Report:
    return Report.model_validate(json.loads(row.body))
