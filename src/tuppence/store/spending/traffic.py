"""The ledger as it is read to tell what could be saved. It has hashes and counts, and no prompt."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tuppence.providers.protocol import Tier
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in
from tuppence.store.spending.ledger import REPLAY, TOKENS
from tuppence.store.spending.spend import Selection, select


class CallGroup(NamedTuple):
    """Calls that are advised on together."""

    workflow: str
    step: str
    model: str
    tier: Tier | None
    in_a_batch: bool
    is_replay: bool


# A lane's fields, and then: started_at, overhead, request_hash, prefix_hash, prefix_tokens, continued_tokens,
# cost, extra_cost and the five token counts. A million of these are read, so they stay plain tuples.
CallFacts = tuple[Any, ...]


def calls_in_order(db: Connection, selection: Selection) -> Iterable[CallFacts]:
    """Those whose usage and cost are known."""
    # A row's run has an id that starts with its batch's.
    call_group = (
        f"workflow, step, model, tier, substr(run_id, 1, 16) IN (SELECT id FROM batches), overhead = {REPLAY}"
    )
    hashes = "request_hash, prefix_hash, prefix_tokens, continued_tokens"
    columns = f"{call_group}, started_at, overhead, {hashes}, cost, extra_cost, {', '.join(TOKENS)}"
    return select(db, columns, "calls", selection, "cost > 0 AND estimated = 0", order="started_at")


class StepTotals(NamedTuple):
    step: str
    model: str
    calls: int
    input: int
    output: int
    reasoning: int
    prefix: int
    continued: int
    later_turns: int  # calls that continue another


def of_runs(db: Connection, run_ids: Sequence[str]) -> list[StepTotals]:
    """The calls whose usage is known."""
    tokens = "input_tokens, output_tokens, reasoning_tokens, prefix_tokens, continued_tokens"
    query = f"SELECT step, model, 1, {tokens} FROM calls WHERE estimated = 0 AND run_id IN"
    sums: dict[tuple[str, str], list[int]] = {}
    for step, model, *figures in select_in(db, query, run_ids):
        figures.append(figures[-1] > 0)
        sums[step, model] = [*map(sum, zip(sums.get((step, model), [0] * 7), figures, strict=True))]
    return [StepTotals(*key, *figures) for key, figures in sums.items()]
