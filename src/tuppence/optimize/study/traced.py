"""A study of a traced app. Its code cannot be replayed, so each step's captured calls are tried alone."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tuppence.agents.forwarded_question import question_of
from tuppence.engine.resources import shared_resources
from tuppence.engine.start import Start
from tuppence.errors import UsageError
from tuppence.evaluate.captured import NotCovered, UnsupportedCall, request_of
from tuppence.evaluate.intervals import Z, mean_score
from tuppence.evaluate.replays import Replay, StepAnswer
from tuppence.evaluate.request_replays import STEP, RequestReplays
from tuppence.evaluate.samples import REPEATED, Sample
from tuppence.files.file import has_media
from tuppence.optimize.study import findings
from tuppence.optimize.study.app_search import MAX_TURNS, AppSearch, AppStep, TracedRow, variant_on, why_unfit
from tuppence.optimize.study.check_order import check_order, why_not
from tuppence.optimize.study.measures import Trial, best_bound, checked, figures, rows_needed
from tuppence.optimize.study.options import Option
from tuppence.optimize.study.report import NO_GAIN, Check, Coverage, Report, StepReport
from tuppence.optimize.study.trials import RowSet, StudySettings, TrialRunner, split
from tuppence.store.database.backend import Connection
from tuppence.store.texts import digest, dumps
from tuppence.store.tracing import traces
from tuppence.tracing import conventions, items
from tuppence.workflow.definition import Definition
from tuppence.workflow.editing import changed
from tuppence.workflow.findings import suggest

_REASONING = conventions.TOKENS["reasoning_tokens"][0]


class StepTraffic(NamedTuple):
    """A step's calls and their cost: all of them, and those that can be replayed."""

    calls: int
    cost: int
    covered: int
    covered_cost: int

    def scaled(self, calls: int) -> "StepTraffic":
        return StepTraffic(*(round(each * max(1, calls / (self.calls or 1))) for each in self))


