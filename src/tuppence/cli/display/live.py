"""Progress on a terminal: the steps as they run, and the answer as it is written."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tuppence.cli.display.report import STYLES, tokens
from tuppence.cli.terminal import clean, cost, one_line, seconds
from tuppence.engine.progress import StepProgress
from tuppence.engine.run import Run
from tuppence.events import CallFinished, CallStarted, Entry, Loading, RunStarted, StepFinished, TextStreamed
from tuppence.status import Status

_FRAME_S = 0.125
_TAIL_LINES, _TAIL_CHARACTERS = 10, 4000
_FIGURES = ("time", "tokens in/out", "cost")
_COLUMNS = ("step", "status", *_FIGURES, "model")
_SHORT_NAME = 20


class LiveSteps:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line", style="cyan")
        self._loading: dict[str, Loading] = {}  # by step
        self._writing: dict[str, tuple[str, str]] = {}  # by call: the step, and the end of its text so far

    def on_event(self, entry: Entry) -> None:
        match entry.event:
            case Loading() as loading:
                self._loading[entry.step] = loading
            case TextStreamed(call=call, text=text):
                before = self._writing.get(call, ("", ""))[1]
                self._writing[call] = entry.step, (before + text)[-_TAIL_CHARACTERS:]
            case CallFinished(call=call):
                self._writing.pop(call, None)
            case CallStarted() | StepFinished():
                self._loading.clear()  # whatever still loads says so again
            case RunStarted():
                self._started = True

    @contextlib.contextmanager
    def showing(self, run: Run) -> Iterator[None]:
        self._started = False

        async def animate() -> None:
            while True:
                await asyncio.sleep(_FRAME_S)
                if self._started:
                    live.update(self._frame(run), refresh=True)

        with Live(Text(""), console=self._console, auto_refresh=False, transient=True) as live:
            animation = asyncio.create_task(animate())
            try:
                yield
            finally:
                animation.cancel()

    def _frame(self, run: Run) -> RenderableType:
        progress = run.progress
        elapsed = progress.duration + time.time() - (progress.running_since or time.time())
        spent = cost(progress.spend.money)
        title = Text.assemble(
            (clean(run.definition.id), "bold"), f"  run {run.id}  {seconds(elapsed)}  {spent}"
        )
        below = [*self._bars(), *self._answer()]
        room = max(3, self._console.height - _TAIL_LINES - 8)
        return Group(title, Text(""), self._table(run, room), *below)

    def _table(self, run: Run, room: int) -> RenderableType:
        known = run.progress.steps
        steps = [known.get(step.id) or StepProgress(step.id) for step in run.definition.steps]
        steps = [shown for step in steps for shown in _with_running_parts(step, room)]
        if len(steps) > room:  # what is happening matters more than what is over or yet to come
            keep = {
                s.path for s in sorted(steps, key=lambda s: (s.status != Status.RUNNING, s.final))[: room - 1]
            }
            hidden, steps = len(steps) - len(keep), [step for step in steps if step.path in keep]
        else:
            hidden = 0
        rows = [self._row(step) for step in steps]
        widths = _fitted(rows, self._console.width)
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column(width=1)
        for name, width in widths.items():
            table.add_column(name, justify="right" if name in _FIGURES else "left", no_wrap=True, width=width)
        for step, row in zip(steps, rows, strict=True):
            table.add_row(
                self._spinner if step.status == Status.RUNNING else " ", *(row[name] for name in widths)
            )
        return Group(table, Text(f"   and {hidden:,} more", "dim")) if hidden else table

    def _row(self, step: StepProgress) -> dict[str, Text]:
        status, running = str(step.status), step.status == Status.RUNNING
        if running and step.parts:
            status += f" ({sum(part.final for part in step.parts)} done)"
        elif running and step.streak:
            status += f" (retry {step.streak})"
        took = step.duration + (time.time() - step.running_since if step.running_since else 0)
        cells = [
            seconds(took) if step.attempts else "",
            tokens(step.spend.input_tokens, step.spend.output_tokens),
            cost(step.spend.money) if step.spend.calls else "",
            one_line(step.model or "", 30),
        ]
        name = Text(one_line(step.path, 40), "dim" if step.status == Status.PENDING else "")
        texts = name, Text(status, STYLES.get(step.status, "dim")), *map(Text, cells)
        return dict(zip(_COLUMNS, texts, strict=True))

    def _bars(self) -> Iterator[RenderableType]:
        for what, loading in {event.what: event for event in self._loading.values()}.items():
            amount = f"{decimal(loading.done)} of {decimal(loading.total)}" if loading.total else ""
            bar = Table.grid(padding=(0, 1))
            bar.add_row(ProgressBar(loading.total, loading.done, width=40), amount)
            yield from (Text(f"\n{one_line(what, 200)}"), bar)

    def _answer(self) -> Iterator[RenderableType]:
        for step, text in islice(self._writing.values(), 1):
            lines = Text(clean(text).strip()).wrap(self._console, self._console.width)
            yield from (Text(f"\n{step}", "bold"), *lines[-_TAIL_LINES:])


def _fitted(rows: list[dict[str, Text]], screen: int) -> dict[str, int]:
    """Each column's width. A narrow screen loses whole columns and the ends of names, but never a cost."""
    widths = {name: max(len(name), *(row[name].cell_len for row in rows)) for name in _COLUMNS}

    def left_for_names() -> int:
        return screen - 1 - sum(width + 2 for width in widths.values()) + widths["step"]

    for name in ("model", "tokens in/out", "time"):
        if left_for_names() < min(widths["step"], _SHORT_NAME):
            del widths[name]
    return widths | {"step": max(1, min(widths["step"], left_for_names()))}


def _with_running_parts(step: StepProgress, most: int) -> Iterator[StepProgress]:
    yield step
    if step.status == Status.RUNNING:
        for part in islice((part for part in step.parts if part.status == Status.RUNNING), most):
            yield from _with_running_parts(part, most)
