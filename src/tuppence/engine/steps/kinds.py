"""What one attempt does, for each kind of step that has no steps inside it."""

from collections.abc import Awaitable, Callable
from functools import partial

from tuppence.agents import attachments
from tuppence.agents.context import Context
from tuppence.agents.functions import invoke
from tuppence.agents.host import NotReplayable
from tuppence.agents.loop import Agents
from tuppence.engine.outcome import Outcome
from tuppence.engine.steps import approval
from tuppence.engine.steps.attempt import Attempt
from tuppence.engine.steps.scope import StepInstance
from tuppence.errors import StepError
from tuppence.events import REUSED, Write
from tuppence.status import Status
from tuppence.workflow.definition import Agent
from tuppence.workflow.templates import render_value


async def _agent(at: StepInstance, attempt: Attempt) -> Outcome:
    input = await attachments.with_parts_stored(attempt, at.input())
    prompt, files = attachments.prompt_of(input, attachments.named_by(at.step.files, at))
    kept = await Agents(attempt).ask(at.definition.agent_of(at.step), prompt, True, at.step.input, files)
    return Outcome(Status.COMPLETED, kept.output, model=kept.model)


async def _call(at: StepInstance, attempt: Attempt) -> Outcome:
    step, run, input = at.step, at.run, at.input()
    assert step.call
    key = at.fingerprint(step.call.ref, input, at.variables, step.writes)
    if run.earlier and (step.reuse or (run.replay and not step.safe)):
        before = run.earlier.progress.steps.get(at.path)
        if before and before.status == Status.COMPLETED and before.key == key and not at.changed:
            return Outcome(Status.COMPLETED, before.output, reason=REUSED, writes=before.writes, key=key)
    if run.replay and not step.safe:
        raise NotReplayable(f"the function {step.call.ref}")
    function = step.call.load(at.definition.folder)
    context = Context(attempt, input, partial(_ask, at, attempt))
    await attempt.checkpoint()
    with attempt.working():
        try:
            output = await attempt.stored(await invoke(function, context))
        finally:
            await context._close()
    writes: list[Write] = []
    for field, value in context._written().items():
        if field not in step.writes:
            raise StepError(f"the step set state.{field}, which is not in its `writes`")
        writes.append((at.path, field, value))
    return Outcome(Status.COMPLETED, output, model=attempt.model, writes=writes or (), key=key)


def _ask(at: StepInstance, attempt: Attempt, agent: Agent | str | None, prompt: str) -> Awaitable[object]:
    return Agents(attempt, at.step.model).ask_from_python(agent, prompt)


async def _tool(at: StepInstance, attempt: Attempt) -> Outcome:
    assert at.step.tool
    toolbox = Agents(attempt).toolbox
    tools = list((await toolbox.bind_for_step([at.step.tool])).values())
    if len(tools) != 1:
        raise StepError(f"name one of the server's tools: {', '.join(tool.offer.name for tool in tools)}")
    tool = tools[0].with_flags(at.step.reuse, at.step.safe)
    finished = await toolbox.call(tool, render_value(at.step.args, at), agent=None)
    return Outcome(Status.COMPLETED, finished.result, reason=REUSED if finished.reused else None)


async def _value(at: StepInstance, attempt: Attempt) -> Outcome:
    return Outcome(Status.COMPLETED, render_value(at.step.value, at))


KINDS: dict[str, Callable[[StepInstance, Attempt], Awaitable[Outcome]]] = {
    "agent": _agent,
    "call": _call,
    "tool": _tool,
    "value": _value,
    "approval": approval.ask,
}
