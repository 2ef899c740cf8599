"""A run as one turn of a conversation: what it remembers, and what it leaves for the next."""

import asyncio
from collections.abc import Callable
from functools import partial

from tuppence.agents.loop import MEMORY_TURNS, memory_window
from tuppence.engine.progress import Progress
from tuppence.events import KeptOutput, TurnRecalled
from tuppence.json_types import Json
from tuppence.status import Status
from tuppence.store.history import turns
from tuppence.store.history.runs import RunRow
from tuppence.store.store import Store
from tuppence.workflow.definition import Definition
from tuppence.workflow.values import to_text

POLL_S = 0.05
_SILENT_POLLS = 40


async def recall(
    store: Store, row: RunRow, definition: Definition, say: Callable[[str], None]
) -> TurnRecalled:
    """Wait for the earlier turns to stop, and give their `history` and what they `kept`."""
    asking = [owner.agent_of(step) for _, step, owner in definition.walk() if step.kind == "agent"]
    window = max([MEMORY_TURNS, *map(memory_window, [*asking, *definition.agents.values()])])
    polls = 0
    look = partial(turns.recall, run=row, window=window)
    # A turn that ends during a read seems to have died there. A write sees each turn's end.
    while isinstance(found := await store.read(look), str) or isinstance(
        found := await store.write(look, locks=()), str
    ):
        if (polls := polls + 1) == _SILENT_POLLS:
            say(f"Waiting for run {found}, an earlier turn of this conversation")
        await asyncio.sleep(POLL_S)
    return found


def exchange(
    definition: Definition, progress: Progress, output: Json
) -> tuple[str, str, dict[str, KeptOutput]]:
    """A completed turn's message, its reply, and the outputs of the `once` steps that ran in it."""
    already = progress.recalled.kept if progress.recalled else {}
    once = (progress.steps[step.id] for step in definition.steps if step.once and step.id not in already)
    kept = {
        step.path: KeptOutput(output=step.output, model=step.model, writes=step.writes)
        for step in once
        if step.status == Status.COMPLETED
    }
    return to_text(progress.created.input), to_text(reply_of(output)), kept


def reply_of(output: Json) -> Json:
    """What a run says in a conversation: its output's `response` if it has one, else all of it."""
    return output["response"] if isinstance(output, dict) and "response" in output else output
