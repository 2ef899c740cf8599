"""Running a batch for the command: its progress on stderr, and stopping on a signal."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from tuppence.batch.batch import Batch, InProcess, Tally
from tuppence.cli.display.progress import Lines
from tuppence.cli.signals import stopping_on_signals
from tuppence.cli.streams import output_to_stderr
from tuppence.cli.terminal import can_redraw, cost, seconds, warn
from tuppence.cluster.placement import Placement
from tuppence.cluster.routed import on_cluster
from tuppence.money import dollars
from tuppence.status import Status
from tuppence.store.store import Store

BAR_EVERY_S, LINE_EVERY_S = 0.2, 5.0


async def watch(batch: Batch, store: Store, quiet: bool, to: Placement | None) -> bool:
    """Returns whether a signal stopped it."""
    downloads = Lines(quiet=True).on_event  # it shows nothing else
    execute = await on_cluster(store, to) if to else InProcess(store, downloads)
    work = asyncio.create_task(batch.run(store, execute, lambda text: warn(f"note: {text}")))
    live = can_redraw() and not quiet
    with (
        stopping_on_signals(work.cancel),
        _bar() if live else contextlib.nullcontext() as draw,
        output_to_stderr(),
    ):
        began, said = time.monotonic(), ""
        while not (await asyncio.wait([work], timeout=BAR_EVERY_S if draw else LINE_EVERY_S))[0]:
            line = standing(batch.tally, time.monotonic() - began)
            if draw:
                draw(batch.tally, line)
            elif not quiet and line != said:
                warn(said := line)
    if not work.cancelled():
        work.result()
    return work.cancelled()


def standing(tally: Tally, elapsed: float) -> str:
    done = tally.reused + tally.executed
    parts = [f"{done:,}/{tally.rows:,} rows"]
    if failed := tally.statuses[Status.FAILED]:
        parts.append(f"{failed:,} failed")
    if tally.queued:
        parts.append(f"{tally.queued:,} waiting for batch jobs")
    budget = "" if tally.budget is None else f" of {dollars(tally.budget)}"
    parts.append(f"{cost(tally.money)}{budget} spent")
    if tally.executed and not tally.queued:
        parts.append(f"{seconds(elapsed * (tally.rows - done) / tally.executed)} left")
    return ", ".join(parts)


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Tally, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("")
        yield lambda tally, line: bar.update(
            task, total=tally.rows, completed=tally.reused + tally.executed, description=line
        )
