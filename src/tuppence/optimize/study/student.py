"""A student as a move. In a replay its teacher answers, so the student is tried on those answers afterwards.

It meets the rows one after another, and learns from a row only once it has answered it or passed it on. A
student uses more of its promise as time goes by, so it is charged at once for every mistake that this allows.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tuppence.evaluate.replays import StepAnswer
from tuppence.gate.student.workers import begin_loading
from tuppence.json_types import JsonObject
from tuppence.optimize.study.measures import Trial
from tuppence.optimize.study.options import ModelStep, Option
from tuppence.workflow.definition import StudentRouter
from tuppence.workflow.labels import Unlearnable, declared_values, label_of

FEWEST_CALLS = 100
_SHARE = 1 / 2  # of the loss that the target allows. The rest is for the interval and for other moves
_HIGHEST = 0.999


class StudentTrial:
    """`choosing` is how the workflow as it is did on the rows used for choosing."""

    def __init__(
        self, step: ModelStep, schema: JsonObject | None, choosing: Sequence[Trial], target: float
    ) -> None:
        self._step, self._schema, self._choosing = step, schema, choosing
        self._known = [said for trial in choosing for said in self._answers(trial)]
        allowed = _SHARE * (1 - target) * sum(trial.score or 0 for trial in choosing) / self._top(choosing)
        self.agreement = max(0.5, math.ceil(1000 - 1000 * allowed / (len(self._known) or 1) - 1e-6) / 1000)

    @property
    def option(self) -> Option:
        router = StudentRouter(teacher=self._step.ref, agreement=self.agreement)
        return Option(f"student: {self._step.current} teaches, at agreement {self.agreement:g}", router)

    @property
    def suits(self) -> bool:
        """Whether the step's answers come from a fixed set, and there are enough to learn from."""
        step = self._step
        if isinstance(step.owner.resolve(step.ref), StudentRouter):
            return False
        try:
            declared = declared_values(self._schema)
        except Unlearnable:
            return False
        counts = Counter(frozenset(label.items()) for said in self._known if (label := label_of(said.output)))
        repeated = sum(count for count in counts.values() if count > 1)
        from_a_set = bool(declared) or 2 * repeated > len(self._known)
        return from_a_set and len(self._known) >= FEWEST_CALLS and self.agreement <= _HIGHEST

    def on(self, trials: Sequence[Trial]) -> list[Trial]:
        """The trials as they would be with the student. It meets any others after the rows for choosing.

        This is slow, so call it in a thread. Raises NoEncoder.
        """
        asked = [(row, said) for row, trial in enumerate(trials) for said in self._answers(trial)]
        before = [] if trials is self._choosing else self._known
        agreed = self._agreed([*before, *(said for _, said in asked)])[len(before) :]
        saved = Counter[int]()
        for (row, said), same in zip(asked, agreed, strict=True):
            saved[row] += 0 if same is None else said.cost
        mistakes = max(agreed.count(False), (1 - self.agreement) * len(asked))
        kept = max(0.0, 1 - mistakes * self._top(trials) / (sum(t.score or 0 for t in trials) or 1))
        return [
            trial._replace(
                replay=replace(trial.replay, cost=trial.replay.cost - saved[row]),
                score=trial.score and trial.score * kept,
            )
            for row, trial in enumerate(trials)
        ]

    def _agreed(self, stream: Sequence[StepAnswer]) -> list[bool | None]:
        """For each call, whether the student gave the teacher's answer. None if it asked the teacher."""
        learner = begin_loading(None)[1].result()
        from tuppence.gate.student import numerics, trial

        templates = learner.templates_in(said.prompt for said in self._known if said.prompt)
        readings = (learner.read(said.prompt, templates) if said.prompt else None for said in stream)
        inputs = {at: reading.features for at, reading in enumerate(readings) if reading}
        labels = {at: label_of(stream[at].output) for at in inputs}
        with numerics.one_thread():
            student = trial.HistoryTrial(learner.meaning_of, declared_values(self._schema), self.agreement)
            given = dict(zip(inputs, student.answers([*inputs.values()], [*labels.values()]), strict=True))
        return [given[at] == labels[at] if given.get(at) else None for at in range(len(stream))]

    def _answers(self, trial: Trial) -> list[StepAnswer]:
        return trial.replay.answers_at(self._step.place)

    @staticmethod
    def _top(trials: Sequence[Trial]) -> float:
        """What one mistake can lose."""
        return max(trial.score or 0 for trial in trials) or 1
