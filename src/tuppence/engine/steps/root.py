"""Executing a run's outermost list of steps, with what it takes from earlier runs and turns."""

import asyncio
import contextlib
from functools import partial

from tuppence.engine import budgets, conversation
from tuppence.engine.context import EarlierRun, RunContext
from tuppence.engine.outcome import Outcome
from tuppence.engine.progress import Progress
from tuppence.engine.recordings import Recordings
from tuppence.engine.start import nano_budget
from tuppence.engine.steps.scope import Scope
from tuppence.engine.steps.walk import run_scope, start_state
from tuppence.engine.stored import StoredRun
from tuppence.errors import StepError
from tuppence.events import Loading, TurnRecalled
from tuppence.providers.prefixes.recent import LIFETIME_S
from tuppence.status import Status
from tuppence.store.history import events, past_runs, runs, turns
from tuppence.store.history.runs import RunRow
from tuppence.store.spending.accounts import Account

_NOTHING_RECALLED = TurnRecalled((), {})


async def run_steps(run: RunContext, row: RunRow) -> Outcome:
    definition, created = run.definition, run.progress.created
    run.input, run.replay, run.key_name = created.input, created.replay, row.key_name
    run.now = created.now or row.created_at
    run.budgets = budgets.of_run(definition, run.replay)
    if (created.rerun_of or created.replies_of) and not run.earlier:
        run.earlier = await _load_earlier(run, created.rerun_of)
        if run.earlier and row.pool and not run.replay:  # a row of a batch
            run.earlier.recorded.free_orphans({place for place, _, _ in definition.walk()})
    # Replays come in a crowd, where a prompt cache would make a model look cheaper than it is for lone runs.
    run.alone = run.replay and await run.store.read(partial(past_runs.replays_a_lone_run, run_id=run.id))
    if row.pool and row.pool not in run.resources.lone_pools and not run.alone:
        run.fan_outs.add("")
    await _recall(run, row)
    try:
        state_type, run.writes = start_state(run, definition, "")
    except StepError as error:
        return Outcome(Status.FAILED, error=f"state: {error}")
    scope = Scope(
        run,
        definition,
        definition.steps,
        definition.graph,
        prefix="",
        input=run.input,
        given=run.input,
        variables={**definition.variables, **created.variables},
        attributes={**definition.metadata, **created.attributes},
        accounts=(
            Account.of_run(run.id, row.budget),
            Account.of_workflow(definition.id, nano_budget(definition.daily_budget)),
            *([Account.of_pool(row.pool)] if row.pool else []),
        ),
        slots=(asyncio.Semaphore(definition.concurrency),),
        state_type=state_type,
        writes=run.writes,
    )
    return await run_scope(scope, definition.output)


async def _load_earlier(run: RunContext, run_id: str | None) -> EarlierRun | None:
    stored, others = None, run.progress.created.replies_of
    with contextlib.suppress(runs.RunNotFound):  # it has been pruned, so there is nothing to reuse
        stored = await run.store.read(partial(StoredRun.load, run_id=run_id)) if run_id else None
    recorded = Recordings(for_rerun=True)
    for other in others:
        # The optimiser must see a bad reply fail again. Any other run asks anew.
        for entry in await run.store.read(partial(events.read_replies, run_id=other, drops=not run.replay)):
            recorded.apply(entry)
    for entry in stored.events if stored else ():
        recorded.apply(entry)
    return EarlierRun(stored.progress if stored else Progress(), recorded) if stored or others else None


async def _recall(run: RunContext, row: RunRow) -> None:
    """What a turn remembers is journaled, so that it is the same after a resume and in a rerun."""

    def say(what: str) -> None:
        run.announce("", Loading(what, 0, None))

    if not run.progress.recalled and run.earlier and run.earlier.progress.recalled:
        run.journal.append("", run.earlier.progress.recalled)
    elif not run.progress.recalled and row.conversation:
        await run.journal.sync()
        run.journal.append("", await conversation.recall(run.store, row, run.definition, say))
    if row.conversation:
        before = await run.store.read(partial(turns.previous_at, run=row))
        run.conversing = before is None or row.created_at - before < LIFETIME_S
    recalled = run.progress.recalled or _NOTHING_RECALLED
    run.history, run.kept = run.progress.created.history or recalled.history, recalled.kept
