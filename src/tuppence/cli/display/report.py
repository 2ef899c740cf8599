"""A run, as `run` ends with it and as `show` prints it."""

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from tuppence.cli.display.jobs import lines as job_lines
from tuppence.cli.options import command
from tuppence.cli.terminal import (
    clean,
    cost,
    counted,
    local_time,
    one_line,
    say,
    seconds,
    table,
    unsent_line,
    warn,
)
from tuppence.engine.progress import ApprovalRequest, Progress
from tuppence.engine.results import RunResult, StepResult
from tuppence.events import Routed
from tuppence.json_types import Json
from tuppence.money import Money, dollars, to_nano
from tuppence.status import Status
from tuppence.store.spending import jobs
from tuppence.store.spending.unsent import UnsentTotal
from tuppence.store.store import open_store
from tuppence.workflow.definition import Definition
from tuppence.workflow.paths import place_of
from tuppence.workflow.values import to_text

if TYPE_CHECKING:
    from tuppence.engine.run import Run
    from tuppence.engine.stored import StoredRun

STYLES: dict[str, str] = {
    Status.COMPLETED: "green",
    Status.RUNNING: "cyan",
    **dict.fromkeys((Status.WAITING, Status.OVER_BUDGET, Status.CANCELLED, Status.INTERRUPTED), "yellow"),
    **dict.fromkeys((Status.FAILED, Status.BLOCKED), "red"),
}
_PARTS_SHOWN = 20  # of one step's items or rounds, besides those that need a look
_OUTPUT_SHOWN = 600


def pretty(value: Any) -> str:
    return value.strip("\n") if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def tokens(input: int, output: int) -> str:
    return f"{input:,}/{output:,}" if input or output else ""


def print_run(result: RunResult, definition: Definition, progress: Progress, full: bool = False) -> None:
    """`full` is for `show`: every part of every step, and whole outputs."""
    steps = list(_flattened(result.steps.values(), full))
    defined = {place: step for place, step, _ in definition.walk()}
    if agents := [f"{agent} ({', '.join(models)})" for agent, models in progress.agents.items()]:
        _heading("Agents", f": {', '.join(agents)}")
    spent = f"{seconds(result.duration_s)}, {cost(progress.spend.money)}"
    if progress.spend.reused:
        spent += f", {counted(progress.spend.reused, 'call')} reused"
    _heading(
        f"Run {result.run_id}", f" of {definition.name or definition.id}: ", (result.status, f" in {spent}")
    )
    if full:
        for title, labels in (("Metadata", definition.metadata), ("Attributes", progress.created.attributes)):
            if labels:
                _heading(title, f": {_labels(labels)}")
        _heading("Input", f": {pretty(progress.created.input)}")
    say()
    if definition.display == "table" and not full:
        rows = (
            [s.id, s.status, *_figures(s, progress), one_line(to_text(s.error or s.output), 60)]
            for s in steps
        )
        say(table(["step", "status", "time", "cost", "output"], rows, right=["time", "cost"]) + "\n")
    else:
        for step in steps:
            known = progress.steps.get(step.id)
            notes = [routed(r) for r in (known.routing if known else ())]
            if known and not known.parts:
                notes += [_answered(total, known.spend.calls) for total in known.spend.unsent]
            notes += [line for made in result.decisions if made["step"] == step.id for line in _decided(made)]
            if full and (metadata := defined[place_of(step.id)].metadata):
                notes.append(f"metadata: {_labels(metadata)}")
            _print_step(
                step,
                _figures(step, progress),
                notes,
                full,
                is_answer=result.status == Status.COMPLETED and step.output == result.output,
                is_cause=bool(step.error and step.error in (result.error or "")),
            )
    if result.status == Status.COMPLETED:
        _heading("Output")
        say(pretty(result.output))
    elif result.error and full:  # `run` ends with it on stderr
        _heading("Stopped" if result.status == Status.OVER_BUDGET else "Error", f": {result.error}")
    if progress.spend.unsent:
        say("\n" + "\n".join(map(unsent_line, progress.spend.unsent)))
    if result.unpriced_units:
        models, units = ", ".join(result.unpriced_models), ", ".join(result.unpriced_units)
        say(f"\nThe cost is partial: no price is known for some of what {models} billed: {units}.")
    elif result.unpriced_models:
        say(f"\nThe cost is partial: no price is known for {', '.join(result.unpriced_models)}.")
    elif result.cost_basis == "estimated" and result.cost_usd:
        say("\nThe cost is estimated: a call whose usage never arrived is counted at its worst case.")


def advise(result: RunResult, db: str | None, with_error: bool, run: "Run | StoredRun") -> None:
    """Say on stderr what the user can do next."""
    sys.stdout.flush()
    id, status = result.run_id, result.status
    if with_error and result.error:
        warn(f"error: {result.error}")
    for warning in result.warnings:
        warn(f"warning: {warning}")
    if status in (Status.RUNNING, Status.PENDING):
        warn(f"The run goes on in another process. Follow it with: {command(f'show {id}', db)}")
        return
    for request in result.approvals:
        _advise_on_request(id, run.progress.requests[request.id], db)
    if result.queued and status == Status.WAITING:
        _advise_on_jobs(id, db)
    elif result.needed_usd is not None:
        amount = dollars(to_nano(result.needed_usd)).strip("$").replace(",", "")
        warn(f"Go on with: {command(f'resume {id} --budget {amount}', db)}")
    elif status == Status.FAILED:
        _advise_on_failure(run, command(f"resume {id}", db), command(f"rerun {id}", db))
    elif status not in (Status.COMPLETED, Status.WAITING):
        warn(f"Go on from where it stopped with: {command(f'resume {id}', db)}")


