"""What a run gives back."""

from dataclasses import dataclass, field
from typing import Any

from tuppence.engine.progress import ApprovalRequest, Progress, StepProgress
from tuppence.events import Verdict
from tuppence.money import to_usd
from tuppence.status import ENDED
from tuppence.store.texts import iso_time
from tuppence.workflow.definition import Definition, Step


@dataclass(slots=True)
class Approval:
    """A request that waits for a person."""

    id: str
    step: str
    text: str
    value: Any = None  # with `edit`, what the person may correct
    schema: dict[str, Any] | None = None  # what a correction must fit
    deadline: str | None = None  # with `timeout`, in ISO 8601

    def to_json(self) -> dict[str, Any]:
        unused = [
            *(("value", "schema") if self.schema is None else ()),
            *(() if self.deadline else ("deadline",)),
        ]
        return {name: value for name, value in _fields(self).items() if name not in unused}


@dataclass(slots=True)
class StepResult:
    """`steps` holds a step's parts: its items, its rounds or its inner steps, each under its path."""

    id: str
    name: str | None
    status: str
    output: Any
    error: str | None
    attempts: int
    duration_s: float
    model: str | None
    cost_usd: float
    cost_basis: str
    input_tokens: int
    output_tokens: int
    reason: str | None
    warnings: list[str]
    steps: dict[str, "StepResult"] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {**_fields(self), "steps": [step.to_json() for step in self.steps.values()]}


@dataclass(slots=True)
class RunResult:
    run_id: str
    workflow_id: str
    status: str
    output: Any
    error: str | None
    duration_s: float
    cost_usd: float
    cost_basis: str
    unpriced_models: list[str]  # those that make the cost partial
    needed_usd: float | None  # when over budget, the least budget that lets it go on
    approvals: list[Approval]
    state: Any
    steps: dict[str, StepResult] = field(repr=False)
    unpriced_units: list[str] = field(default_factory=list)  # what those models billed for, that has no price
    queued: bool = False  # it waits for a provider's batch job, and not only for its `approvals`
    unsent: list[dict[str, Any]] = field(default_factory=list)  # the calls that no model was asked for
    decisions: list[dict[str, Any]] = field(default_factory=list)  # who decided each request, when, and how
    warnings: list[str] = field(default_factory=list)  # from `approve` or `reject`: what was not kept

    def to_json(self) -> dict[str, Any]:
        return {
            **_fields(self),
            "approvals": [approval.to_json() for approval in self.approvals],
            "state": self.state.model_dump(mode="json") if hasattr(self.state, "model_dump") else self.state,
            "steps": [step.to_json() for step in self.steps.values()],
        }


def result_of(run_id: str, definition: Definition, progress: Progress) -> RunResult:
    stopped, spend = progress.stopped, progress.spend
    return RunResult(
        run_id,
        definition.id,
        str(progress.status),
        stopped.output,
        stopped.error,
        round(progress.duration, 6),
        to_usd(spend.cost),
        spend.basis,
        list(spend.unpriced),
        None if stopped.needed is None else to_usd(stopped.needed),
        [_approval(r) for r in progress.requests.values() if is_open(progress, r.id)],
        stopped.state,
        {step.id: _step_result(step.id, step, progress) for step in definition.steps},
        list(spend.unpriced_units),
        stopped.queued,
        [total.to_json() for total in spend.unsent],
        [_decision(r, r.decision) for r in progress.requests.values() if r.decision],
    )


def _approval(request: ApprovalRequest) -> Approval:
    edit, deadline = request.edit, iso_time(request.deadline) if request.deadline else None
    value, schema = (edit["value"], edit["schema"]) if edit else (None, None)
    return Approval(request.id, request.path, request.text, value, schema, deadline)


def _decision(request: ApprovalRequest, verdict: Verdict) -> dict[str, object]:
    return {
        "id": request.id,
        "step": request.path,
        "approved": verdict["approved"],
        "comment": verdict["comment"],
        "by": verdict.get("by"),
        "at": iso_time(verdict["decided_at"]) if "decided_at" in verdict else None,
        "changes": list(verdict.get("changes", ())),
        "timed_out": verdict.get("timed_out", False),
    }


def is_open(progress: Progress, request_id: str) -> bool:
    request = progress.requests[request_id]
    return request.open and not request.decision and progress.status not in ENDED


def _step_result(path: str, step: Step, progress: Progress) -> StepResult:
    seen = progress.steps.get(path) or StepProgress(path)
    if not seen.parts:
        parts = []
    elif seen.parts[0].path[len(path)] == "/":
        inner = step.workflow.steps if step.workflow else step.steps or ()
        parts = [(f"{path}/{child.id}", child) for child in inner]
    else:
        # Items start in any order. A shorter path has a smaller number.
        parts = [
            (part.path, step) for part in sorted(seen.parts, key=lambda part: (len(part.path), part.path))
        ]
    return StepResult(
        path,
        step.name,
        str(seen.status),
        seen.output,
        seen.error,
        seen.attempts,
        round(seen.duration, 6),
        seen.model,
        to_usd(seen.spend.cost),
        seen.spend.basis,
        seen.spend.input_tokens,
        seen.spend.output_tokens,
        seen.reason,
        list(seen.warnings),
        {part: _step_result(part, child, progress) for part, child in parts} if parts else {},
    )


def _fields(result: Approval | StepResult | RunResult) -> dict[str, object]:
    return {name: getattr(result, name) for name in result.__dataclass_fields__}
