"""The options of one step, each measured on the rows used for choosing. What does badly is not built on."""

import asyncio
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from tuppence.errors import WorkflowError
from tuppence.evaluate.replays import Variant
from tuppence.gate.student.workers import NoEncoder
from tuppence.json_types import JsonObject
from tuppence.optimize.study import confidence, examples, options
from tuppence.optimize.study.check_order import MIN_SAVING
from tuppence.optimize.study.measures import Trial, figures
from tuppence.optimize.study.options import ModelStep, NoRouter, Option, variant_of
from tuppence.optimize.study.report import Figures
from tuppence.optimize.study.student import StudentTrial
from tuppence.optimize.study.trials import RowSet, StudySettings, TrialRunner, require_replies
from tuppence.providers.registry import provider_of
from tuppence.workflow.definition import Definition, ModelSpec

ROUTABLE = 1 / 3  # a model that keeps this much of the quality may still serve in a router
_GLANCE = 4  # rows that tell whether a model gives probabilities


class MeasuredOption(NamedTuple):
    option: Option
    rows: RowSet  # those that may judge it
    trials: list[Trial]  # fewer than those, if it was dropped
    figures: Figures

    @property
    def saves(self) -> bool:
        return self.figures.saving > 0

    @property
    def loses(self) -> bool:
        return self.figures.quality.value < 1

    def beats(self, other: "MeasuredOption") -> bool:
        """On the rows that both got."""
        theirs = {trial.row: trial.score or 0 for trial in other.trials}
        return sum((trial.score or 0) - theirs[trial.row] for trial in self.trials if trial.row in theirs) > 0


