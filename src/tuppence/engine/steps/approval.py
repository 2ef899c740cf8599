"""A step that asks a person, who may correct a value."""

from functools import reduce

from tuppence.agents.host import Rejected
from tuppence.engine.outcome import Outcome
from tuppence.engine.steps.attempt import Attempt
from tuppence.engine.steps.scope import StepInstance
from tuppence.events import Editable
from tuppence.json_types import JsonObject
from tuppence.status import Status
from tuppence.workflow import edited
from tuppence.workflow.definition import Step
from tuppence.workflow.templates import render_text
from tuppence.workflow.values import as_named, field_of, json_copy


async def ask(at: StepInstance, attempt: Attempt) -> Outcome:
    edit = _editable(at) if at.step.edit else None
    if edit and at.run.replay:  # it measures the models, so no person's correction may help them
        return Outcome(Status.COMPLETED, {"approved": True, "comment": "", "value": edit["value"]})
    decision = at.decision(render_text(at.step.approval, at), carry_over=True, edit=edit)
    if not decision["approved"] and at.step.on_error != "continue":
        raise Rejected(f"rejected: {decision['comment']}".rstrip(": "))
    output: JsonObject = {"approved": decision["approved"], "comment": decision["comment"]}
    if edit:
        output["value"] = decision.get("value") if "changes" in decision else edit["value"]
    return Outcome(Status.COMPLETED, output)


def _editable(at: StepInstance) -> Editable:
    name, *fields = path = edited.path_of(at.step.edit)
    value = json_copy(reduce(field_of, fields, as_named(name, at[name])))
    scopes = [scope for scope, _ in at.scope.visible(at.node)]

    def find(id: str) -> Step | None:
        return next((scope.steps[scope.graph.index[id]] for scope in scopes if id in scope.graph.index), None)

    around = (at.step, *(scope.outer.step for scope in scopes if scope.outer))
    items = next((step.for_each for step in around if step.for_each is not None), None)
    schema = edited.declared_schema(at.definition, path, find, items) or edited.schema_like(value)
    source = at.scope.find(at.node, name).path if find(name) and not fields else at.path
    return Editable(step=source, value=value, schema=schema)
