"""The options of one step of an app: those of a workflow's step that a gateway's `assign` can express."""

from collections.abc import Sequence
from typing import NamedTuple

from tuppence.evaluate.captured import CapturedRequest
from tuppence.evaluate.replays import Replay, Variant
from tuppence.evaluate.request_replays import STEP, RequestReplays
from tuppence.evaluate.samples import Sample
from tuppence.gate.fallbacks import with_fallbacks
from tuppence.gate.routing import models_behind
from tuppence.gate.student.question import Question
from tuppence.optimize.study.options import ModelStep, Option
from tuppence.optimize.study.search import MeasuredOption, StepSearch
from tuppence.optimize.study.trials import RowSet, StudySettings, TrialRunner
from tuppence.store.texts import dumps
from tuppence.workflow import loading
from tuppence.workflow.definition import Definition, ModelRef, ModelSpec, Step
from tuppence.workflow.editing import changed, with_budgets

MAX_TURNS = 100  # before the prompt


class TracedRow(NamedTuple):
    sample: Sample
    replay: Replay  # what the app got, and paid
    model: str
    request: CapturedRequest | None = None  # these two if it came through the gateway
    question: Question | None = None


class AppStep(NamedTuple):
    name: str
    rows: Sequence[TracedRow]
    assignable: bool  # on a gateway
    assigned: str | None  # what the configuration gives it already


class AppSearch(StepSearch):
    """`models` is a workflow that only holds the configuration's models, under the app's name."""

    def __init__(
        self, models: Definition, step: AppStep, rows: RowSet, runner: TrialRunner, settings: StudySettings
    ) -> None:
        self._current = _current_model(models, step) if step.assignable else None
        super().__init__(
            models, ModelStep(STEP, models, Step(id=STEP, model=self._current)), rows, runner, settings
        )
        assert isinstance(runner.replays, RequestReplays)
        self._name, self._app_step, self._replays = step.name, step, runner.replays
        self.notes = runner.notes
        for row in step.rows:
            if row.request and self._current:
                self._replays.reuse(row.request, self._current, row.replay.cost)

    async def run(self, scratch: object = None) -> None:
        models = await self._try_candidates()
        if self._current:
            await self._try_cascades(models)
            await self._try_less_reasoning(Option(self._current.model, self._current), self._rows.base)
            await self._try_one_student()
        elif self._app_step.assignable:
            self._note(
                "no cascade or student was tried, because the app does not ask for one known model. If it "
                "asks for an alias, give the gateway's own file with --config"
            )
        if self._app_step.assignable:
            await self._try_less_reasoning_on(models)

    async def _try_one_student(self) -> None:
        asked = {dumps([q.setting, q.schema]): q for row in self._app_step.rows if (q := row.question)}
        student = self._student(next(iter(asked.values())).schema) if asked else None
        if student and len(asked) == 1:
            await self._try_student(student)
        elif student and student.suits:
            self._note(
                "no student was tried, because its calls differ in their instructions, settings or schema. "
                "Each kind would learn alone, so give each a step of its own"
            )

    async def _try(
        self, option: Option, rows: RowSet | None = None, alone: bool = True
    ) -> MeasuredOption | None:
        requests = [row.request for row in self._app_step.rows if row.request]
        if reasons := [why for each in requests if (why := why_unfit(self._definition, option.ref, each))]:
            self._note(
                f"{option.name} was not tried, as it cannot take {len(reasons):,} of the "
                f"{len(self._app_step.rows):,} requests: {reasons[0]}"
            )
            return None
        found = await super()._try(option, rows, alone or not self._current)
        if found and all(self._replays.was_turned_down(trial.replay) for trial in found.trials):
            del self.options[option.name], self.figures[option.name]
            return None  # it may do for other steps, and a note has the cause
        return found

    def variant(self, option: Option) -> Variant:
        return variant_on(self._definition, option.ref)

    def _is_current(self, candidate: str) -> bool:
        return False  # a trace may not show all of the current model's settings

    def _why_effort_is_fixed(self) -> str | None:
        fixed = all(row.request and row.request.sets_its_effort for row in self._app_step.rows)
        return "the app sets the effort itself, and a gateway leaves that as it is" if fixed else None


def variant_on(models: Definition, model: ModelRef) -> Variant:
    step = {"id": STEP, "model": model, "instructions": "{{.system}}", "memory": MAX_TURNS}
    known = {"models": models.models, "prices": models.prices, "routers": models.routers}
    built = loading.build({"id": "traced", **known, "steps": [step], "variables": {"system": ""}})
    return Variant(changed(with_budgets(built, models.every_budget), id=models.id))


def why_unfit(models: Definition, model: ModelRef, request: CapturedRequest) -> str | None:
    return next(filter(None, map(request.why_unfit, models_behind(models, model))), None)


def _current_model(models: Definition, step: AppStep) -> ModelSpec | None:
    """The one model that answers the step, if the configuration and the ledger agree on it."""
    found = None
    for row in step.rows:
        name = step.assigned or (row.request.asked_for if row.request else "")
        is_alias = name in models.models or name in models.routers
        if not (is_alias or row.model == name or row.model.partition(":")[2] == name):
            return None
        spec = models.resolve(name if is_alias else row.model)
        # A model whose key is in a file cannot be written out.
        if not isinstance(spec, ModelSpec) or spec != (found := found or spec) or spec.key_file:
            return None
        if all(row.model != each.model for each in with_fallbacks(models, spec)):
            return None
    return found
