"""What one attempt does, for each kind of step that has no steps inside it."""

from collections.abc import Awaitable, Callable

from tuppence.agents.context import Context
from tuppence.agents.functions import invoke, jsonable
from tuppence.agents.host import NotReplayable, Rejected
from tuppence.agents.loop import Agents
from tuppence.engine.outcome import Outcome
from tuppence.engine.scope import Position
from tuppence.errors import StepError
from tuppence.gate.attempt import Attempt
from tuppence.workflow.templates import render_text, render_value, to_text


async def _agent(at: Position, attempt: Attempt) -> Outcome:
    prompt = to_text(at.input())
    kept = await Agents(at, attempt).ask(at.definition.agent_of(at.step), prompt, templated=True)
    return Outcome("completed", kept.output, model=kept.model)


async def _call(at: Position, attempt: Attempt) -> Outcome:
    step, run, input = at.step, at.run, at.input()
    assert step.call
    key = at.fingerprint(step.call.ref, input, at.variables, step.writes)
    if run.earlier and (step.reuse or (run.replay and not step.safe)):
        before = run.earlier.steps.get(at.path)
        if before and before.status == "completed" and before.key == key and not at.changed:
            return Outcome("completed", before.output, reason="reused", writes=before.writes, key=key)
    if run.replay and not step.safe:
        raise NotReplayable(f"the function {step.call.ref}")
    function = step.call.load(at.definition.folder)
    context = Context(at, attempt, input, Agents(at, attempt, step.model).ask_from_python)
    await run.gate.drain.checkpoint(attempt.deadline)
    with run.gate.drain.working():
        try:
            output = jsonable(await invoke(function, context))
        finally:
            await context._close()
    written = context._written()
    if undeclared := [field for field in written if field not in step.writes]:
        raise StepError(f"the step set state.{undeclared[0]}, which is not in its `writes`")
    writes = [[at.path, field, value] for field, value in written.items()]
    return Outcome("completed", output, model=attempt.model, writes=writes, key=key)


async def _tool(at: Position, attempt: Attempt) -> Outcome:
    assert at.step.tool
    toolbox = Agents(at, attempt).toolbox
    tools = list((await toolbox.bind([at.step.tool])).values())
    if len(tools) != 1:
        raise StepError(f"name one of the server's tools: {', '.join(tool.offer.name for tool in tools)}")
    tool = tools[0].marked(at.step.reuse, at.step.safe)
    record = await toolbox.call(tool, render_value(at.step.args, at), agent=None)
    return Outcome("completed", record["result"], reason="reused" if record.get("reused") else None)


async def _value(at: Position, attempt: Attempt) -> Outcome:
    return Outcome("completed", render_value(at.step.value, at))


async def _approval(at: Position, attempt: Attempt) -> Outcome:
    decision = at.decision(render_text(at.step.approval, at), carry_over=True)
    if not decision["approved"] and at.step.on_error != "continue":
        raise Rejected(f"rejected: {decision['comment']}".rstrip(": "))
    return Outcome("completed", decision)


KINDS: dict[str, Callable[[Position, Attempt], Awaitable[Outcome]]] = {
    "agent": _agent,
    "call": _call,
    "tool": _tool,
    "value": _value,
    "approval": _approval,
}
