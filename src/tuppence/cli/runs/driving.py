"""Executing a run for a command: signals, progress, questions at the terminal, and the exit code."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

from typer import Exit

from tuppence.cli.costs.reprice import note_free_run
from tuppence.cli.display import report
from tuppence.cli.display.progress import Display, Lines
from tuppence.cli.signals import stopping_on_signals
from tuppence.cli.streams import output_to_stderr
from tuppence.cli.terminal import can_redraw, say, say_json, warn
from tuppence.cluster.placement import Placement
from tuppence.cluster.routed import RoutedRun
from tuppence.engine.results import RunResult
from tuppence.engine.run import Run
from tuppence.status import Status
from tuppence.store.store import Store, open_store

Action = Callable[[Run], Awaitable[RunResult]]

EXIT_CODES: dict[str, int] = {
    Status.COMPLETED: 0,
    Status.FAILED: 1,
    Status.WAITING: 3,
    Status.OVER_BUDGET: 4,
    Status.CANCELLED: 130,
    Status.RUNNING: 0,
    Status.PENDING: 0,
}


@dataclass
class Driver:
    db: str | None
    as_json: bool = False
    quiet: bool = False
    to: Placement | None = None

    def report(self, action: Action) -> NoReturn:
        with open_store(self.db) as store:
            run, result = self.execute(store, action)
        self._print(run, result)
        report.advise(result, self.db, with_error=True, run=run)
        if result.status == Status.COMPLETED and not (self.as_json or self.quiet):
            note_free_run(run.progress.spend)
        raise Exit(EXIT_CODES.get(result.status, 1))

    def _print(self, run: Run, result: RunResult) -> None:
        if self.as_json or (run.definition.display == "json" and not self.quiet):
            say_json(result.to_json())
        elif not self.quiet:
            report.print_run(result, run.definition, run.progress)
        elif result.status == Status.COMPLETED:
            say(report.pretty(result.output))
        sys.stdout.flush()

    def execute(self, store: Store, action: Action) -> tuple[Run, RunResult]:
        """On a terminal, each request for approval is put to the person there."""
        run, result = asyncio.run(self._watched(store, action))
        while (
            result.status == Status.WAITING
            and sys.stdin.isatty()
            and sys.stderr.isatty()
            and not self.as_json
        ):
            from tuppence.cli.runs.asking import ask
            from tuppence.engine.approvals.corrections import BadCorrection

            for request in result.approvals:
                if review := ask(request):
                    break
            else:
                break
            args = (result.run_id, request.id, review, run.definition)
            try:
                run, result = asyncio.run(self._watched(store, lambda run: run.decide(*args)))  # noqa: B023
            except BadCorrection as error:
                warn(f"error: {error}")
        return run, result

    async def _watched(self, store: Store, action: Action) -> tuple[Run, RunResult]:
        display: Display
        if can_redraw():
            from tuppence.cli.display.live import LiveSteps

            display = LiveSteps()
        else:
            display = Lines(self.quiet)
        run = RoutedRun(store, display.on_event, self.to)
        with stopping_on_signals(run.stop), display.showing(run), output_to_stderr():
            return run, await action(run)
