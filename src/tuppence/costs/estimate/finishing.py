"""A budget with which a run that has stopped is likely to finish, and not only to make its next call."""

from tuppence.costs.estimate.ceiling import ceilings
from tuppence.costs.estimate.usual import usual
from tuppence.engine.progress import Progress
from tuppence.json_types import Json
from tuppence.money import MAX_USD, NANO, rounded_up
from tuppence.store.database.backend import Connection
from tuppence.workflow.definition import Definition

_UNFORESEEN = 10  # calls like the next one, for steps that have no ceiling and no history


def budget_to_finish(db: Connection, definition: Definition, input: Json, progress: Progress) -> int:
    """What is spent, and the worst case with no retry of each step that is left."""
    needed, spent = progress.stopped.needed or 0, progress.spend.cost
    _, steps = ceilings(definition, input)
    done = {path for path, step in progress.steps.items() if step.final}
    left = [steps[step.id] for step in definition.steps if step.id not in done]
    enough = max(needed, spent + sum(step.no_retries for step in left))
    if any(step.reasons for step in left):
        a_call, earlier = max(0, needed - spent), usual(db, definition)
        enough = max(enough + _UNFORESEEN * a_call, earlier.whole.high + a_call if earlier else 0)
    return min(rounded_up(enough), MAX_USD * NANO)
