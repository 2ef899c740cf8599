"""Replaying rows on a variant and scoring them, with a count of what went wrong."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from tuppence.errors import StepError, UsageError
from tuppence.evaluate.fields import Field
from tuppence.evaluate.intervals import Z, mean_score
from tuppence.evaluate.judges import Judge, require_known
from tuppence.evaluate.replays import Replays, Variant
from tuppence.evaluate.samples import Sample
from tuppence.evaluate.scoring import Agreement, Expected, Scorer, Unscored, UserFunction
from tuppence.optimize.study.check_order import is_hopeless
from tuppence.optimize.study.measures import Trial, figures, rows_to_set_aside
from tuppence.optimize.study.report import Figures
from tuppence.workflow.definition import Definition
from tuppence.workflow.paths import place_of
from tuppence.workflow.values import to_text

FIRST_LOOK = 20  # rows, after which an option may be dropped, and again each time that they double
_LONGEST_CAUSE = 300  # characters
_LONGEST_LABEL = 4  # words
_PROSE_WARNING = "Good answers in free text seldom agree word for word. Score them with --judge or --score."


@dataclass(frozen=True)
class StudySettings:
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
        for name in (*self.candidates, *filter(None, [self.judge])):
            require_known(name, definition)

    def scorer(self, definition: Definition, replays: Replays) -> Scorer:
        if self.function:
            return UserFunction(self.function, definition.folder, self.expected is not None)
        if self.judge:
            return Judge(self.judge, definition, replays)
        return Agreement() if self.expected is None else Expected([self.expected])


class RowSet(NamedTuple):
    """Some rows, with how the workflow as it is did on each."""

    samples: list[Sample]
    base: list[Trial]

    def first(self, count: int) -> "RowSet":
        return RowSet(self.samples[:count], self.base[:count])

    def where(self, keeps: Callable[[Trial], bool]) -> "RowSet":
        kept = [at for at, trial in enumerate(self.base) if keeps(trial)]
        return RowSet([self.samples[at] for at in kept], [self.base[at] for at in kept])


class TrialRunner:
    def __init__(self, replays: Replays, scorer: Scorer) -> None:
        self.replays, self.scorer = replays, scorer
        self.field = Field()
        self.notes: list[str] = []

    async def trials(
        self,
        name: str,
        variant: Variant,
        rows: RowSet,
        reusing: Sequence[list[Trial]] = (),
        floor: float | None = None,
        noting: bool = True,
    ) -> list[Trial]:
        """Replays and scores each row. The replies in `reusing`, other trials of these rows, are free.

        With a `floor`, it stops early if the variant clearly keeps less of the quality, or saves nothing.
        """
        earlier = [{trial.row: trial.replay.run_id for trial in other} for other in reusing]

        async def trial(index: int) -> Trial:
            sample, base = rows.samples[index], rows.base[index].replay
            start = replace(
                sample.start, replies_of=tuple(filter(None, (runs.get(sample.key) for runs in earlier)))
            )
            replay = await self.replays.run(variant, start, base if base.run_id else None)
            if replay.left_out or replay.failure:
                return Trial(replay, None if replay.left_out else 0.0)
            try:
                return Trial(replay, await self.scorer.score(sample, *map(self.field.of, (replay, base))))
            except Unscored as why:
                return Trial(replace(replay, left_out=str(why)), None)

        trials, total = list[Trial](), len(rows.samples)
        while len(trials) < total:
            end = total if floor is None else min(total, 2 * len(trials) or FIRST_LOOK)
            more = await self.replays.each(name, range(len(trials), end), trial, len(trials), total)
            trials += [each._replace(row=rows.samples[at].key) for at, each in enumerate(more, len(trials))]
            if floor is not None and is_hopeless(trials, rows.base[:end], floor):
                break
        if isinstance(self.scorer, Judge):
            self.scorer.require_replies()
        if noting:
            self._note(name, "failed, and score 0", [trial.replay.failure for trial in trials])
            self._note(name, "are left out, and count as lost", [trial.replay.left_out for trial in trials])
        self._warn_about_prose(trials, rows)
        return trials

    @property
    def is_absolute(self) -> bool:
        """Whether a score says how good an answer is, and not only how it compares with the current one."""
        scorer = self.scorer
        return isinstance(scorer, Expected) or (isinstance(scorer, UserFunction) and not scorer.is_relative)

    async def current_scores(self, rows: RowSet) -> list[float] | None:
        """How good the current answers are, if there is any way to tell."""

        async def against_expected(index: int) -> float:
            sample, output = rows.samples[index], self.field.of(rows.base[index].replay)
            try:
                return await self.scorer.score(sample, output, sample.expected)
            except Unscored:
                return 0.0

        if self.is_absolute:
            return [trial.score or 0 for trial in rows.base]
        if not (isinstance(self.scorer, Judge) and rows.samples and rows.samples[0].expected is not None):
            return None
        scores = await self.replays.each("the current answers", range(len(rows.base)), against_expected)
        self.scorer.require_replies()
        return scores

    def figures(self, name: str, trials: Sequence[Trial], base: Sequence[Trial]) -> Figures:
        """Trials that stopped early are compared with the rows that they got."""
        found = figures(name, trials, base if len(trials) == len(base) else base[: len(trials)])
        found.dropped_after = len(trials) if len(trials) < len(base) else None
        return self.completed(found, [trial.score or 0 for trial in trials])

    def completed(self, found: Figures, scores: Sequence[float]) -> Figures:
        """With its own score. Agreement and a judge have none, and can at best match the current answer."""
        if self.is_absolute:
            return found.model_copy(update={"score": mean_score(scores, Z)})
        if not isinstance(self.scorer, Agreement | Judge):
            return found
        return found.model_copy(update={"quality": replace(found.quality, high=min(found.quality.high, 1.0))})

    def _warn_about_prose(self, trials: list[Trial], rows: RowSet) -> None:
        words = fmean(len(to_text(self.field.of(trial.replay)).split()) for trial in rows.base)
        differing = 2 * sum(trial.score == 0 and not trial.replay.failure for trial in trials) > len(trials)
        is_prose = differing and words > _LONGEST_LABEL
        if isinstance(self.scorer, Agreement) and is_prose and _PROSE_WARNING not in self.notes:
            self.notes.insert(0, _PROSE_WARNING)

    def _note(self, name: str, what: str, causes: list[str | None]) -> None:
        if counts := Counter(cause[:_LONGEST_CAUSE] for cause in causes if cause):
            cause = counts.most_common(1)[0][0]
            because = "The cause" if len(counts) == 1 else "The commonest cause"
            self.notes.append(
                f"{name}: {counts.total():,} of {len(causes):,} rows {what}. {because}: {cause}"
            )


def require_replies(model: str, place: str, trials: list[Trial]) -> None:
    """Fails if the model never answered, as when its key is missing. It must not be reported as bad."""
    failure = next((trial.replay.failure for trial in trials if trial.replay.failure), None)
    if failure and not any(place_of(path) == place for trial in trials for path in trial.replay.costs):
        raise StepError(
            f"{model} gave no reply on any row: {failure}. Mend that, or take it out of --candidates"
        )


def split(samples: list[Sample], base: list[Trial], target: float) -> tuple[RowSet, RowSet]:
    """The rows to choose with, and those set aside for the check. No candidate has been tried yet."""
    order = [*range(0, len(base), 2), *range(1, len(base), 2)]
    cut = len(base) - rows_to_set_aside(base, target)
    choosing, checking = (
        RowSet([samples[at] for at in part], [base[at] for at in part]) for part in (order[:cut], order[cut:])
    )
    return choosing, checking
