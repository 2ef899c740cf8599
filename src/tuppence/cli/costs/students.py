"""The command that shows what each student has learnt and saved."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.terminal import cost, counted, one_line, say, say_json, table, utc_time, warn
from tuppence.json_types import JsonObject
from tuppence.money import basis_of, to_usd

if TYPE_CHECKING:
    from tuppence.gate.student.standing import LabelStanding, StudentStanding

LABELS_SHOWN = 5


def students(
    workflow: o.WorkflowId = None,
    labels: Annotated[bool, Option("--labels", help="List every label, and not only the weakest.")] = False,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show how much each student answers, how well it agrees with its teacher, and what it has saved."""
    from tuppence.gate.student.standing import standings
    from tuppence.store.store import open_store

    with open_store(o.existing(db)) as store:
        found = store.read_sync(lambda tx: standings(tx, workflow))
    if as_json:
        say_json({"students": [*map(_document, found)]})
    elif not found:
        warn("There is no student yet. To have one learn a step, give the step `model: {teacher: MODEL}`.")
    else:
        say("\n\n".join(_described(standing, labels) for standing in found))


def _described(standing: "StudentStanding", every_label: bool) -> str:
    row, tally = standing
    least, likely, most = standing.agreement
    recalled = f", after {counted(tally.recalled, 'example')} from its history" if tally.recalled else ""
    facts = {
        "Calls": f"{tally.seen:,}{recalled}; the last on {utc_time(row.used_at)} UTC",
        "Answered": f"{tally.answered:,} ({standing.share_answered:.1%})",
        "Agreement": tally.answered
        and f"about {likely:.1%}, between {least:.1%} and {most:.1%}; {100 * tally.agreement:g}% is promised",
        "Audits": tally.audited and f"{tally.audited:,}, of which {tally.audits_agreed:,} agreed",
        "Saved": cost(standing.money)
        + ", not counting the audited calls, which were paid for" * bool(tally.audited),
        "Relearnt": tally.epoch and f"{counted(tally.epoch, 'time')}, after the teacher changed its mind",
        "Waiting for": standing.waiting_for,
    }
    lines = [f"{name + ':':<13}{one_line(fact, 500)}" for name, fact in facts.items() if fact]
    if (labels := standing.labels) and (tally.answered or every_label):
        header = ["label", "by teacher", "by student", "checked", "missed", "agreement"]
        shown = labels if every_label else labels[:LABELS_SHOWN]
        lines += ["", *table(header, map(_cells, shown), right=header[1:]).splitlines()]
        if more := len(labels) - len(shown):
            lines.append(f"These are the weakest. --labels lists {more:,} more.")
    title = (
        f"{one_line(row.step, 100)} in {one_line(row.workflow, 100)}, taught by {one_line(row.teacher, 200)}"
    )
    return "\n".join([f"{title} (student {row.id[:8]})", *(line and f"  {line}" for line in lines)])


def _cells(label: "LabelStanding") -> list[str]:
    name = f"{label.field}={label.label}" if label.field else label.label
    counts = (f"{count:,}" for count in (label.taught, label.answered, label.checked, label.missed))
    agreement = "unknown" if label.agreement is None else f"{math.floor(100 * label.agreement + 1e-9)}%"
    return [one_line(name, 60).encode(errors="replace").decode(), *counts, agreement]


def _document(standing: "StudentStanding") -> JsonObject:
    row, tally = standing
    least, likely, most = standing.agreement
    return {
        "id": row.id,
        "workflow_id": row.workflow,
        "step": row.step,
        "teacher": row.teacher,
        "last_call_at": datetime.fromtimestamp(row.used_at, UTC).isoformat(),
        "calls": tally.seen,
        "answered": tally.answered,
        "share_answered": standing.share_answered,
        "promised_agreement": tally.agreement,
        "agreement": likely,
        "agreement_interval": [least, most],
        "audits": tally.audited,
        "audits_agreed": tally.audits_agreed,
        "saved_usd": None if standing.saved is None else to_usd(standing.saved),
        "cost_basis": basis_of(tally.answered, tally.unpriced),
        "examples": tally.studied,
        "examples_from_history": tally.recalled,
        "relearnt": tally.epoch,
        "waiting_for": standing.waiting_for,
        "labels": [label._asdict() | {"field": label.field or None} for label in standing.labels],
    }
