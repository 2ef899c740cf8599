"""Keeps an upgrade from repeating side effects.

0.1 read a workbook's merged cells and formatted codes wrongly. Rows that it ran with those now look edited,
and an edited row's tools and functions run again.
"""

from collections.abc import Iterator

from tuppence.batch.rows import Rows
from tuppence.batch.spool import Spool
from tuppence.errors import UsageError
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches
from tuppence.workflow.definition import Definition, Tool
from tuppence.workflow.values import listed


def refuse_repeats(
    db: Connection, batch: str, version: str, definition: Definition, rows: Rows, spool: Spool
) -> None:
    # The rows of an edited workflow would have run again in 0.1 too.
    if not rows.first_reformatted or batches.version_before_upgrade(db, batch) != version:
        return
    changed = sum(bool(run) and not spool.has(fingerprint) for _, fingerprint, run in batches.rows(db, batch))
    if changed and (steps := [*_steps_that_repeat(definition)]):
        raise UsageError(
            f"{rows.path}:{rows.first_reformatted}: Tuppence 0.1 began this batch, and read merged cells and "
            f"codes such as 000-0000 differently. Rows that it ran and that now look changed: {changed:,}. "
            f"Nothing has run, because they would repeat the tools and functions of: {listed(steps, 5)}.\n"
            "Delete the rows that have run and add --fresh. Or give those tools and functions `reuse: true`, "
            "and they run again only with other arguments, or in a row that had an approval"
        )


def _steps_that_repeat(definition: Definition) -> Iterator[str]:
    for place, step, owner in definition.walk():
        refs = (owner.agent_of(step).tools or ()) if step.kind == "agent" else filter(None, [step.tool])
        tools = (tool for ref in refs for tool in owner.tools_behind(ref) if isinstance(tool, Tool))
        if not (step.reuse or step.safe) and (step.call or any(not (t.reuse or t.safe) for t in tools)):
            yield place
