"""A study of one workflow: measure each step's options on some rows, then check the choice on the rest."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tuppence.engine.resources import shared_resources
from tuppence.errors import UsageError
from tuppence.evaluate import fields
from tuppence.evaluate.intervals import Z, mean_score
from tuppence.evaluate.judges import Judge, purpose_of
from tuppence.evaluate.replays import FIRST_ROWS, Replay, Replays, Variant
from tuppence.evaluate.samples import REPEATED, Sample, Samples
from tuppence.evaluate.scoring import Agreement, Expected
from tuppence.money import NANO
from tuppence.optimize.evaluation import Tradeoff, random_mix
from tuppence.optimize.study import findings
from tuppence.optimize.study.check_order import Choice, check_order, why_not
from tuppence.optimize.study.measures import Trial, best_bound, checked, rows_needed
from tuppence.optimize.study.options import ModelStep, Option, Plan, loses_its_cache, variant_of
from tuppence.optimize.study.report import NO_GAIN, Coverage, Figures, Report, StepReport
from tuppence.optimize.study.search import ROUTABLE, StepSearch
from tuppence.optimize.study.trials import RowSet, StudySettings, TrialRunner, split
from tuppence.store.texts import digest
from tuppence.workflow.definition import Definition, ModelSpec
from tuppence.workflow.paths import place_of
from tuppence.workflow.values import to_text


class Study:
    """The constructor checks the settings and spends nothing. Fitted routers are saved in `scratch`."""

    def __init__(
        self,
        definition: Definition,
        samples: Samples,
        settings: StudySettings,
        replays: Replays,
        scratch: Path,
    ) -> None:
        settings.check(definition)
        self._definition, self._samples = definition, samples
        self._settings, self._scratch = settings, scratch
        self._current = Variant(definition)
        self._model_steps = [
            ModelStep(place, owner, step)
            for place, step, owner in definition.walk()
            if step.kind == "agent" or (step.kind == "call" and step.safe)
        ]
        if self._model_steps and all(
            s.uses(name, definition) for s in self._model_steps for name in settings.candidates
        ):
            raise UsageError(
                f"every step already uses {settings.candidates[0]}. Give --candidates other models"
            )
        self._models = [
            name for name in settings.candidates if isinstance(definition.resolve(name), ModelSpec)
        ]
        for model in self._models:  # loading refuses one that is unknown or has no price
            variant_of(definition, {step.place: Option(model, model) for step in self._model_steps[:1]})
        self._runner = TrialRunner(replays, settings.scorer(definition, replays))
        self._searches: dict[str, StepSearch] = {}  # by step
        self.plan: Plan = {}  # what passed the check
        self._warnings: list[str] = []  # about that plan
        self._report = Report(workflow=definition.id, target=settings.quality, source=samples.source)

    async def run(self) -> Report:
        report, replays = self._report, self._runner.replays
        identity = [self._current.version, self._samples.identity]
        await replays.open(identity, self._settings.budget)
        async with shared_resources():
            if why := await self._study():
                report.summary = [why]
        report.notes = [*self._samples.notes, *report.notes, *self._runner.notes]
        return await findings.concluded(report, replays, self._warnings)

    async def _study(self) -> str | None:
        """Fills in the report. If the study ends early, returns the reason."""
        report, target = self._report, self._settings.quality
        samples, base = await self._baseline()
        if len(samples) < 2:
            report.verdict = "too_few_rows" if samples else report.verdict
            return f"Nothing was changed: {'only one row' if samples else 'no row'} could be used."
        if not any(trial.score for trial in base):
            return f"Nothing was changed: the workflow as it is scores 0 on every row, by {report.scored_by}."
        if not any(trial.replay.cost for trial in base):
            return "Nothing was changed: the workflow costs nothing. Give its models a `price` to weigh them."
        choosing, checking = split(samples, base, target)
        report.rows_chosen_on, report.rows_checked_on = len(choosing.base), len(checking.base)
        report.rows_needed = rows_needed(base, target)
        report.rows_hash = digest(" ".join(sample.key for sample in samples))
        if not (model_steps := self._steps_to_study(choosing)):
            return "Nothing was changed: no step that asks a model can be replayed and scored."
        steps = {step.step: step for step in report.steps}
        for model_step in model_steps:
            steps[model_step.place].score = self._runner.figures("", choosing.base, choosing.base).score
            search = StepSearch(self._definition, model_step, choosing, self._runner, self._settings)
            await search.run(self._scratch)
            self._searches[model_step.place] = search
            steps[model_step.place].options = list(search.figures.values())
            report.notes += search.notes
        choices = check_order({s.step: s.options for s in report.steps}, target, best_bound(choosing.base))
        await self._check(model_steps, choices, checking)
        for model_step in model_steps:
            step = steps[model_step.place]
            if chosen := self.plan.get(step.step):
                step.chosen = chosen.name
                self._warnings += findings.caveats(step.step, chosen, report.rows_chosen_on)
                if loses_its_cache(self._definition, model_step, chosen):
                    self._warnings.append(
                        f"{step.step} would lose the `cache` of {model_step.current}. These costs count "
                        "every call as sent, so move that setting to the step."
                    )
            elif not any(step.step in choice for choice in choices):
                step.reason = why_not(step.options, target)
            elif any(step.step in check.moves and check.passed for check in report.checks):
                step.reason = NO_GAIN
            elif any(step.step in check.moves for check in report.checks):
                step.reason = "the check did not confirm its move"
            else:
                step.reason = "its move was not checked, since a safer one failed"
        return None

    async def _baseline(self) -> tuple[list[Sample], list[Trial]]:
        """The rows that the workflow as it is completes, and how it does on them."""
        runner, replays, left_out = self._runner, self._runner.replays, Counter(self._samples.left_out)
        first, rest = self._samples.rows[:FIRST_ROWS], self._samples.rows[FIRST_ROWS:]
        usable: dict[str, tuple[Sample, Replay]] = {}
        failed, covered = list[Sample](), list[Sample]()

        async def replay_rows(doing: str, some: list[Sample]) -> None:
            found = await replays.each(doing, some, lambda s: replays.run(self._current, s.start))
            for sample, replay in zip(some, found, strict=True):
                if replay.failure:
                    failed.append(sample)
                    left_out[f"the workflow as it is fails on them: {replay.failure[:300]}"] += 1
                elif replay.left_out or replay.asked in usable:
                    left_out[replay.left_out or REPEATED] += 1
                else:
                    usable[replay.asked] = sample, replay
                if not (replay.failure or replay.left_out):
                    covered.append(sample)

        await replay_rows("the workflow as it is, first rows", first)
        if usable:
            self._find_field(list(usable.values()))
            await replay_rows("the workflow as it is", rest)
        elif rest:
            left_out[f"they were not tried, as none of the first {FIRST_ROWS} could be used"] += len(rest)
        self._report.left_out = dict(left_out.most_common())
        base = []
        for sample, found in usable.values():
            output = runner.field.of(found)
            base.append(Trial(found, float(await runner.scorer.score(sample, output, output))))
        samples, rows = [sample for sample, _ in usable.values()], sum(sample.count for sample in covered)
        self._report.coverage = Coverage(covered=rows, total=self._samples.drawn_from)
        if scores := await runner.current_scores(RowSet(samples, base)):
            self._report.score = mean_score(scores + [0] * len(failed), Z)
        return samples, base

    def _find_field(self, first: list[tuple[Sample, Replay]]) -> None:
        runner, replays = self._runner, [replay for _, replay in first]
        if self._settings.field:
            runner.field = fields.named(self._settings.field, self._definition, replays)
        elif isinstance(runner.scorer, Expected):
            expected = [sample.expected for sample, _ in first]
            runner.field = fields.expected_in(runner.scorer.columns[0], replays, expected)
        if isinstance(runner.scorer, Judge):
            runner.scorer.purpose = purpose_of(self._definition, runner.field.made_by(self._definition))
        self._report.scored_by = f"{runner.scorer.how}, on {runner.field}"
        self._report.field = None if runner.field == fields.Field() else str(runner.field)

    def _steps_to_study(self, rows: RowSet) -> list[ModelStep]:
        """A step that cannot change the score must stay: any model would seem to do it perfectly."""
        costs, field = Counter[str](), self._runner.field
        for trial in rows.base:
            for path, cost in trial.replay.costs.items():
                costs[place_of(path)] += cost
        model_steps = {step.place: step for step in self._model_steps}
        scored = field.depends_on(self._definition)
        studied = []
        for place, step, _ in self._definition.walk():
            if step.kind != "agent" and place not in costs:
                continue
            model_step, reason = model_steps.get(place), ""
            if not model_step:
                reason = "it gives its recorded result, since it is not marked `safe: true`"
            elif place not in costs:
                reason = "it ran on none of these rows"
            elif place.partition("/")[0] not in scored:
                reason = f"it has no part in {field}, which is all that was scored"
            else:
                studied.append(model_step)
            current = model_step.current if model_step else "its own code"
            cost_usd = costs[place] / len(rows.base) / NANO
            self._report.steps.append(
                StepReport(step=place, current=current, cost_usd=cost_usd, reason=reason)
            )
        return studied

    async def _check(self, model_steps: list[ModelStep], choices: list[Choice], rows: RowSet) -> None:
        report, done = self._report, list[list[Trial]]()

        async def measure(name: str, plan: Plan, floor: float | None = None) -> Figures:
            trials = rows.base
            if plan:
                variant = variant_of(self._definition, plan)
                trials = await self._runner.trials(f"check of {name}", variant, rows, done[::-1], floor)
                for place, search in self._searches.items():
                    if search.student and plan.get(place) == search.student.option:
                        trials = await asyncio.to_thread(search.student.on, trials)
                done.append(trials)
            return self._runner.figures(name, trials, rows.base)

        report.current = await measure("as it is", {})
        singles = [Option(model, model) for model in self._models]
        resolve = self._definition.resolve
        for step, used in ((each, option) for each in model_steps for option in each.models()):
            known = any(resolve(each.ref) == resolve(used.ref) or each.name == used.name for each in singles)
            # An alias that only an included workflow has cannot be given to other steps.
            if not known and resolve(used.ref) == step.owner.resolve(used.ref):
                singles.append(used)
        for single in singles:
            plan = {step.place: single for step in model_steps if not step.uses(single.ref, self._definition)}
            report.single_models.append(await measure(single.name, plan, min(report.target, ROUTABLE)))
        for choice in choices:
            plan = {step: self._searches[step].options[option.name] for step, option in choice.items()}
            moves = {step: option.name for step, option in plan.items()}
            found = await measure("; ".join(f"{step} on {name}" for step, name in moves.items()), plan)
            check = checked(found, moves, done[-1], rows.base, report.target, report.chosen)
            report.checks.append(check)
            if not check.passed:
                break
            if check.saving > (report.chosen.saving if report.chosen else 0):
                report.chosen, self.plan = check, plan
                self._warnings = list(self._warnings_about(rows))
        results = {each.name: Tradeoff(each.saving, each.quality) for each in report.single_models}
        report.best_single_model = max(
            results, key=lambda n: (results[n].quality.value, results[n].saving), default=None
        )
        report.random_mix = random_mix(
            results, report.chosen.quality.value if report.chosen else report.target
        )

    def _warnings_about(self, rows: RowSet) -> Iterator[str]:
        field = self._runner.field
        first, *rest = (field.of(trial.replay) for trial in rows.base)
        if isinstance(self._runner.scorer, Agreement | Judge) and all(fields.same(first, v) for v in rest):
            yield (
                f"Take care: {field} was {to_text(first)[:40]!r} on all of those rows, so matching it may "
                "show nothing. If it is not the answer that matters, name a step with --field."
            )
