"""The command that shows how much of each budget is used."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tuppence.cli import options as o
from tuppence.cli.costs.spending import configuration
from tuppence.cli.terminal import one_line, say, say_json, table, utc_time, warn
from tuppence.json_types import JsonObject
from tuppence.money import dollars, to_usd

if TYPE_CHECKING:
    from tuppence.costs.budget_status import BudgetStatus

VALUES_SHOWN = 20  # of one entry's `each`


def budgets(
    workflow: Annotated[
        Path | None, Argument(metavar="[WORKFLOW]", help="Only the budgets that bind this workflow file.")
    ] = None,
    config: o.Configs = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show each budget's limit, what is spent and held, and when it resets."""
    from tuppence.costs.budget_status import standings
    from tuppence.store.database.location import exists
    from tuppence.store.store import open_store

    if not workflow:
        given = configuration(config)[0]
    else:
        given = o.load(workflow, o.overrides(config, None, None, None), import_code=False)
    with open_store(db if exists(o.existing(db)) else ":memory:") as store:
        found = store.read_sync(lambda tx: standings(tx, time.time(), given))
    if as_json:
        say_json({"budgets": [_document(standing) for entry in found for standing in entry]})
        return
    if not found:
        where = "These files have no budgets" if given else "No budget has been used on this store"
        warn(
            f"{where}. To add one, write `budgets: [{{limit: 5, per: day}}]` in a workflow or configuration."
        )
        return
    header = ["budget", "for", "per", "limit", "spent", "held", "left", "resets (UTC)"]
    rows = [_cells(standing) for entry in found for standing in entry[:VALUES_SHOWN]]
    say(table(header, rows, right=header[3:7]))
    for entry in found:
        if (more := len(entry) - VALUES_SHOWN) > 0:
            budget = entry[0].budget
            say(f"Not shown: {more:,} more of {budget.each} in {budget.called}. --json lists them all.")


def _cells(standing: "BudgetStatus") -> list[str]:
    budget, value, spent, held, resets_at = standing
    covered = [
        budget.covers and f"workflow {budget.covers}",
        budget.conditions,
        budget.each and (f"each {budget.each}" if value is None else f"{budget.each} {value}"),
    ]
    return [
        one_line(budget.name or "-", 40),
        one_line(", ".join(filter(None, covered)) or "all calls", 100).encode(errors="replace").decode(),
        budget.per,
        *map(dollars, (budget.nano, spent, held, max(0, budget.nano - spent - held))),
        utc_time(resets_at),
    ]


def _document(standing: "BudgetStatus") -> JsonObject:
    budget, value, spent, held, resets_at = standing
    return {
        "name": budget.name,
        "workflow_id": budget.covers,
        "per": budget.per,
        "where": {key: list(values) for key, values in budget.where.items()},
        "each": budget.each,
        "value": value,
        "limit_usd": budget.limit,
        "spent_usd": to_usd(spent),
        "held_usd": to_usd(held),
        "resets_at": datetime.fromtimestamp(resets_at, UTC).isoformat() if resets_at else None,
    }
