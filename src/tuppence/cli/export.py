"""The `export` command."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.costs import spending as s
from tuppence.cli.terminal import counted, say_json, warn
from tuppence.errors import UsageError
from tuppence.json_types import JsonObject
from tuppence.status import RunStatus


def export(
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv, .tsv, .jsonl or .xlsx file. Default: JSON Lines on stdout."),
    ] = None,
    workflow: o.WorkflowId = None,
    with_feedback: Annotated[bool, Option("--with-feedback", help="Only those that have feedback.")] = False,
    status: Annotated[RunStatus | None, Option(metavar="STATUS", help="Only those with this status.")] = None,
    since: s.Since = None,
    until: s.Until = None,
    run: s.OneRun = None,
    step: Annotated[str | None, Option(metavar="NAME", help="Only an app's calls of this step.")] = None,
    attribute: Annotated[
        list[str] | None, Option("--attribute", metavar="K=V", help="Only those with this attribute.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, max=10**9, metavar="N", help="Only the newest N.")] = None,
    db: o.Db = None,
    as_json: Annotated[bool, Option("--json", help="With --out, print the counts as JSON.")] = False,
) -> None:
    """Write runs and apps' captured calls, with their feedback, as rows for eval, optimize and batch."""
    from tuppence.batch import exported
    from tuppence.batch.tables import TableFile
    from tuppence.store import activity
    from tuppence.store.quality import export_records
    from tuppence.store.store import open_store
    from tuppence.workflow.values import listed

    attributes = tuple(o.pairs("--attribute", attribute).items()) or None
    selection = s.selection(since, until, workflow, run)._replace(attributes=attributes)
    wanted = export_records.Filters(selection, status, o.typed_if_given(step), with_feedback)
    file = TableFile(out, "Export") if out else None
    counts = dict.fromkeys(("runs", "calls", "with_feedback", "with_expected", "uncaptured"), 0)
    workflows = Counter[str]()

    def rows() -> Iterator[JsonObject]:
        for record in islice(export_records.newest_first(store, wanted), limit):
            row = exported.row_of(record, file.format if file else "jsonl")
            counts["calls" if record.subject.call_id else "runs"] += 1
            counts["with_feedback"] += bool(record.feedback)
            counts["with_expected"] += row["expected"] is not None
            counts["uncaptured"] += not record.captured
            workflows[record.workflow] += 1
            yield row

    notes = []
    with open_store(o.existing(db)) as store:
        store.read_sync(lambda tx: activity.refuse_unknown(tx, selection))
        if file:
            try:
                notes = file.write(exported.COLUMNS, rows())
            except OSError as error:
                raise UsageError(f"cannot write {out}: {error.strerror}") from None
        else:
            for row in rows():
                print(json.dumps(row))  # as ASCII, so that no text acts on a terminal
    if counts["uncaptured"]:
        notes.append(f"calls with feedback but no prompt, since `capture` was off: {counts['uncaptured']:,}")
    if len(workflows) > 1:
        notes.append(f"the rows are of {listed(workflows, 5)}. To evaluate one of them, add --workflow ID")
    if as_json and file:
        say_json({"file": str(out), **counts, "notes": notes})
        return
    warn(_summary(counts, out))
    for note in notes:
        warn(f"note: {note}")


def _summary(counts: dict[str, int], out: Path | None) -> str:
    written = [counted(counts[f"{noun}s"], noun) for noun in ("run", "call") if counts[f"{noun}s"]]
    if not written:
        return f"No run or captured call matches{f', so {out} has no rows' if out else ''}."
    return (
        f"Wrote {' and '.join(written)}{f' to {out}' if out else ''}: {counts['with_feedback']:,} with "
        f"feedback, and {counts['with_expected']:,} with a right answer under 'expected'."
    )
