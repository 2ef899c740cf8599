"""What recorded calls would have cost on other models: the `reprice` command, and a free run's last line."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.costs import spending as s
from tuppence.cli.terminal import cost, say, say_json, table, warn
from tuppence.errors import UsageError
from tuppence.json_types import JsonObject
from tuppence.money import dollars, to_usd

if TYPE_CHECKING:
    from tuppence.costs.repricing import Comparison, Swap
    from tuppence.engine.progress import Spend
    from tuppence.store.database.backend import Connection
    from tuppence.store.spending.spend import Total


def reprice(
    to: Annotated[str | None, Option(metavar="MODEL", help="Move every step to this model.")] = None,
    assign: o.Assign = None,
    since: s.Since = None,
    until: s.Until = None,
    workflow: o.WorkflowId = None,
    run: s.OneRun = None,
    config: o.Configs = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what recorded calls would have cost on other models. It makes no call."""
    from tuppence.costs import repricing
    from tuppence.costs.breakdown import figures, group_figures, why_unpriced
    from tuppence.costs.tariffs import Tariffs
    from tuppence.store import activity
    from tuppence.store.spending import spend
    from tuppence.store.store import open_store

    selection, (configured, moves) = s.selection(since, until, workflow, run), s.configuration(config)
    moves |= o.pairs("--assign", assign)
    if to is None and not moves:
        raise UsageError("say what to move: --to MODEL for every step, or --assign STEP=MODEL for one")

    def read(tx: "Connection") -> "tuple[Comparison, list[str]]":
        if not (lines := spend.lines_by_length(tx, selection)):
            activity.refuse_unknown(tx, selection)
            return repricing.Comparison([], [], [repricing.SAME_TOKENS]), []
        compared = repricing.reprice(Tariffs(tx, lines, configured), lines, to, moves)
        return compared, why_unpriced(tx, selection, lines)

    with open_store(o.existing(db)) as store:
        compared, gaps = store.read_sync(read)
    before, after = compared.before, compared.after
    pairs = compared.steps
    if as_json:
        groups = [group_figures(was, before) | _repriced(now) for was, now, _ in pairs]
        document = {"total_usd": to_usd(before.cost), **figures(before), **_repriced(after)}
        say_json(document | {"groups": groups, "assumptions": compared.assumptions})
    elif not pairs:
        s.say_nothing(selection)
    else:
        rows = [
            [one.before.workflow or "", s.name_of(one.before), *_change(one)] for one in pairs[: s.ROWS_SHOWN]
        ]
        header = ["workflow", "step", "calls", "recorded", "repriced", "change"]
        say(table(header, [*rows, ["total", "", *_change(compared.whole)]], right=header[2:]))
        s.print_caveats(before, len(pairs), gaps)
        say("\n" + "\n".join(compared.assumptions))


def note_free_run(spent: "Spend") -> None:
    """For a run that paid nothing for its calls: what it would cost on a hosted model."""
    if spent.cost or spent.unpriced or not (spent.calls and spent.input_tokens + spent.output_tokens):
        return
    from tuppence.costs.repricing import hosted_costs

    if found := hosted_costs(spent.input_tokens, spent.output_tokens, spent.calls):
        amounts = " or ".join(f"{dollars(amount)} on {model}" for model, amount in found.items())
        warn(f"This run was free. The same tokens would cost about {amounts}.")


def _repriced(total: "Total") -> JsonObject:
    return {"repriced_usd": to_usd(total.cost), "repriced_basis": total.basis}


def _change(swap: "Swap") -> list[str]:
    change = "+-"[part.value < 0] + s.percent(abs(part.value)) if (part := swap.change) else ""
    return [f"{swap.before.calls:,}", cost(swap.before.money), cost(swap.after.money), change]
