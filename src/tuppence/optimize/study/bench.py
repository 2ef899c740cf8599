"""Replaying rows on a variant and scoring them, with a count of what went wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuppence.errors import UsageError
from tuppence.optimize.study.fields import Field
from tuppence.optimize.study.measures import Trial
from tuppence.optimize.study.replays import Replays, Variant
from tuppence.optimize.study.samples import Sample
from tuppence.optimize.study.scoring import Agreement, Expected, Function, Judge, Scorer, Unscored
from tuppence.workflow.definition import Definition
from tuppence.workflow.findings import suggest

_CAUSE = 300  # characters


@dataclass(frozen=True)
class Settings:
    candidates: Sequence[str]
    quality: float
    budget: float
    expected: str | None = None
    field: str | None = None
    function: str | None = None
    judge: str | None = None

    def check(self, definition: Definition) -> None:
        if not 0 < self.quality < 1:
            raise UsageError(f"--quality is above 0 and below 1, such as 0.95, and {self.quality:g} is not")
        if not self.candidates:
            raise UsageError("--candidates takes models, with commas between them")
        if self.function and self.judge:
            raise UsageError("score with --score or with --judge, not both")
        known = [*definition.models, *definition.routers, "default"]
        for name in (*self.candidates, *filter(None, [self.judge])):
            if ":" not in name and name not in known:
                hint = suggest(name, known, "aliases")
                raise UsageError(f"'{name[:80]}' is neither provider:name nor an alias; {hint}")

    def scorer(self, definition: Definition, replays: Replays) -> Scorer:
        if self.function:
            return Function(self.function, definition.folder, self.expected is not None)
        if self.judge:
            return Judge(self.judge, definition, replays)
        return Agreement() if self.expected is None else Expected(self.expected)


class Half(NamedTuple):
    """Some rows, with how the workflow as it is did on each."""

    samples: list[Sample]
    base: list[Trial]


class Bench:
    def __init__(self, replays: Replays, scorer: Scorer) -> None:
        self.replays, self.scorer = replays, scorer
        self.field = Field()
        self.notes: list[str] = []

    async def trials(
        self, name: str, variant: Variant, half: Half, reusing: Sequence[list[Trial]] = ()
    ) -> list[Trial]:
        """`reusing` are other variants' trials on the same rows, whose replies need no second payment."""

        async def trial(index: int) -> Trial:
            sample, base = half.samples[index], half.base[index].replay
            start = replace(sample.start, replies_of=tuple(other[index].replay.run_id for other in reusing))
            replay = await self.replays.run(variant, start, base if base.run_id else None)
            if replay.left_out or replay.failure:
                return Trial(replay, None if replay.left_out else 0.0)
            try:
                return Trial(replay, await self.scorer.score(sample, *map(self.field.of, (replay, base))))
            except Unscored as why:
                return Trial(replace(replay, left_out=str(why)), None)

        trials = await self.replays.each(name, range(len(half.samples)), trial)
        self._note(name, "failed, and score 0", [trial.replay.failure for trial in trials])
        self._note(
            name, "are left out, and count as lost in the lower bound", [t.replay.left_out for t in trials]
        )
        return trials

    def _note(self, name: str, what: str, causes: list[str | None]) -> None:
        if counts := Counter(cause[:_CAUSE] for cause in causes if cause):
            cause = counts.most_common(1)[0][0]
            because = "The cause" if len(counts) == 1 else "The commonest cause"
            self.notes.append(
                f"{name}: {counts.total():,} of {len(causes):,} rows {what}. {because}: {cause}"
            )


def halves(samples: list[Sample], base: list[Trial]) -> tuple[Half, Half]:
    """The rows to choose with, and those set aside for the check."""
    return Half(samples[::2], base[::2]), Half(samples[1::2], base[1::2])
