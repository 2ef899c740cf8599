"""Commands on stored runs."""

import time
from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.feedback import print_feedback
from tuppence.cli.terminal import (
    cost,
    counted,
    local_time,
    one_line,
    say,
    say_held,
    say_json,
    seconds,
    table,
    warn,
)
from tuppence.status import RunStatus, Status

if TYPE_CHECKING:
    from tuppence.store.history.runs import RunRow


def runs(
    workflow: o.WorkflowId = None,
    status: Annotated[RunStatus | None, Option(metavar="STATUS", help="Only runs with this status.")] = None,
    limit: Annotated[int, Option(min=1, max=10**9, metavar="N", help="How many to list.")] = 20,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """List runs, the newest first."""
    from tuppence.store.history.runs import recent
    from tuppence.store.spending import unsettled
    from tuppence.store.store import open_store

    with open_store(o.existing(db)) as store:
        rows, calls = store.read_sync(lambda tx: (recent(tx, limit, workflow, status), unsettled.calls(tx)))
    held = Counter(dict.fromkeys((row.id for row in rows), 0))
    flying = calls._replace(in_flight=[call for call in calls.in_flight if call.run_id in held])
    for call in flying.in_flight:
        held[call.run_id] += call.cost or 0
    if as_json:
        say_json([row.to_json(held[row.id]) for row in rows])
    elif not rows:
        warn("No runs match." if workflow or status else "No runs yet. Start with: tuppence init research")
    else:
        header = ["run", "workflow", "status", "started", "time", "cost", "input"]
        say(table(header, map(_cells, rows), right=["time", "cost"]))
        say_held(flying)


def show(
    run_id: o.RunId,
    sequence: Annotated[
        bool, Option("--sequence", help="Draw what passed between its agents, as Mermaid.")
    ] = False,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show a run: each step's status, cost, routing and whole output, and its feedback."""
    from tuppence.cli.display import report
    from tuppence.engine.sequence_diagram import sequence as draw
    from tuppence.engine.stored import StoredRun
    from tuppence.store.quality import feedback
    from tuppence.store.store import open_store
    from tuppence.workflow.paths import place_of

    with open_store(o.existing(db)) as store:
        stored = store.read_sync(lambda tx: StoredRun.load(tx, run_id))
        given = store.read_sync(lambda tx: feedback.of(tx, feedback.Subject(stored.row.id)))
    result, progress = stored.result(), stored.progress
    if sequence:
        say_json({"run_id": run_id, "mermaid": draw(stored)}) if as_json else say(draw(stored))
    elif as_json:
        metadata = {place: step.metadata for place, step, _ in stored.definition.walk()}
        document = result.to_json()
        steps = list(document["steps"])
        document |= {"input": progress.created.input, "metadata": stored.definition.metadata}
        document["feedback"] = [piece.to_json() for piece in given]
        for step in steps:
            known = progress.steps.get(step["id"])
            step |= {
                "metadata": metadata[place_of(step["id"])],
                "routing": [decision.to_data() for decision in (known.routing if known else ())],
            }
            steps += step["steps"]
        say_json(stored.row.to_json(stored.unsettled.held) | document)
    else:
        report.print_run(result, stored.definition, progress, full=True)
        say_held(stored.unsettled)
        if given:
            say()
            print_feedback(given)
        if result.status != Status.RUNNING:
            report.advise(result, db, with_error=False, run=stored)


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 30d, 12h, or 0s for all.")] = "30d",
    workflow: o.WorkflowId = None,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Also runs that wait or were interrupted.")
    ] = False,
    with_feedback: Annotated[
        bool, Option("--with-feedback", help="Also runs and traces that have feedback, and that feedback.")
    ] = False,
    only_cache: Annotated[
        bool, Option("--cache", help="Empty the cache, whatever its age, and delete no run.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say how many would go.")] = False,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Delete old runs and cached answers, and shrink the store. What they cost stays on record."""
    from tuppence.store import cache, pruning
    from tuppence.store.quality import feedback
    from tuppence.store.store import open_store

    before = time.time() - (0 if only_cache else o.age("--older-than", older_than))
    with open_store(o.existing(db)) as store:
        answers, count = store.read_sync(lambda tx: cache.count_old(tx, before, workflow)), 0
        kept = {"run": 0, "trace": 0}
        if not only_cache:
            rows = store.read_sync(lambda tx: pruning.prunable(tx, before, workflow, unfinished))
            if not with_feedback:
                kept["run"] = len(store.read_sync(feedback.rated_runs) & {row.id for row in rows})
                kept["trace"] = store.read_sync(lambda tx: feedback.count_rated_traces(tx, before, workflow))
            count = (
                len(rows) - kept["run"]
                if dry_run
                else pruning.prune(store, rows, before, workflow, with_feedback)
            )
        elif not dry_run:
            pruning.clear_cache(store, before, workflow)
            store.reclaim()
    if as_json:
        spared = {"kept_for_feedback": sum(kept.values())} if any(kept.values()) else {}
        say_json({"runs": count, "cached_answers": answers, "dry_run": dry_run, **spared})
    else:
        gone = [] if only_cache else [f"{counted(count, 'run')} older than {older_than}"]
        gone += [counted(answers, "cached answer")] if answers or only_cache else []
        say(f"{'Would delete' if dry_run else 'Deleted'} {', and '.join(gone)}.")
        if some := " and ".join(counted(number, noun) for noun, number in kept.items() if number):
            verb = "Would keep" if dry_run else "Kept"
            say(f"{verb} {some} with feedback. --with-feedback deletes those too.")


def _cells(row: "RunRow") -> list[str]:
    started, took = local_time(row.created_at), seconds(row.duration) if row.duration else ""
    return [row.id, row.workflow, row.status, started, took, cost(row.money), one_line(row.input_preview, 40)]
