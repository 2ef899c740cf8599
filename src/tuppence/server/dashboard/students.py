"""Each student's progress, and how well it agrees with its teacher. The figures are `tuppence students`'s."""

from fastapi import Response

from tuppence.gate.student.standing import StudentStanding, standings
from tuppence.server.dashboard import charts
from tuppence.server.dashboard.pages import NotFound, Visit
from tuppence.store.spending import spend, unsent
from tuppence.store.spending.spend import Selection

_PAID, _SAVED = "paid to models", "saved by the student"


def index(visit: Visit) -> Response:
    return visit.render("students.html", students=standings(visit.db))


def page(visit: Visit) -> Response:
    db, (days, since), student = visit.db, visit.period(), _named(visit)
    selection, step = Selection(since, workflow=student.row.workflow), student.row.step
    paid = [(ln.key or "", _PAID, ln.money) for ln in spend.lines(db, selection, "day") if ln.step == step]
    saved = [(day, _SAVED, money) for day, money in unsent.by_students(db, selection, step).items()]
    return visit.render(
        "student.html",
        days=days,
        student=student,
        chart=charts.stacked(charts.days(since, days), [*paid, *saved], {_PAID: "c0", _SAVED: "c3"}),
    )


def _named(visit: Visit) -> StudentStanding:
    if not (found := next((each for each in standings(visit.db) if each.row.id == visit.id), None)):
        raise NotFound(f"there is no student {visit.id[:80]} in this database")
    return found
