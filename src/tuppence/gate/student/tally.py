"""A student's running count of its calls, and from that, who answers the next one.

Each call earns `1 - agreement` of a wrong answer. The student answers only while both bounds of `bound.py`
leave room, and that alone keeps the promise. All else here is about spending the allowance well: a poor
choice, or a poor classifier, saves less and breaks nothing.
"""

import math
from bisect import bisect
from dataclasses import dataclass, field
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from tuppence.gate.student import bound
from tuppence.gate.student.drift import DriftDetector
from tuppence.gate.student.price import PriceEstimate
from tuppence.workflow.labels import Label

LEAST_AUDITS = 0.02
MAX_LABELS = 600  # that have figures of their own
MAX_EXAMPLES = 3000
FIRST_STUDY = 6  # examples
HEAD_START = 100  # wrong answers that the audits' own bound is lent at first
_MOST_SAVED = 400  # room by that bound
_MOST_DOUBT = 0.5  # above this, a guess goes to the teacher, and its check is left out of the statistics
_BANDS = (0.04, 0.12, 0.25)  # the doubts at which one band ends and the next begins
_NONE = (0,) * (len(_BANDS) + 1)
_LEANING = 30  # expected mistakes after which a band's own checks count for half
_FEW = 5  # a label that the teacher has given no more often is new
_MAX_SILENT = 50  # audits that may go out while the teacher answers none
_LATELY = 100  # answered inputs that are remembered, so that one which keeps coming is noticed
_ONE_CHANGED, _ALL_CHANGED = 12, 40  # the drift score at which a value's examples, or all, are out of date


class Guess(NamedTuple):
    label: Label
    doubt: float  # the classifier's estimate of the chance that the teacher would say something else


class InputHistory(NamedTuple):
    """What is known of a call's input from earlier calls."""

    hash: str
    told: Label | None = None  # the teacher's last answer to the very same input


class Reason(StrEnum):
    """Why a call goes to the teacher. Tallies and events store these values."""

    LEARNING = "learning"
    UNSURE = "unsure"
    ALWAYS_ASK = "always_ask"
    NO_ROOM = "no_room"
    UNEASY = "uneasy"
    SILENT = "silent"
    AUDIT = "audit"
    RECURRING = "recurring"
    TOO_LONG = "too_long"
    BUSY = "busy"
    MISFIT = "misfit"
    NO_ENCODER = "no_encoder"


IN_WORDS: dict[str, str] = {
    Reason.LEARNING: "the student is still learning",
    Reason.UNSURE: "the student is not sure enough",
    Reason.ALWAYS_ASK: "a label in `always_ask` has a real chance",
    Reason.NO_ROOM: "the promise has no room for a mistake yet",
    Reason.UNEASY: "the student is being checked after a mistake",
    Reason.SILENT: "the student's audits have not been answered",
    Reason.AUDIT: "a random audit of the student",
    Reason.RECURRING: "the input keeps coming, and the teacher has not yet seen it",
    Reason.TOO_LONG: "the input is too long for the student",
    Reason.BUSY: "the student has too many calls in hand",
    Reason.MISFIT: "the student's answer would not fit the schema",
    Reason.NO_ENCODER: "the student's encoder is not loaded",
}


class TeacherCall(NamedTuple):
    """A call that goes to the teacher, with any guess that is to be held against its answer."""

    reason: str
    label: Label = MappingProxyType({})
    doubt: float = 0.0
    corrected: float = 0.0  # the doubt, in the light of recent checks
    chance: float = 1.0  # with which the teacher was asked. Below 1, this is an audit
    epoch: int = 0
    repeat: bool = False  # the guess is what the teacher said to this input before

    @property
    def hard(self) -> bool:
        return self.doubt > 0.15


class Outdated(NamedTuple):
    """Examples that the teacher no longer stands by: those before a number, of one field's value or all."""

    before: int
    value: tuple[str, str] | None = None

    def covers(self, number: int, label: Label) -> bool:
        return number < self.before and (not self.value or self.value in label.items())


