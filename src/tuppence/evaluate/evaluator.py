"""One eval: run a workflow on rows, score each, and compare them with an earlier eval's."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median

from tuppence.engine.resources import shared_resources
from tuppence.errors import StepError, UsageError
from tuppence.evaluate import breakdown, comparison, fields, results
from tuppence.evaluate.checks import checks_of
from tuppence.evaluate.eval_replays import EvalReplays
from tuppence.evaluate.fields import Field
from tuppence.evaluate.intervals import mean_score
from tuppence.evaluate.judges import Judge, ModelScorer, RubricJudge, require_known
from tuppence.evaluate.replays import FIRST_ROWS, Replay
from tuppence.evaluate.results import EvalResult, ScoredRow, Scoring
from tuppence.evaluate.samples import Sample, Samples
from tuppence.evaluate.scoring import Expected, Scorer, Unscored, UserFunction
from tuppence.json_types import Json, JsonObject
from tuppence.money import basis_of, to_usd
from tuppence.store.database.backend import Connection
from tuppence.store.quality import evals
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import Definition
from tuppence.workflow.values import as_fields, json_copy


@dataclass(frozen=True)
class EvalSettings:
    scoring: Scoring
    minimum: float | None = None
    against: str | None = None

    def check(self) -> None:
        scoring, minimum = self.scoring, self.minimum
        if scoring.function and scoring.judge:
            raise UsageError("score with --score or with --judge, not both")
        if scoring.rubric is not None and not scoring.judge:
            raise UsageError("--rubric is for a judge, so name its model with --judge")
        if scoring.judge and not (scoring.rubric or scoring.expected):
            raise UsageError("a judge needs a right answer from --expected COLUMN, or a --rubric")
        if not (scoring.expected or scoring.judge or scoring.function):
            raise UsageError(
                "say how to score: --expected COLUMN, --judge MODEL with --rubric, or --score MODULE:FUNCTION"
            )
        if scoring.field and len(scoring.expected) > 1 and not (scoring.judge or scoring.function):
            raise UsageError("each of several --expected columns finds its own field, so leave --field out")
        if minimum is not None and not 0 <= minimum <= (math.inf if scoring.function else 1):
            raise UsageError(f"--min is a score from 0 to 1, such as 0.9, and {minimum:g} is not")


class Evaluator:
    """The constructor checks the settings and spends nothing."""

    def __init__(
        self, definition: Definition, samples: Samples, settings: EvalSettings, replays: EvalReplays
    ) -> None:
        settings.check()
        self._definition, self._samples = definition, samples
        self._settings, self._replays = settings, replays
        self._rows = samples.rows  # shuffled, so that the first few are like the rest
        self._variant = replays.variant(definition)
        self._scoring = settings.scoring
        self._scorer = self._chosen_scorer()
        if isinstance(self._scorer, ModelScorer):
            # A prompt is what is on trial. A judge that was shown a broken one would approve its answers.
            self._scorer.purpose = definition.description or ""
            self._scoring = self._scoring.model_copy(update={"judge": self._scorer.model})
        self._parts: list[Field] = []
        self._notes = list(samples.notes)

    async def run(self) -> EvalResult:
        replays, store = self._replays, self._replays.store
        earlier, sources = await store.read(self._earlier)
        identity = digest(dumps([self._variant.version, self._samples.identity, replays.fresh]))
        if await replays.begin(self._definition.id, identity):
            self._notes.append("This went on with an eval that had not finished, and kept its answers.")
        async with shared_resources():
            found = await self._replay(sources, gives_up=earlier is None)
            self._parts = self._find_parts(found, earlier)
            rows = await replays.each("scoring", [*zip(self._rows, found, strict=True)], self._score)
        if isinstance(self._scorer, ModelScorer):
            self._scorer.require_replies()
        if all(row.status == "unscored" for row in rows) and not (earlier and found[0].left_out):
            cause = rows[0].reason
            raise _none_scored(cause) if found[0].left_out else StepError(f"no row has a score: {cause}")
        rows.sort(key=lambda row: row.line)
        result = self._summed_up(rows, found)
        result.against = comparison.compare(rows, earlier) if earlier else None
        result.checks = [*checks_of(result, self._settings.minimum, self._settings.against is not None)]
        result.passed = all(check.passed is not False for check in result.checks)
        await store.write(partial(results.save, result=result))
        return result

    def _chosen_scorer(self) -> Scorer:
        scoring, definition = self._scoring, self._definition
        if scoring.function:
            function = UserFunction(scoring.function, definition.folder, bool(scoring.expected))
            if function.is_relative:
                raise UsageError(f"--score: {scoring.function} takes `current`, which only `optimize` has")
            return function
        if not scoring.judge:
            return Expected(scoring.expected)
        require_known(scoring.judge, definition)
        if scoring.rubric:
            return RubricJudge(scoring.judge, scoring.rubric, definition, self._replays)
        return Judge(scoring.judge, definition, self._replays)

    def _earlier(self, db: Connection) -> tuple[EvalResult | None, dict[int, ScoredRow]]:
        """The eval to compare with, and the latest eval's rows, which survive a change in the columns."""
        workflow, against = self._definition.id, self._settings.against
        rows = [comparison.LabelledRow(_input_of(sample), sample.expected) for sample in self._rows]
        found = None if against is None else comparison.baseline(db, against, workflow, self._scoring, rows)
        latest = next((results.load(db, id) for id in evals.latest(db, workflow, 1)), None)
        return found, comparison.same_inputs([row.input for row in rows], latest.rows if latest else ())

    async def _replay(self, sources: dict[int, ScoredRow], gives_up: bool) -> list[Replay]:
        async def replay(at: int) -> Replay:
            start = replace(self._rows[at].start, replies_of=(sources[at].run_id,) if at in sources else ())
            found[at] = await self._replays.run(self._variant, start)
            if gives_up and all(n in found and self._has_no_answer(found[n]) for n in range(FIRST_ROWS)):
                raise _none_scored(found[0].left_out)
            return found[at]

        found: dict[int, Replay] = {}
        return await self._replays.each("rows", range(len(self._rows)), replay)

    def _has_no_answer(self, replay: Replay) -> bool:
        """A step that comes before the side effect can still be scored."""
        named = [part.step for part in self._parts] or [(self._scoring.field or "").partition(".")[0]]
        return bool(replay.left_out) and not replay.completed.issuperset(named)

    def _find_parts(self, replays: list[Replay], earlier: EvalResult | None) -> list[Field]:
        """A broken workflow may lack the part to score, or make it unclear. That is a loss and no misuse."""
        scoring = self._scoring
        if not (scoring.field or isinstance(self._scorer, Expected)):
            return [Field()]
        ended = [(s, r) for s, r in zip(self._rows, replays, strict=True) if not self._has_no_answer(r)]
        before = earlier.parts if earlier and earlier.scoring.expected == scoring.expected else []
        if scoring.field and scoring.field not in map(str, before):
            before = []
        try:
            if scoring.field:
                return [fields.named(scoring.field, self._definition, replays)]
            return [self._part_for(column, ended) for column in scoring.expected]
        except UsageError:
            if before:
                return before
            if all(replay.failure for _, replay in ended):
                return [Field()] * (1 if scoring.field else len(scoring.expected))
            raise

    def _part_for(self, column: str, ended: Sequence[tuple[Sample, Replay]]) -> Field:
        several = len(self._scoring.expected) > 1
        replays = [replay for _, replay in ended]
        values = [Field(None, (column,) if several else ()).within(sample.expected) for sample, _ in ended]
        return fields.expected_in(column, replays, values)

    def _output_of(self, replay: Replay) -> Json:
        if len(self._parts) == 1:
            return self._parts[0].of(replay)
        return {name: part.of(replay) for name, part in zip(self._scoring.expected, self._parts, strict=True)}

    async def _score(self, pair: tuple[Sample, Replay]) -> ScoredRow:
        sample, replay = pair
        row = ScoredRow(
            line=sample.line or 0,
            run_id=replay.run_id,
            input=_input_of(sample),
            expected=sample.expected,
            score=0,
            cost_usd=None if replay.basis == "partial" else to_usd(replay.cost),
            seconds=replay.seconds,
        )
        if replay.failure:
            row.status, row.reason = "failed", replay.failure
        elif self._has_no_answer(replay):
            row.status, row.reason = "unscored", replay.left_out
        else:
            row.output = self._output_of(replay)
            try:
                row.score = float(await self._scorer.score(sample, row.output, sample.expected))
            except Unscored as why:
                row.status, row.reason = "unscored", str(why)
            if isinstance(self._scorer, RubricJudge):
                row.reason = row.reason or self._scorer.reasons.get(sample.key)
        return row

    def _summed_up(self, rows: list[ScoredRow], found: list[Replay]) -> EvalResult:
        replays, statuses = self._replays, Counter(row.status for row in rows)
        # A row with no score counts as 0, or a change that makes rows unscorable would hide its own loss.
        score = mean_score([row.score for row in rows])
        hoped = mean_score([max(1.0, score.high) if row.status == "unscored" else row.score for row in rows])
        whole = ", ".join(map(str, self._parts))
        ran = [replay for replay in found if not self._has_no_answer(replay)]
        # A run that failed on the way would make a row look cheap.
        priced = [replay for replay in ran if not replay.failure]
        bases = {replay.basis for replay in priced} or {"partial"}
        times = [each.seconds for each in ran if each.seconds is not None and not each.failure]
        if cut_short := [replay.left_out for replay in ran if replay.left_out]:
            self._notes.append(
                f"{len(cut_short):,} runs stopped after {whole}, so later steps are not in the cost or the "
                f"time: {cut_short[0]}"
            )
        by_columns = isinstance(self._scorer, Expected)
        return EvalResult(
            eval_id=replays.eval_id,
            workflow_id=self._definition.id,
            version=self._variant.version,
            finished_at=time.time(),
            score=replace(score, high=max(score.high, hoped.high)),
            source=self._samples.source,
            scored_by=f"{self._scorer.how}, on {whole}",
            scoring=self._scoring,
            parts=self._parts,
            fresh=replays.fresh,
            row_count=len(rows),
            failed=statuses["failed"],
            unscored=statuses["unscored"],
            left_out=dict(self._samples.left_out.most_common()),
            row_cost_usd=None if "partial" in bases else to_usd(round(fmean(each.cost for each in priced))),
            row_cost_basis=basis_of("estimated" in bases, "partial" in bases),
            row_seconds=median(times) if times else None,
            spent_usd=to_usd(replays.spent),
            spent_basis=basis_of(replays.estimated, replays.unpriced),
            calls=dict(sum((replay.sources for replay in found), Counter[str]())),
            field_scores=breakdown.field_scores(rows, whole) if by_columns else [],
            confusions=breakdown.confusions(rows, whole) if by_columns else [],
            notes=self._notes,
            rows=rows,
        )


def _input_of(sample: Sample) -> JsonObject:
    """What tells a row from the others. Exported turns of conversations may differ only in their history."""
    start = sample.start
    beside = {"(variables)": start.variables, "(history)": start.history}
    given = {name: json_copy(part) for name, part in beside.items() if part}
    return as_fields(json_copy(start.input)) | given


def _none_scored(cause: str | None) -> UsageError:
    return UsageError(
        f"no row could be scored: {cause}. If a step with side effects is in the way, score one before it "
        "with --field"
    )
