"""How each student stands, for people to read."""

from typing import NamedTuple

from tuppence.gate.student.stored import tally_of
from tuppence.gate.student.tally import LabelTally, Reason, StudentTally
from tuppence.money import Money
from tuppence.store import students
from tuppence.store.database.backend import Connection
from tuppence.store.students import StudentRow
from tuppence.workflow.labels import shown

_HOPELESS = 200  # examples without a pattern, after which it says that there is nothing to learn


class LabelStanding(NamedTuple):
    field: str  # empty if the answer has no fields
    label: str
    taught: int
    answered: int
    checked: int
    missed: int
    agreement: float | None  # of the calls that the teacher would have given it. None if nothing tells


class StudentStanding(NamedTuple):
    row: StudentRow
    tally: StudentTally

    @property
    def agreement(self) -> tuple[float, float, float]:
        """Over its calls: the least that it can be, an estimate, and the most."""
        fewest, likely, most = (1 - wrong / (self.tally.calls or 1) for wrong in self.tally.wrong())
        return most, likely, fewest

    @property
    def saved(self) -> int | None:
        return None if self.tally.unpriced == self.tally.answered > 0 else self.tally.saved

    @property
    def money(self) -> Money:
        """What it has saved."""
        return Money.of(self.tally.saved, self.tally.answered, self.tally.unpriced)

    @property
    def share_answered(self) -> float:
        return self.tally.answered / (self.tally.seen or 1)

    @property
    def waiting_for(self) -> str | None:
        """None if it answers whatever it is sure enough of."""
        tally = self.tally
        if tally.trouble:
            return f"its encoder, because {tally.trouble}"
        if tally.reason == Reason.TOO_LONG and not tally.answered:
            return "shorter inputs: the last was too long for it to read"
        if not tally.skilled:
            return _why_unskilled(tally)
        if tally.outdated:
            return "its next study, as the teacher has changed its mind"
        if tally.drift.uneasy:
            return "the teacher's next answers, as it has just made a mistake that it did not expect"
        if tally.room(0.01) <= 0 or tally.audits_room() <= 0:
            return "more calls: the promise has no room for a mistake until the teacher has answered more"
        return None if tally.answered else "an input that it is sure enough of"

    @property
    def labels(self) -> list[LabelStanding]:
        """The worst first."""
        found = [
            self._label(field, value, each)
            for field, values in self.tally.labels.items()
            for value, each in values.items()
            if each.taught + each.answered > 1 or each.checked
        ]
        return sorted(found, key=lambda one: (one.agreement is not None, one.agreement, one.field, one.label))

    def _label(self, field: str, value: str, each: LabelTally) -> LabelStanding:
        """Each mistake that a check found stands for some among the student's own answers."""
        unseen = [band.unseen for band in self.tally.bands]
        lost, gained = (sum(map(float.__mul__, unseen, counts)) for counts in (each.missed, each.mistaken))
        right = each.taught + max(0.0, each.answered - gained)
        known = right + lost and (each.checked or not self.tally.answered)
        figures = each.taught, each.answered, each.checked, sum(each.missed)
        return LabelStanding(field[1:], shown(value), *figures, right / (right + lost) if known else None)


def standings(db: Connection, workflow: str | None = None) -> list[StudentStanding]:
    return [
        StudentStanding(row, tally_of(row)) for row in students.every(db) if workflow in (None, row.workflow)
    ]


def _why_unskilled(tally: StudentTally) -> str:
    repeated = sum(each.taught > 1 for values in tally.labels.values() for each in values.values())
    if tally.seen >= 20 and (tally.formless > tally.calls or not repeated):
        return "answers that repeat: so far they do not come from a small set, so there is nothing to learn"
    if tally.seen >= 20 and repeated <= len(tally.labels):
        return "a second label: the teacher nearly always gives the same one, so there is nothing to learn"
    if tally.studied >= _HOPELESS:
        return f"a pattern: it has found nothing to learn in {tally.studied:,} examples"
    return f"more examples: it has studied {tally.studied:,}"