def _advise_on_request(run_id: str, request: ApprovalRequest, db: str | None) -> None:
    outcome, ids = "approved" if request.on_timeout == "approve" else "rejected", f"{run_id} {request.id}"
    if request.is_overdue:
        resume = command(f"resume {run_id}", db)
        warn(f"\n{request.path} has timed out, so it is {outcome}. Go on with: {resume}")
        return
    shown = request.text.strip() + (f"\n{pretty(request.edit['value'])}" if request.edit else "")
    warn(f"\n{request.path} waits for approval:\n{textwrap.indent(shown, '  ')}")
    warn(command(f"approve {ids}", db))
    if request.edit:
        has_fields = isinstance(request.edit["value"], dict | list)
        warn(command(f"approve {ids} {'--set FIELD=VALUE' if has_fields else '--value VALUE'}", db))
    warn(command(f"reject {ids}", db))
    if request.deadline:
        warn(f"If nobody decides by {local_time(request.deadline)}, it is {outcome}.")


def _decided(decision: Mapping[str, Any]) -> Iterator[str]:
    if decision["at"]:  # older runs did not keep it
        by = "its timeout" if decision["timed_out"] else decision["by"] or "a client with no key"
        when = local_time(datetime.fromisoformat(decision["at"]).timestamp())
        yield f"{'approved' if decision['approved'] else 'rejected'} by {by}, {when}"
    for change in decision["changes"]:
        before, after = (
            one_line(json.dumps(change[side], ensure_ascii=False), 200) for side in ("before", "after")
        )
        yield f"changed {change['field'] or 'the value'} from {before} to {after}"


def _advise_on_jobs(run_id: str, db: str | None) -> None:
    with open_store(db) as store:
        found = store.read_sync(lambda tx: jobs.of_run(tx, run_id))
    warn("\n".join(["The run waits for a provider's batch job, which can take a day.", *job_lines(found)]))
    warn(f"Pick up the answers with: {command(f'resume {run_id}', db)}")


def _advise_on_failure(run: "Run | StoredRun", resume: str, rerun: str) -> None:
    """A resume keeps the workflow and the decisions as they were. The rerun command needs a file."""
    rejected, others = run.progress.failed_steps()
    if rejected:
        warn(f"A rejection is final. To be asked again: {rerun if run.definition.file else 'flow.rerun'}")
        if others:
            warn(f"Try the other failed steps again with: {resume}")
    elif run.definition.file and any(step.permanent and not step.needs_user for step in others):
        warn(f"Trying again would fail in the same way. Edit the workflow, then use: {rerun}")
        warn(f"If the cause lies outside the workflow, mend it and use: {resume}")
    else:
        warn(f"Go on from where it stopped with: {resume}")
        if run.definition.file:
            warn(f"If you edit the workflow first, use: {rerun}")


def _print_step(
    step: StepResult, figures: list[str], notes: list[str], full: bool, is_answer: bool, is_cause: bool
) -> None:
    facts = [*figures, step.model] if step.attempts else []
    facts += [f"{used} tokens in/out"] if (used := tokens(step.input_tokens, step.output_tokens)) else []
    facts += [f"{step.attempts} attempts"] if step.attempts > 1 else []
    name = f" ({step.name})" if step.name and place_of(step.id) == step.id else ""
    _heading(step.id, f"{name}: ", (step.status, "".join(f", {fact}" for fact in facts if fact)))
    lines = [*filter(None, [step.reason]), *notes, *(f"warning: {warning}" for warning in step.warnings)]
    if step.error and not step.steps and (full or not is_cause):
        lines.append(f"error: {step.error}")
    if not full and len(step.steps) > _PARTS_SHOWN:
        lines.append(f"{len(step.steps):,} parts, of which `tuppence show` lists all")
    if step.status == Status.COMPLETED and not step.steps and step.output is not None:
        text = pretty(step.output) if full else to_text(step.output).strip()
        if is_answer and len(text) > 100:
            text = "(the output, below)"
        elif not full and len(text) > _OUTPUT_SHOWN:
            text = f"{text[:_OUTPUT_SHOWN]}... ({len(text):,} characters; `tuppence show` has them all)"
        lines.append(text)
    if lines:
        say(textwrap.indent(clean("\n".join(lines)), "  "))
    if lines or not step.steps:
        say()


def _flattened(steps: Iterable[StepResult], full: bool, nested: bool = False) -> Iterator[StepResult]:
    troubled = 0
    for count, step in enumerate(steps):
        troubled += (trouble := step.status != Status.COMPLETED)
        if full or not nested or count < _PARTS_SHOWN or (trouble and troubled <= _PARTS_SHOWN):
            yield step
            yield from _flattened(step.steps.values(), full, nested=True)


def _answered(total: UnsentTotal, sent: int) -> str:
    some = f"{total.calls:,} of {total.calls + sent:,} calls " if sent else ""
    return f"{some}answered by the {total.answered_by}"


def routed(decision: Routed) -> str:
    by = "" if decision.router == "inline" else f" by {decision.router}"
    return f"routed to {decision.model}{by}: {decision.reason}"


def _figures(step: StepResult, progress: Progress) -> list[str]:
    known = progress.steps.get(step.id)
    return [seconds(step.duration_s), cost(known.spend.money if known else Money())]


def _labels(labels: Mapping[str, Json]) -> str:
    return ", ".join(f"{key}={to_text(value)}" for key, value in labels.items())


def _heading(bold: str, rest: str = "", status: tuple[str, str] = ("", "")) -> None:
    if not sys.stdout.isatty():
        say(bold + rest + "".join(status))
        return
    from rich.console import Console
    from rich.text import Text

    line = Text.assemble(
        (clean(bold), "bold"), clean(rest), (status[0], STYLES.get(status[0], "dim")), clean(status[1])
    )
    Console(soft_wrap=True).print(line)