class TracedStudy:
    """`models` is a workflow that only holds the configuration's models, and `assigned` is its `assign`."""

    def __init__(
        self,
        app: str,
        models: Definition,
        assigned: Mapping[str, str],
        settings: StudySettings,
        replays: RequestReplays,
        limit: int,
    ) -> None:
        settings.check(models)
        self._app, self._settings, self._limit, self._replays = app, settings, limit, replays
        self._models = changed(models, id=app)
        self._assigned = assigned
        for name in settings.candidates:
            variant_on(self._models, name)
        self.plan: dict[str, Option] = {}  # the moves that passed their checks, and that a gateway can make
        self._warnings: list[str] = []  # about them
        self._runner = TrialRunner(replays, settings.scorer(self._models, replays))
        self._left_out = Counter[str]()
        self._traffic: dict[str, StepTraffic] = {}
        self._through_gateway = False
        self._in_part: set[str] = set()  # steps with a kind of call that cannot be replayed whole
        self._calls: dict[str, int] = {}  # by step, over all time
        self._report = Report(workflow=app, traced=True, target=settings.quality, source="captured prompts")

    async def run(self, for_gateway: bool = False) -> Report:
        report, runner = self._report, self._runner
        report.scored_by = runner.scorer.how
        captured = await runner.replays.store.read(self._captured)
        if for_gateway and not self._through_gateway:
            raise UsageError(
                f"--out moves calls on the gateway, and none of {self._app}'s was captured there. "
                "Leave it out, or run the app under `tuppence exec` with `gateway: {capture: true}`"
            )
        await runner.replays.open(["traces", self._app], self._settings.budget)
        async with shared_resources():
            for step, found in captured.items():
                report.steps.append(await self._study(step, found))
                report.steps[-1].assignable = bool(found) and step not in self._in_part
                report.steps[-1].coverage = _coverage([self._traffic[step]])
        report.rows_hash = digest(" ".join(row.sample.key for found in captured.values() for row in found))
        # A busy step is read less far back, so it is weighed by all of its calls.
        report.coverage = _coverage([read.scaled(self._calls[step]) for step, read in self._traffic.items()])
        report.coverage.estimated = any(self._calls[step] > s.calls for step, s in self._traffic.items())
        report.left_out, report.notes = dict(self._left_out.most_common()), runner.notes
        if not any(step.options for step in report.steps):
            report.summary = ["Nothing was weighed: no candidate could be tried on two prompts of any step."]
        return await findings.concluded(report, runner.replays, self._warnings)

    async def _study(self, step: str, found: list[TracedRow]) -> StepReport:
        report, runner, target = self._report, self._runner, self._settings.quality
        current = ", ".join(model for model, _ in Counter(each.model for each in found).most_common())
        if len(found) < 2:
            reason = "it has too few captured prompts that can be replayed"
            return StepReport(step=step, current=current or "unknown", reason=reason)
        base = [Trial(r, float(await runner.scorer.score(s, r.output, r.output))) for s, r, *_ in found]
        result = StepReport(step=step, current=current, cost_usd=figures("", base, base).cost_usd)
        choosing, checking = split([each.sample for each in found], base, target)
        if runner.is_absolute:
            result.score = mean_score([trial.score or 0 for trial in base], Z)
        if not any(trial.score for trial in base):
            return result.model_copy(update={"reason": "its own answers all score 0"})
        if len(found) > report.rows_chosen_on + report.rows_checked_on:  # report the step with the most rows
            report.rows_chosen_on, report.rows_checked_on = len(choosing.base), len(checking.base)
            report.rows_needed = rows_needed(base, target)
        whole = AppStep(step, found, step not in self._in_part, self._assigned.get(step))
        await (search := AppSearch(self._models, whole, choosing, runner, self._settings)).run()
        result.options = list(search.figures.values())
        result.reason = (
            why_not(result.options, target) if result.options else "no candidate takes its requests"
        )
        for choice in check_order({step: result.options}, target, best_bound(choosing.base)):
            check = await self._check(step, search, search.options[choice[step].name], checking, result.check)
            if check.passed and check.saving > (result.check.saving if result.check else 0):
                result.check, result.chosen, result.reason = check, check.name, ""
            elif not result.chosen:
                few = len(found) < rows_needed(base, target)
                result.check = check
                result.reason = "it has too few prompts" if few else "the check did not confirm its move"
                result.reason = NO_GAIN if check.passed else result.reason
            if not (check.passed and result.chosen):
                break
        if result.chosen and whole.assignable:
            self.plan[step] = chosen = search.options[result.chosen]
            self._warnings += findings.caveats(step, chosen, len(choosing.base))
            if "cascade" in chosen.kinds:
                self._warnings.append(
                    f"In {step}, a cheaper model's answer is not streamed until it is whole."
                )
        return result

    async def _check(
        self, step: str, search: AppSearch, option: Option, rows: RowSet, accepted: Check | None
    ) -> Check:
        if search.student and option == search.student.option:
            trials = await asyncio.to_thread(search.student.on, rows.base)
        else:
            trials = await self._runner.trials(
                f"check of {step} on {option.name}", search.variant(option), rows
            )
        measured = self._runner.figures(option.name, trials, rows.base)
        return checked(measured, {step: option.name}, trials, rows.base, self._settings.quality, accepted)

    def _captured(self, db: Connection) -> dict[str, list[TracedRow]]:
        require_traces(db, self._app)
        self._calls = {step.name: step.calls for step in traces.graph(db, self._app).steps if step.calls}
        calls = {step: traces.exchanges(db, self._app, step, self._limit) for step in self._calls}
        if not any(calls.values()):
            raise UsageError(
                f"the traces of {self._app} hold no prompts. Trace it with `capture=True`, or give its "
                "gateway `gateway: {capture: true}`"
            )
        self._through_gateway = any(call.settings for found in calls.values() for call in found)
        return {step: self._usable(db, step, found) for step, found in calls.items()}

    def _usable(self, db: Connection, step: str, calls: list[traces.CapturedCall]) -> list[TracedRow]:
        usable: dict[str, TracedRow] = {}
        costs = []
        for call in calls:
            try:
                row = self._row(db, step, call)
            except NotCovered as why:
                self._left_out[str(why)] += 1
                if isinstance(why, UnsupportedCall):
                    self._in_part.add(step)
                continue
            if not row.request:
                self._in_part.add(step)
            costs.append(row.replay.cost)
            if row.sample.key in usable:
                self._left_out[REPEATED] += 1
            usable.setdefault(row.sample.key, row)
        total, spent = traces.traffic(db, self._app, step, self._limit)
        if total > len(calls):
            self._left_out["they failed, were cut off or were not captured"] += total - len(calls)
        unsent = traces.unsent(db, self._app, step, self._limit)
        if learnt := unsent.get("student", 0):  # a move would take its place, and these would cost money
            self._left_out["a student answered them"] += learnt
            self._in_part.add(step)
        if cached := unsent.get("cache"):
            self._runner.notes.append(
                f"{step}: the cache answered {cached:,} more of its calls. A move keeps the `cache` of "
                "`gateway`, but not that of the model that it replaces"
            )
        self._traffic[step] = StepTraffic(
            max(total, len(calls)) + learnt, max(spent, sum(costs)), len(costs), sum(costs)
        )
        return [usable[key] for key in sorted(usable)]

    def _row(self, db: Connection, step: str, call: traces.CapturedCall) -> TracedRow:
        (model, cost), attributes = traces.model_and_cost(db, call), traces.attributes_of(db, call)
        if request := request_of(call, model, attributes):
            if traces.was_passed_over(db, call):
                raise NotCovered("a router passed over their answers")
            if all(reasons := [why_unfit(self._models, name, request) for name in self._settings.candidates]):
                raise UnsupportedCall(f"no candidate can take them: {reasons[0]}")
            sample, answer = self._replays.sample_of(request), request.answer()
        elif has_media(call.content["input"]):
            raise UnsupportedCall(
                "they have images or documents, which only a call through the gateway replays"
            )
        elif (start := _start(call.messages)) and call.answer and not items.did_more_than_answer(attributes):
            sample, answer = Sample(digest(dumps(call.messages)), start), call.answer
        else:
            raise UnsupportedCall("they use tools, or are not a plain conversation")
        if cost is None:
            raise NotCovered("their calls have no known cost")
        question = question_of(request.request, self._app, step) if request else None
        said = StepAnswer(
            question.text if question else None, answer, cost, None, bool(attributes.get(_REASONING))
        )
        return TracedRow(
            sample, Replay("", answer, cost=cost, answers={STEP: said}), model, request, question
        )


def require_traces(db: Connection, app: str) -> None:
    if app not in (apps := traces.apps(db)):
        raise UsageError(f"there are no traces of '{app[:80]}'; {suggest(app, apps, 'apps')}")


def _coverage(steps: Collection[StepTraffic]) -> Coverage:
    calls, cost, covered, covered_cost = map(sum, zip(*steps, strict=True))
    return Coverage(covered=covered, total=calls, cost_share=covered_cost / cost if cost else None)


def _start(messages: list[dict[str, str]]) -> Start | None:
    system = [m["content"] for m in messages if m["role"] in ("system", "developer")]
    turns = [m for m in messages if m["role"] not in ("system", "developer")]
    pairs = len(turns) // 2
    if [m["role"] for m in turns] != ["user", "assistant"] * pairs + ["user"] or pairs > MAX_TURNS:
        return None
    texts = [m["content"] for m in turns]
    history = [texts[at : at + 2] for at in range(0, 2 * pairs, 2)]
    return Start(texts[-1], variables={"system": "\n\n".join(system)}, history=history or None)
