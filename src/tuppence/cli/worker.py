"""`tuppence worker`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.logs import log_to_stderr


def worker(
    temporal: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The Temporal server. Default: TEMPORAL_ADDRESS.")
    ] = None,
    namespace: o.Namespace = None,
    task_queue: o.TaskQueue = None,
    slots: Annotated[int, Option(metavar="N", min=1, max=10_000, help="Runs at a time.")] = 100,
    code: Annotated[
        Path,
        Option(metavar="DIR", exists=True, file_okay=False, help="A folder to import Python steps from."),
    ] = Path(),
    grace: Annotated[
        int, Option(metavar="SECONDS", min=0, max=86_400, help="For calls in flight to finish after SIGTERM.")
    ] = 120,
    retention: o.Retention = None,
    log_format: o.LogFormat = "text",
    env_file: o.EnvFile = None,
    db: o.Db = None,
) -> None:
    """Execute the runs that are sent to a cluster."""
    import asyncio
    import logging
    import sys

    from tuppence.cli.signals import stopping_on_signals
    from tuppence.cluster.client import cluster_at, placement_for
    from tuppence.cluster.placement import require_shared
    from tuppence.cluster.worker import Worker
    from tuppence.engine.retention import retaining
    from tuppence.store.store import open_store

    async def work(worker: Worker) -> None:
        with stopping_on_signals(worker.drain):
            async with retaining(store, kept_for):
                await worker.work()

    kept_for = o.retention(retention)
    o.load_env(env_file)
    cluster = cluster_at(placement_for(temporal, namespace, task_queue))
    sys.path.append(str(code.absolute()))
    log_to_stderr(log_format == "json")
    logging.getLogger("tuppence.cluster").setLevel(logging.INFO)
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # it repeats ours, with a traceback
    with open_store(db) as store:
        require_shared(store)
        asyncio.run(work(Worker(store, cluster, slots, grace)))
