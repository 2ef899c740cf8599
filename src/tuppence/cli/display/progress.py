"""Progress for a log or a pipe: a plain line on stderr as each step ends."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from tuppence.cli.terminal import cost, one_line, seconds, warn
from tuppence.engine.run import Run
from tuppence.events import AttemptFailed, Entry, Loading, RunStarted, StepFinished
from tuppence.status import Status
from tuppence.workflow.paths import parent_of


class Display(Protocol):
    def on_event(self, entry: Entry) -> None: ...
    def showing(self, run: Run) -> contextlib.AbstractContextManager[None]: ...


class Lines:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._tenths: dict[str, int] = {}

    @contextlib.contextmanager
    def showing(self, run: Run) -> Iterator[None]:
        self._run = run
        yield

    def on_event(self, entry: Entry) -> None:
        match entry.event:
            case Loading(what=what, done=done, total=total):  # even when quiet, as it may be a download
                tenth = 10 * done // total if total else 0
                if self._tenths.get(what, -1) < tenth:
                    self._tenths[what] = tenth
                    warn(what + (f": {tenth * 10}%" if tenth else ""))
            case _ if self._quiet:
                pass
            case RunStarted(workflow_id=workflow):
                warn(f"Run {entry.run_id} of {workflow}")
            case AttemptFailed(error=error, delay=delay):
                warn(f"  {entry.step}: {one_line(error or '', 200)}; trying again in {seconds(delay)}")
            case StepFinished(status=status) if not parent_of(entry.step):
                step = self._run.progress.steps[entry.step]
                spent = f" in {seconds(step.duration)}, {cost(step.spend.money)}"
                warn(
                    f"  {entry.step}: {status}{spent if status in (Status.COMPLETED, Status.FAILED) else ''}"
                )