class StepSearch:
    def __init__(
        self,
        definition: Definition,
        step: ModelStep,
        rows: RowSet,
        runner: TrialRunner,
        settings: StudySettings,
    ) -> None:
        self._definition, self._step, self._rows, self._runner = definition, step, rows, runner
        self._candidates, self._target = settings.candidates, settings.quality
        self._name = step.place
        self._paid: list[list[Trial]] = []  # trials whose replies the next may reuse
        self.options: dict[str, Option] = {}  # these two are by name
        self.figures: dict[str, Figures] = {}
        self.notes: list[str] = []
        self.student: StudentTrial | None = None

    async def run(self, scratch: Path) -> None:
        """Fitted routers are saved in `scratch`."""
        models = await self._try_candidates()
        if routable := await self._try_cascades(models):
            self._learn(routable, scratch)
        await self._try_less_reasoning(Option(self._step.current, self._step.ref), self._rows.base)
        await self._try_less_reasoning_on(models)
        for model in _cheaper(models):
            if not model.loses:  # no help makes a dearer model a better choice than this one
                break
            if self._step.asks_once:
                await self._help(model)
        if self._step.asks_once:
            shape = self._step.agent.output_schema
            await self._try_student(self._student(shape.json if shape else None))

    async def _try_candidates(self) -> list[MeasuredOption]:
        """Returns those that are models, and not routers."""
        models = []
        is_model = {name: isinstance(self._definition.resolve(name), ModelSpec) for name in self._candidates}
        for name in sorted(self._candidates, key=lambda name: not is_model[name]):
            if not self._is_current(name):
                found = await self._try(Option(name, name), alone=not is_model[name])
                if found and is_model[name]:
                    require_replies(name, self._step.place, found.trials)
                    self._paid.append(found.trials)
                    models.append(found)
        return models

    async def _try_cascades(self, models: list[MeasuredOption]) -> list[MeasuredOption]:
        """Returns the models that a router may use."""
        routable = [each for each in _cheaper(models) if not each.figures.dropped_after]
        for option in options.cascades(self._step, [each.option.name for each in routable]):
            await self._try(option)
        return routable

    async def _try_less_reasoning_on(self, models: list[MeasuredOption]) -> None:
        for model in models:
            if model.figures.quality.value >= self._target:
                await self._try_less_reasoning(model.option, model.trials)

    async def _try_less_reasoning(self, model: Option, trials: list[Trial]) -> None:
        step = self._step
        spec = (step.owner if model.ref == step.ref else self._definition).resolve(model.ref)
        if not (step.is_agent and isinstance(spec, ModelSpec)) or spec.key_file:
            return
        reasoned = any(said.reasoned for trial in trials for said in trial.replay.answers_at(step.place))
        lower = options.with_less_reasoning(model.name, spec, reasoned)
        if lower and (why := self._why_effort_is_fixed()):
            self._note(f"less reasoning was not tried, because {why}")
            return
        for option in lower:
            found = await self._try(option)
            if not found or found.figures.quality.value < self._target:
                break

    async def _help(self, model: MeasuredOption) -> None:
        """Gives a model examples, and then lets it hand on what it is unsure of."""
        spec = self._definition.resolve(model.option.ref)
        assert isinstance(spec, ModelSpec)
        # A model whose key is in a file cannot be written out with other settings.
        if not spec.key_file and (picked := examples.picked(self._step.place, self._rows)):
            option = options.with_examples(model.option.name, spec, picked.examples)
            coached = await self._try(option, picked.others)
            if coached and coached.saves and coached.beats(model):
                model = coached
        if (
            model.loses
            and model.figures.quality.high >= ROUTABLE
            and provider_of(spec).gives_logprobs(spec.name)
        ):
            await self._try_confidence(model)

    async def _try_confidence(self, model: MeasuredOption) -> None:
        """Its probabilities come from a cascade that keeps every answer. Each level then reuses those."""
        step, rows = self._step, model.rows
        variant = variant_of(self._definition, {step.place: options.if_sure(step, model.option, 0)})
        name = f"{step.place} on {model.option.name}, for its probabilities"
        for some in (rows.first(_GLANCE), rows):
            trials = await self._runner.trials(name, variant, some, self._paid, noting=False)
            if all(confidence.probability(step.place, trial) is None for trial in trials):
                self._note(f"no cascade by confidence, because {model.option.name} gave no probabilities")
                return
        self._paid.append(trials)
        if not (levels := confidence.levels(step.place, trials, rows.base, self._target)):
            self._note(f"no cascade by confidence, because {model.option.name} is too often sure and wrong")
        for level in levels:
            await self._try(options.if_sure(step, model.option, level), rows)

    def _student(self, schema: JsonObject | None) -> StudentTrial:
        return StudentTrial(self._step, schema, self._rows.base, self._target)

    async def _try_student(self, student: StudentTrial) -> None:
        base = self._rows.base
        if not student.suits:
            return
        try:
            trials = await asyncio.to_thread(student.on, base)
        except NoEncoder as error:
            self._note(f"no student was tried. {str(error)[0].upper()}{str(error)[1:]}")
            return
        found = self._runner.figures(student.option.name, trials, base)
        if found.saving < MIN_SAVING:
            self._note(f"a student saved next to nothing in its first {len(base):,} rows. With more, it may")
        else:
            self.student = student
            self._add(student.option, found)

    def _learn(self, models: list[MeasuredOption], scratch: Path) -> None:
        base, trials = self._rows.base, {each.option.name: each.trials for each in models}
        try:
            option, result = options.learned(self._step, base, trials, self._target, scratch)
        except NoRouter as why:
            self._note(f"no learned router, because {why}")
            return
        cost = figures("", base, base).cost_usd * (1 - result.saving)
        hoped = Figures(name=option.name, cost_usd=cost, saving=result.saving, quality=result.quality)
        mean = fmean(trial.score or 0 for trial in base) * result.quality.value
        self._add(option, self._runner.completed(hoped, [mean] * len(base)))

    async def _try(
        self, option: Option, rows: RowSet | None = None, alone: bool = True
    ) -> MeasuredOption | None:
        """An option that is not judged `alone` goes on for as long as a router might use it."""
        rows = rows or self._rows
        try:
            variant = self.variant(option)
        except WorkflowError as error:  # a router that reads what this step cannot see, say
            self._note(f"{option.name} does not fit: {error.faults[0].message}")
            return None
        floor = self._target if alone else min(self._target, ROUTABLE)
        trials = await self._runner.trials(f"{self._name} on {option.name}", variant, rows, self._paid, floor)
        self._add(option, found := self._runner.figures(option.name, trials, rows.base))
        return MeasuredOption(option, rows, trials, found)

    def variant(self, option: Option) -> Variant:
        return variant_of(self._definition, {self._step.place: option})

    def _is_current(self, candidate: str) -> bool:
        return self._step.uses(candidate, self._definition)

    def _why_effort_is_fixed(self) -> str | None:
        why = "the step's own `reasoning_effort` replaces its model's. Move it to the model"
        return why if self._step.agent.reasoning_effort else None

    def _add(self, option: Option, found: Figures) -> None:
        found.kinds = option.kinds
        self.options[option.name], self.figures[option.name] = option, found

    def _note(self, text: str) -> None:
        if (note := f"{self._name}: {text}") not in self.notes:
            self.notes.append(note)


def _cheaper(models: list[MeasuredOption]) -> list[MeasuredOption]:
    """The cheapest first."""
    return sorted((each for each in models if each.saves), key=lambda each: -each.figures.saving)
