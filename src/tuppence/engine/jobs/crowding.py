"""What to tell a user whose budget has no room for all the holds of a batch job at once."""

import math

from tuppence.events import Shortfall
from tuppence.gate.queueing import spec_of
from tuppence.money import dollars, rounded_up
from tuppence.providers import prices
from tuppence.store.database.backend import Connection
from tuppence.store.spending import jobs
from tuppence.store.spending.accounts import AccountKind

_MARGIN = 1.05  # the calls that are not held yet may be a little longer
_FEWEST_TOKENS = 16  # the lowest output limit that every provider takes
_RAISED: dict[str, str] = {
    AccountKind.RUN: "a budget of {} for the run",
    AccountKind.POOL: "--budget {}",
    AccountKind.WORKFLOW: "a daily_budget of {}",
}


def advice(db: Connection, short: Shortfall) -> str:
    """The shortfall's `amount` is what all the calls that found no room would hold together."""
    limit, room = dollars(short["limit"]), short["limit"] - short["spent"]
    held = for_input = output_tokens = calls = 0
    for job in jobs.every(db):
        spec = spec_of(job)
        for call in jobs.held_on(db, job.id, short.get("key", "")):
            calls += 1
            held += call.cost or 0
            output_tokens += call.output_tokens
            for_input += prices.worst_case(spec, call.input_tokens, 0) or 0
    wanted = held + short["amount"]
    if held <= for_input or wanted <= room:
        return f"batch jobs held the rest of the budget of {limit}, so some calls go in a later job"
    enough = dollars(rounded_up(short["spent"] + math.ceil(wanted * _MARGIN)))
    if short["account"] == AccountKind.POOL:
        enough = enough.strip("$").replace(",", "")
    for_output = room * held / (wanted * _MARGIN) - for_input
    tokens = int(for_output / (held - for_input) * output_tokens / calls)
    return (
        f"each call's worst case is held until its batch job ends, and the budget of {limit} has room for "
        f"{calls:,} at a time. So this takes at least {math.ceil(wanted / room):,} jobs, one after another. "
        f"One job would do with {_RAISED.get(short['account'], 'a limit of {}').format(enough)}"
        + (f", or with max_tokens: {tokens}" if tokens >= _FEWEST_TOKENS else "")
    )
