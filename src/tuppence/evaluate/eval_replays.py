"""The replays of an eval. Each eval has runs of its own, which take their replies from earlier evals' runs.

So the workflow's functions and templates are always today's, and only a call that has changed is sent.
"""

import json
import time
from dataclasses import replace
from functools import partial

from tuppence.engine.listeners import Listener
from tuppence.engine.start import Start
from tuppence.errors import StepError
from tuppence.evaluate.replays import EVAL, Replay, Replays, Tell, Variant
from tuppence.store.history import past_runs
from tuppence.store.quality import evals
from tuppence.store.store import Store
from tuppence.store.texts import digest
from tuppence.workflow.definition import Definition

EARLIER_RUNS = 10  # of a row, that sent a call. Going back to an older prompt than theirs pays again


class EvalReplays(Replays):
    def __init__(
        self,
        store: Store,
        concurrency: int,
        tell: Tell,
        listener: Listener | None,
        budget: float | None,
        fresh: bool,
    ) -> None:
        super().__init__(store, concurrency, tell, listener)
        self.eval_id, self.fresh, self._budget = "", fresh, budget

    def variant(self, definition: Definition) -> Variant:
        return Variant(definition, EVAL, needs_prices=self._budget is not None)

    async def begin(self, workflow: str, identity: str) -> bool:
        """Goes on with any unfinished eval that has this identity, and returns whether it did."""
        self.eval_id, new = await self.store.write(partial(evals.begin, workflow=workflow, identity=identity))
        await self._draw_on(evals.pool_of(self.eval_id), self._budget)
        return not new

    async def run(self, variant: Variant, start: Start, base: Replay | None = None) -> Replay:
        """A missing key says nothing about quality, so it gives no score."""
        replay = await super().run(variant, start, base)
        if replay.failure and replay.needs_user:
            again = "Mend that and run the same command: no call is paid for twice"
            raise StepError(f"{replay.failure.rstrip('.')}. {again}")
        return replay

    async def _identified(self, variant: Variant, start: Start) -> Start:
        workflow = variant.definition.id
        given = [workflow, start.input, *filter(None, (start.variables, start.history))]
        row = f"eval-{digest(json.dumps(given, sort_keys=True))[:20]}"
        start = replace(start, run_id=f"{row}-{self.eval_id}{variant.version[:6]}", evaluates=workflow)
        if self.fresh:
            return replace(start, replies_of=(), fresh_since=time.time())
        earlier = await self.store.read(partial(past_runs.with_answers, prefix=row, limit=EARLIER_RUNS))
        # Of two replies to one request, the later in this list is used.
        return replace(start, replies_of=(*(id for id in start.replies_of if id not in earlier), *earlier))
