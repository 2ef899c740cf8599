"""What an agent knows of the calls to come, which tells the gate whether its prompt is worth caching."""

from collections.abc import Sequence

from tuppence.agents.host import HostStep
from tuppence.gate.call import ReuseHint
from tuppence.providers.protocol import FilePart, Message
from tuppence.workflow.definition import Agent
from tuppence.workflow.templates import fixed_start


def reuse_hint_for(
    step: HostStep, agent: Agent, opening: Sequence[Message], window: int, templated: bool, input: object
) -> ReuseHint:
    """For an agent's first call. `input` is the template of its prompt, if that has one."""
    run, remembered = step.run, min(window, len(step.run.history))
    start = fixed_start(agent.instructions, step, step.is_fixed) if templated else ""
    fixed: tuple[int, int] | None
    if not templated:  # a function may write other instructions each time
        fixed = None
    elif opening[0].role == "system" and len(start) < len(opening[0].content):
        fixed = 0, len(start)
    elif remembered or isinstance(opening[-1].parts[0], FilePart):  # files stand before the prompt
        fixed = len(opening) - 1 - 2 * remembered, 0
    else:
        fixed = len(opening) - 1, len(fixed_start(input, step, step.is_fixed))
    # Once its oldest turns drop out of the window, a conversation begins differently each time.
    continues = (run.conversing if len(run.history) <= window else False) if window else None
    return ReuseHint(fixed, step.fans_out or bool(run.conversing), continues, agent.prompt_cache is not False)
