"""What a run says when it cannot afford its next call."""

from typing import Any

from tuppence.gate.holds import OverBudget
from tuppence.money import dollars, rounded_up
from tuppence.store import budgets
from tuppence.store.backend import Connection


def over_budget(db: Connection, run_id: str, shortfall: OverBudget) -> dict[str, Any]:
    """Its `error`, and the budget `needed`. Read once the run is still, as calls ended after the refusal."""
    name, cap, _, _ = shortfall.account
    spent = budgets.balance(db, name).spent
    kind = name.partition(" ")[0]
    which = {"run": "the budget", "day": "the daily budget", "pool": "the shared budget"}[kind]
    error = f"{dollars(spent)} of {which} of {dollars(cap or 0)} is spent"
    if shortfall.amount:
        error += f", and the next call may cost up to {dollars(shortfall.amount)}"
    if kind == "day":
        return {"error": f"{error}. Resume after midnight UTC, or raise daily_budget and rerun"}
    if kind == "run":
        spent = budgets.balance(db, budgets.run_account(run_id)).spent
    needed = rounded_up(spent + shortfall.amount)
    return {"error": f"{error}. To go on it needs a budget of at least {dollars(needed)}", "needed": needed}
