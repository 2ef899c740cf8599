"""The `savings` command."""

from typing import TYPE_CHECKING

from tuppence.cli import options as o
from tuppence.cli.costs import spending as s
from tuppence.cli.terminal import cost, counted, one_line, say, say_json, table
from tuppence.money import Money, dollars

if TYPE_CHECKING:
    from tuppence.costs.savings.levers import LeverSaving
    from tuppence.costs.savings.report import LeverTotal, SavingsReport
    from tuppence.store.database.backend import Connection

STEPS_SHOWN = 5  # of each lever


def savings(
    since: s.Since = None,
    until: s.Until = None,
    workflow: o.WorkflowId = None,
    run: s.OneRun = None,
    config: o.Configs = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what each way to save has saved, and what each unused one would have. It makes no call."""
    from tuppence.costs.savings.report import savings_report
    from tuppence.store import activity
    from tuppence.store.store import open_store

    selection, (configured, _) = s.selection(since, until, workflow, run), s.configuration(config)

    def read(tx: "Connection") -> "SavingsReport":
        found = savings_report(tx, selection, configured)
        if not (found.spent.calls or found.saved):
            activity.refuse_unknown(tx, selection)
        return found

    with open_store(o.existing(db)) as store:
        report = store.read_sync(read)
    if as_json:
        say_json(report.to_json())
    elif not (report.spent.calls or report.saved):
        s.say_nothing(selection)
    else:
        say(f"Spent: {cost(report.spent.money)} on {counted(report.spent.calls, 'call')}.")
        _print_saved(report)
        _print_possible(report.possible, report.spent.money)
        if report.notes:
            say("\n" + "\n".join(report.notes))


def _print_saved(report: "SavingsReport") -> None:
    if not report.saved:
        say("\nNothing has been saved so far.")
        return
    say(f"\nSaved so far: {cost(report.was_saved)}")
    rows = [[lever.title, _dollars(lever), counted(lever.calls, "call")] for lever in report.saved]
    _print_indented(rows, 2, right=(1, 2))


def _print_possible(possible: "list[LeverTotal]", spent: Money) -> None:
    if not possible:
        calls = "these calls" if spent.basis == "exact" else "the calls whose cost is known"
        say(f"\nNo other lever would have saved anything on {calls}.")
        return
    whole = sum(lever.amount for lever in possible)
    guessed = sum(lever.amount for lever in possible if lever.guess)
    part = Money(whole).share_of(spent)
    share = f", {s.in_percent(part)} of the spend" if part else ""
    say(
        f"\nCould have been saved: {dollars(whole)}{share}"
        + (f". {dollars(guessed)} of it is a guess" if guessed else "")
    )
    for lever in possible:
        alone = dollars(lever.alone)
        by_itself = "" if alone == dollars(lever.amount) else f", or {alone} by itself"
        say(f"\n  {lever.title}: {_dollars(lever)}{by_itself}")
        for change in lever.by_setting():
            say(f"    {_line(change.steps[0])}")
            _print_steps(change.steps)
    if len(possible) > 1:
        say("\nThe amounts add up: no call's saving is counted under two levers.")


def _line(step: "LeverSaving") -> str:
    return f"{step.setting}  # {'; '.join(filter(None, (step.where, step.caveat)))}"


def _print_steps(steps: "list[LeverSaving]") -> None:
    rows = [
        [
            _dollars(step),
            counted(step.calls, "call"),
            *(one_line(name, 60) for name in (step.workflow, step.step, step.model)),
        ]
        for step in steps[:STEPS_SHOWN]
    ]
    _print_indented(rows, 6, right=(0, 1))
    if (more := len(steps) - STEPS_SHOWN) > 0:
        say(f"      and {counted(more, 'more step')}, which --json lists")


def _print_indented(rows: list[list[str]], indent: int, right: tuple[int, ...]) -> None:
    header = [str(column) for column in range(len(rows[0]))]
    for line in table(header, rows, right=list(map(str, right))).splitlines()[1:]:
        say(" " * indent + line)


def _dollars(of: "LeverTotal | LeverSaving") -> str:
    amount = cost(Money.of(round(of.amount), unpriced=of.unpriced))
    return f"~{amount} (a guess)" if of.guess and of.amount else amount
