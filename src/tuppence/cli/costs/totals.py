"""The `costs` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.costs import spending as s
from tuppence.cli.terminal import cost, one_line, say, say_held, say_json, table, unsent_line, warn
from tuppence.json_types import JsonObject
from tuppence.money import to_usd

if TYPE_CHECKING:
    from tuppence.costs.repricing import Saving, Savings
    from tuppence.store.database.backend import Connection
    from tuppence.store.spending.spend import Total


def costs(
    by: Annotated[
        str, Option(metavar="KEY", help="step, model, workflow, day, or an attribute's name.")
    ] = "step",
    since: s.Since = None,
    until: s.Until = None,
    workflow: o.WorkflowId = None,
    run: s.OneRun = None,
    against: Annotated[
        str | None,
        Option(metavar="MODEL", help="Compare with always using it. Default: each workflow's dearest."),
    ] = None,
    config: o.Configs = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what was spent, and what using several models saved."""
    from tuppence.costs.breakdown import Breakdown
    from tuppence.providers import price_age
    from tuppence.store import activity
    from tuppence.store.spending import spend
    from tuppence.store.store import open_store

    selection, by = s.selection(since, until, workflow, run), o.typed(by)
    configured, _ = s.configuration(config)

    def read(tx: "Connection") -> "tuple[Breakdown, Savings | None]":
        if not (found := Breakdown.read(tx, selection, by)).lines:
            activity.refuse_unknown(tx, selection)
        if not found.lines or (against is None and len(found.groups("model")) < 2):
            return found, None
        from tuppence.costs.repricing import savings

        saved = savings(tx, spend.lines_by_length(tx, selection), against, configured)
        return found, saved if saved.by_workflow else None

    with open_store(o.existing(db)) as store:
        found, saved = store.read_sync(read)
    if found.lines and (note := price_age.note()):
        warn(f"note: {note}")
    if as_json:
        say_json(found.to_json() | {"saving": saved and _savings(saved)})
        return
    if found.lines:
        _print_groups(by, groups := found.groups(), found.whole)
        s.print_caveats(found.whole, len(groups), found.gaps)
        if saved:
            _print_savings(saved)
    elif not (found.unsettled.in_flight or found.unsent):
        s.say_nothing(selection)
    if found.unsent:
        say("\n".join(["" if found.lines else "Nothing was spent.", *map(unsent_line, found.unsent)]))
    say_held(found.unsettled)


def _print_groups(by: str, groups: "list[Total]", whole: "Total") -> None:
    def cells(group: "Total") -> list[str]:
        return [
            f"{group.calls:,}",
            s.percent(s.share(group.calls, whole.calls)),
            f"{group.input_tokens:,}/{group.output_tokens:,}",
            cost(group.money),
            s.in_percent(group.money.share_of(whole.money)),
        ]

    figures = ["calls", "of calls", "tokens in/out", "cost", "of cost"]
    shown = groups[-s.ROWS_SHOWN :] if by == "day" else groups[: s.ROWS_SHOWN]
    header, last = [one_line(by, 80), *figures], ["total", *cells(whole)]
    rows = [[s.name_of(group), *cells(group)] for group in shown]
    if by == "step":
        header, last = ["workflow", *header], ["total", "", *last[1:]]
        rows = [[group.workflow or "", *row] for group, row in zip(shown, rows, strict=True)]
    say(table(header, [*rows, last], right=figures))


def _savings(saved: "Savings") -> JsonObject:
    def figures(of: "Saving | Savings") -> JsonObject:
        amounts = {name: getattr(of, name) for name in ("baseline", "spent", "overhead", "saved")}
        in_dollars = {f"{name}_usd": to_usd(amount) for name, amount in amounts.items()}
        return {**in_dollars, "saved_share": of.share, "cost_basis": of.basis}

    each = [
        {"workflow_id": id, "against": one.model, **figures(one)} for id, one in saved.by_workflow.items()
    ]
    return figures(saved) | {"workflows": each, "assumptions": saved.assumptions}


def _print_savings(saved: "Savings") -> None:
    def outcome(of: "Saving | Savings") -> str:
        baseline, spent, difference = of.compared
        share = f" ({s.percent(abs(of.change.value))})" if of.change and of.saved else ""
        result = f"{cost(difference)}{share} {'saved' if of.saved >= 0 else 'more was spent'}"
        scope = ", on the calls that have a price" if of.partial else ""
        return f"would cost {cost(baseline)}, against {cost(spent)}: {result}{scope}."

    say()
    for workflow, one in list(saved.by_workflow.items())[: s.ROWS_SHOWN]:
        say(f"{one_line(workflow, 80)}: always using {one.model} {outcome(one)}")
    if len(saved.by_workflow) > 1:
        say(f"Together, these {len(saved.by_workflow):,} workflows {outcome(saved)}")
    say("\n".join(saved.assumptions))
