"""What an app spent. It goes to standard error, since standard output is the app's."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tuppence.cli.costs.spending import caveats
from tuppence.cli.terminal import cost, counted, one_line, table, unsent_line, warn
from tuppence.costs.breakdown import why_unpriced
from tuppence.money import dollars
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend, unsent
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store

if TYPE_CHECKING:
    from tuppence.server.gateway.private import Errors

ROWS_SHOWN = 20


def summarise(
    store: Store,
    selection: spend.Selection,
    payers: Sequence[Account],
    requests: int,
    errors: "Mapping[int, Errors]",
) -> None:
    def read(db: Connection) -> tuple[list[spend.Line], list[str]]:
        return (lines := spend.lines(db, selection)), why_unpriced(db, selection, lines)

    if not requests:
        warn(
            "warning: no model call arrived, so nothing was capped or recorded. Only calls that follow "
            "OPENAI_BASE_URL or ANTHROPIC_BASE_URL are seen. Does the app set an address of its own?"
        )
        return
    lines, gaps = store.read_sync(read)
    whole = spend.total(lines)
    warn(f"\n{_table(lines)}\n" if lines else "")
    limit = f" of its {dollars(payers[0].limit or 0)} budget" if payers else ""
    app, calls = selection.workflow, counted(whole.calls, "call")
    if whole.money.unknown:
        warn(f"{app} made {calls}, at an unknown cost.")
    else:
        warn(f"{app} spent {cost(whole.money)}{limit} on {calls}.")
    for total in store.read_sync(lambda db: unsent.totals(db, selection)):
        warn(unsent_line(total))
    for caveat in caveats(whole, gaps):
        warn(caveat)
    for status, (number, first) in sorted(errors.items()):
        warn(f"{counted(number, 'request')} got the error {status}: {one_line(first, 300)}")


def _table(lines: list[spend.Line]) -> str:
    groups: dict[tuple[str, str], spend.Total] = {}
    for line in lines:
        groups.setdefault((line.step, line.model), spend.Total()).add(line)
    dearest = sorted(groups.items(), key=lambda group: (-group[1].cost, -group[1].calls, group[0]))
    rows = [
        [
            *(one_line(name, 60) for name in names),
            f"{group.calls:,}",
            f"{group.input_tokens:,}/{group.output_tokens:,}",
            cost(group.money),
        ]
        for names, group in dearest[:ROWS_SHOWN]
    ]
    if len(groups) > ROWS_SHOWN:
        rows.append([f"and {len(groups) - ROWS_SHOWN:,} more", "", "", "", ""])
    figures = ["calls", "tokens in/out", "cost"]
    return table(["step", "model", *figures], rows, right=figures)
