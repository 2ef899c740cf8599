"""A student that is tried on calls whose answers are known. It stores nothing, and asks no model."""

import random
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tuppence.gate.student import classifier, examples
from tuppence.gate.student.classifier import Classifier, Features, LabelledInput
from tuppence.gate.student.numerics import Floats
from tuppence.gate.student.tally import Guess, InputHistory, Reason, StudentTally, TeacherCall
from tuppence.workflow.labels import Label

_AT_ONCE = 32


@dataclass
class HistoryTrial:
    """It decides and learns as a real one does, except that no call comes while it studies."""

    meaning_of: Callable[[str], Floats]
    declared: Mapping[str, Collection[str]]
    agreement: float
    always_ask: tuple[str, ...] = ()
    seed: int = 0
    tally: StudentTally = field(default_factory=StudentTally)

    def answers(self, inputs: Sequence[Features], labels: Sequence[Label]) -> Iterator[Label | None]:
        """For each call, the student's answer, or None if it asked the teacher."""
        tally, coins = self.tally, random.Random(self.seed)
        taught: dict[str, tuple[int, LabelledInput]] = {}  # by a hash of the input, each with its number
        fitted: Classifier | None = None
        guesses: dict[int, Guess] = {}
        for at, label in enumerate(labels):
            if fitted and fitted.skilled and at not in guesses:
                guesses = dict(enumerate(fitted.guess(inputs[at : at + _AT_ONCE], self.always_ask), at))
            hash = f"{zlib.crc32(inputs[at].vector.tobytes()):08x}"
            input = InputHistory(hash, taught[hash][1].label if hash in taught else None)
            check: TeacherCall | None = TeacherCall(Reason.LEARNING)
            if guess := guesses.get(at):
                check = tally.decide(guess, coins.random(), self.agreement, input)
            if not check:
                yield guesses[at].label
                continue
            tally.teach(label, check, self.agreement, again=hash in taught)
            taught[hash] = tally.examples, LabelledInput(inputs[at], label, check.hard)
            if tally.study_due:
                given = {number: each.label for number, each in taught.values()}
                kept = set(examples.kept(given, tally.outdated))
                taught = {hash: each for hash, each in taught.items() if each[0] in kept}
                fitted = classifier.fit([each for _, each in taught.values()], self.declared, self.meaning_of)
                tally.note_study(tally, len(taught), fitted.skilled)
                guesses = {}
            yield None
