"""The `batch` command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option

from tuppence.cli import options as o
from tuppence.cli.terminal import warn
from tuppence.errors import UsageError

if TYPE_CHECKING:
    from tuppence.workflow.definition import Definition

TierName = Literal["batch", "flex", "normal"]

Concurrency = Annotated[int, Option(metavar="N", min=1, max=10_000, help="Rows at a time.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of ROWS.")]
NoProgress = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
_NOWHERE = Path(os.devnull)


def _excuse_out(context: Context, dry_run: bool) -> bool:
    if dry_run:
        context.default_map = {"out": _NOWHERE}
    return dry_run


_DRY_RUN_HELP = "Only show what it would cost, and what would make it cheaper."
DryRun = Annotated[bool, Option("--dry-run", is_eager=True, callback=_excuse_out, help=_DRY_RUN_HELP)]


def batch(
    workflow: o.WorkflowFile,
    rows: Annotated[
        Path,
        Argument(metavar="ROWS", help="A CSV, TSV, JSON Lines or xlsx file, or a folder of images and PDFs."),
    ],
    out: Annotated[
        Path,
        Option(metavar="FILE", help="The results: a .csv, .tsv, .jsonl or .xlsx file. A dry run needs none."),
    ],
    budget: Annotated[
        float | None, Option(metavar="USD", help="The most that all rows may spend, over all restarts.")
    ] = None,
    concurrency: Concurrency = 8,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Do only the first N rows.")] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Start a new batch: run and pay for every row, on a new budget.")
    ] = False,
    tier: Annotated[
        TierName | None, Option(help="Use this tier for every model that has it. A slow one is half price.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Stay until the providers' batch jobs have ended.")] = False,
    dry_run: DryRun = False,
    encoding: Encoding = "utf-8",
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    attribute: o.Attributes = None,
    temporal: o.Temporal = None,
    namespace: o.Namespace = None,
    task_queue: o.TaskQueue = None,
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: NoProgress = False,
) -> None:
    """Run a workflow on each row of a file. The same command again goes on where it stopped."""
    import asyncio
    import contextlib
    import gc

    from tuppence.batch.batch import Batch, BatchSettings
    from tuppence.cli.batch.report import report
    from tuppence.cli.batch.watch import watch
    from tuppence.store.store import open_store

    o.load_env(env_file)
    definition = o.load(workflow, o.overrides(config, model, assign, var))
    definition = _on_tier(definition, tier) if tier else definition
    to, attributes = o.placement(temporal, namespace, task_queue), o.pairs("--attribute", attribute)
    settings = BatchSettings(
        concurrency, budget, limit, fresh, encoding, attributes, to.stored if to else None, wait
    )
    with contextlib.closing(
        Batch(definition, rows, None if dry_run and out == _NOWHERE else out, settings)
    ) as job:
        if dry_run:
            from tuppence.cli.batch.dry_run import show_forecast

            return show_forecast(job, definition, db, as_json)
        gc.set_threshold(20_000)  # each row makes many objects, and hardly any of them is in a cycle
        gc.freeze()
        with open_store(db) as store:
            interrupted = asyncio.run(watch(job, store, quiet, to))
            raise Exit(report(job, out, db, as_json, interrupted, fresh))


def _on_tier(definition: "Definition", tier: TierName) -> "Definition":
    from tuppence.engine.start import models_used
    from tuppence.providers.tiers import why_not
    from tuppence.workflow.editing import with_tier

    if tier != "normal":
        reasons = dict.fromkeys(why_not(spec, tier) for spec in models_used(definition))
        if reasons and None not in reasons:
            raise UsageError(f"--tier {tier} would change nothing: {next(iter(reasons))}")
        for reason in filter(None, reasons):
            warn(f"note: {reason}. Its calls are sent as usual")
    return with_tier(definition, tier)