@dataclass(slots=True)
class Band:
    """The guesses of about the same doubt."""

    answered: float = 0.0  # these two add up corrected doubts
    checked: float = 0.0
    caught: int = 0
    seen: float = 0.0  # recent mistakes, and how many the classifier had expected
    expected: float = 0.0

    @property
    def unseen(self) -> float:
        """How many wrong answers each caught mistake stands for."""
        return self.answered / self.checked if self.checked else 0.0


@dataclass(slots=True)
class LabelTally:
    taught: int = 0  # calls to which the teacher gave this value
    answered: int = 0  # calls to which the student did
    checked: int = 0  # calls to which the teacher gave it, and for which the student had a guess
    missed: tuple[int, ...] = _NONE  # by band of doubt, the checks in which only the teacher gave it
    mistaken: tuple[int, ...] = _NONE  # and those in which only the student did
    drift: DriftDetector = field(default_factory=DriftDetector)


@dataclass(slots=True)
class StudentTally:
    calls: int = 0  # that could have had a student's answer, by their form
    answered: int = 0
    audited: int = 0
    audits_agreed: int = 0
    silent: int = 0  # audits since the teacher last answered
    earned: float = 0.0
    forfeited: float = 0.0  # allowance that was not used in time
    charged: float = 0.0  # by the audits' own bound, with what was forfeited there
    bands: list[Band] = field(default_factory=lambda: [Band() for _ in _NONE])
    repeats: Band = field(default_factory=Band)  # the guesses for inputs that the teacher has answered before
    lately: list[str] = field(default_factory=list)  # hashes of the other inputs that the student answered
    labels: dict[str, dict[str, LabelTally]] = field(default_factory=dict)  # by field and value
    newcomers: float = 0.0  # the share of the last few dozen calls whose label was new, or nearly so
    usual_newcomers: float = 1.0  # and of the last few hundred
    drift: DriftDetector = field(default_factory=DriftDetector)
    price: PriceEstimate = field(default_factory=PriceEstimate)
    saved: int = 0
    unpriced: int = 0  # answers whose saving is not known
    agreement: float = 0.0  # that was last asked for
    recalled: int = 0  # examples that came from the step's history
    trouble: str | None = None  # with its encoder
    skilled: bool = False  # the newest classifier is
    formless: int = 0  # answers that no student could give
    reason: str = Reason.LEARNING  # why the last call that was no audit went to the teacher
    epoch: int = 0  # counts the teacher's changes of mind. A classifier from an earlier one is not used
    outdated: list[Outdated] = field(default_factory=list)  # until the next study has deleted them
    examples: int = 0  # the number of the newest
    news: int = 0  # how much has been taught since the last study began
    studied: int = 0  # the examples that it had
    studier: str | None = None  # the process that began the last study

    @property
    def seen(self) -> int:
        return self.calls + self.formless

    @property
    def study_due(self) -> bool:
        share = 0.05 if self.studied < MAX_EXAMPLES else 0.1
        enough = max(FIRST_STUDY + min(self.studied, 14), share * self.studied)
        return bool(self.outdated) or self.news >= enough

    def decide(self, guess: Guess, coin: float, agreement: float, input: InputHistory) -> TeacherCall | None:
        """None means that the student answers. `coin` is drawn evenly from 0 to 1.

        The first bound needs mistakes that come independently, but a guess for one input is wrong every
        time or never. So the teacher soon sees an input that recurs. After that only its own wavering can
        make the guess wrong, and `repeats` measures that apart from the rest.
        """
        if guess.doubt > _MOST_DOUBT:
            reason = Reason.ALWAYS_ASK if guess.doubt > 1 else Reason.UNSURE
            return TeacherCall(reason, guess.label, 1.0, 1.0, 1.0, self.epoch)
        if input.told not in (None, guess.label):
            return TeacherCall(Reason.UNSURE, doubt=1.0)
        if repeat := input.told is not None:
            band, doubt = self.repeats, guess.doubt * (self.repeats.seen + 1) / (self.repeats.expected + 1)
        else:
            band, doubt = self._band(guess.doubt), self._corrected(guess.doubt)
        recurs = not repeat and input.hash[:8] in self.lately
        if objection := Reason.RECURRING if recurs else self._objection(guess.label, doubt):
            return TeacherCall(objection, guess.label, guess.doubt, doubt, 1.0, self.epoch, repeat)
        if coin < (chance := self._audit_chance(doubt)):
            self.silent += 1
            return TeacherCall(Reason.AUDIT, guess.label, guess.doubt, doubt, chance, self.epoch, repeat)
        if not repeat:
            self.lately = [*self.lately[1 - _LATELY :], input.hash[:8]]
        band.answered += doubt
        self.answered, self.agreement = self.answered + 1, agreement
        self._meet(new=False)
        for each in self._of(guess.label).values():
            each.answered += 1
        self._earn(agreement)
        return None

    def teach(self, label: Label, check: TeacherCall, agreement: float, again: bool = False) -> None:
        """The teacher has answered a call. `again` means that it had answered the same input before."""
        self.silent, self.agreement = 0, agreement
        self.reason = self.reason if check.chance < 1 else check.reason
        self.formless += not label
        self.examples += 1
        self.news += 1
        given = self._of(label)
        for each in given.values():
            each.taught += 1
        self._meet(new := any(each.taught <= _FEW for each in given.values()))
        self.news += new
        if check.chance < 1:
            self.audited += 1
            self.audits_agreed += check.label == label
            self.charged += (check.label != label) * bound.charge(check.chance)
        # Of several calls with one new input that were under way together, only the first is a check.
        if check.label and check.doubt <= _MOST_DOUBT and (check.repeat or not again):
            self._compare(check, label, given, new)
        if label:  # or an app's chat would earn mistakes for its classifier
            self._earn(agreement)

    def save_on(self, size: int) -> int | None:
        """Count and return what the teacher would have cost for an input of this size."""
        saved = self.price.of(size)
        self.saved += saved or 0
        self.unpriced += saved is None
        return saved

    def note_study(self, began: "StudentTally", kept: int, skilled: bool) -> None:
        """`began` is the tally as it was when the study began."""
        self.outdated, self.news = self.outdated[len(began.outdated) :], self.news - began.news
        self.studied, self.skilled = kept, skilled

    def room(self, doubt: float = 0.0) -> float:
        """How many more wrong answers the promise has room for, after an answer with this doubt."""
        return self.earned - self.forfeited - bound.most_wrong(self._doubts(doubt))

    def audits_room(self) -> float:
        """The same by the audits' own bound. Its margin is overlooked at first, and less as calls add up."""
        overlooked = max(0.0, bound.MARGIN + HEAD_START - self.earned / 25)
        return self.earned + overlooked - bound.MARGIN - self.charged

    def wrong(self) -> tuple[float, float, float]:
        """Of the student's answers: the fewest, an estimate, and the most."""
        fewest, most = (
            min(edge(self._doubts()), self.answered) for edge in (bound.fewest_wrong, bound.most_wrong)
        )
        return fewest, min(max(sum(band.caught * band.unseen for band in self._all), fewest), most), most

    def _objection(self, label: Label, doubt: float) -> Reason | None:
        if self.silent >= _MAX_SILENT:
            return Reason.SILENT
        if self.drift.uneasy or any(each.drift.uneasy for each in self._of(label).values()):
            return Reason.UNEASY
        # The less room there is, the surer the student must be.
        enough = min(self._ample, 25 + self._ample / 10)
        ease = min(self.room(doubt) / enough, self.audits_room() / HEAD_START)
        if ease <= 0:
            return Reason.NO_ROOM
        return Reason.UNSURE if doubt > _MOST_DOUBT * math.sqrt(min(1.0, ease)) else None

    def _meet(self, new: bool) -> None:
        self.newcomers += (new - self.newcomers) / 40
        self.usual_newcomers += (new - self.usual_newcomers) / 400

    def _earn(self, agreement: float) -> None:
        self.calls += 1
        self.earned += 1 - agreement
        if self.calls % 10 == 0:  # A good year must not pay for a bad week, so only so much can be saved up.
            self.forfeited += max(0.0, self.room() - 1.5 * self._ample - 10)
            self.charged += max(0.0, self.audits_room() - _MOST_SAVED)

    def _compare(
        self, check: TeacherCall, label: Label, given: dict[tuple[str, str], LabelTally], new: bool
    ) -> None:
        band, wrong = self.repeats if check.repeat else self._band(check.doubt), check.label != label
        band.checked += check.corrected
        band.caught += wrong
        fading = 0.98 if band.seen + band.expected > 200 else 1.0
        band.seen, band.expected = fading * band.seen + wrong, fading * band.expected + check.doubt
        guessed, at = self._of(check.label), bisect(_BANDS, check.doubt)
        if not check.repeat:
            for value, each in given.items():
                each.checked += 1
                each.missed = each.missed if value in guessed else _one_more(each.missed, at)
            for value, each in guessed.items():
                each.mistaken = each.mistaken if value in given else _one_more(each.mistaken, at)
        self.news += 4 * (wrong and check.doubt < _BANDS[1])  # a surprise brings the next study forward
        # A value that is new to the student is a new kind of input, and no change of mind.
        if check.epoch == self.epoch and not new:
            self._suspect(self.drift, wrong, check.doubt, None)
            for value, each in guessed.items():
                self._suspect(each.drift, value not in given, check.doubt, value)

    def _suspect(
        self, drift: DriftDetector, wrong: bool, doubt: float, value: tuple[str, str] | None
    ) -> None:
        drift.add(wrong, doubt, self.examples)
        if drift.score > (_ONE_CHANGED if value else _ALL_CHANGED):
            self.outdated.append(Outdated(drift.since, value))
            self.epoch += 1
            drift.score = 0.0
            for band in () if value else self._all:  # they have measured a classifier that is now gone
                band.seen = band.expected = 0.0

    def _corrected(self, doubt: float) -> float:
        """A doubt, in the light of how recent guesses like it have fared.

        Sure guesses are seldom checked, so each band leans on the next, unless its own checks are clearly
        worse. It leans a little lower, as a classifier taught on hard inputs doubts easy ones too much.
        """
        ratio, own = 1.0, self._band(doubt)
        for band in reversed(self.bands[bisect(_BANDS, doubt) :]):
            ratio = (band.seen + _LEANING * 0.9 * ratio) / (band.expected + _LEANING)
        ratio = max(0.5, ratio, (own.seen - 2 * math.sqrt(own.seen)) / (own.expected + 0.5))
        # While new labels are arriving, any input may be of a kind that the classifier has never seen.
        return doubt * ratio + 0.6 * max(0.0, self.newcomers - self.usual_newcomers - 0.03)

    def _band(self, doubt: float) -> Band:
        return self.bands[bisect(_BANDS, doubt)]

    def _of(self, label: Label) -> dict[tuple[str, str], LabelTally]:
        """Past MAX_LABELS, a new value's figures are not kept."""
        found = {}
        for name, value in label.items():
            if not (each := self.labels.get(name, {}).get(value)):
                each = LabelTally()
                if sum(map(len, self.labels.values())) < MAX_LABELS:
                    self.labels.setdefault(name, {})[value] = each
            found[name, value] = each
        return found

    def _doubts(self, one_more: float = 0.0) -> bound.DoubtTotals:
        answered, checked = sum(b.answered for b in self._all), sum(b.checked for b in self._all)
        return bound.DoubtTotals(answered + one_more, checked, sum(band.caught for band in self._all))

    @property
    def _all(self) -> list[Band]:
        return [*self.bands, self.repeats]

    @property
    def _ample(self) -> float:
        return 2.5 * math.sqrt(self.earned + 1)

    def _audit_chance(self, doubt: float) -> float:
        """It falls with time, and rises if audits go badly.

        A given number of audits tells most if each guess has a chance by the square root of its doubt.
        """
        usual = max(LEAST_AUDITS, 2 / (self.earned + 4), 2.5 / max(1.0, self.audits_room()))
        return min(0.6, max(LEAST_AUDITS, usual * math.sqrt(doubt / 0.04)))


def _one_more(counts: tuple[int, ...], at: int) -> tuple[int, ...]:
    return tuple(count + (index == at) for index, count in enumerate(counts))
