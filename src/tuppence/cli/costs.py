"""Commands on what was spent."""

import calendar
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.history import WorkflowId
from tuppence.cli.terminal import cost, counted, one_line, say, say_json, table, warn
from tuppence.errors import UsageError
from tuppence.money import dollars, to_usd

if TYPE_CHECKING:
    from tuppence.engine.progress import Spend
    from tuppence.optimize.repricing import Comparison, Saving
    from tuppence.store.backend import Connection
    from tuppence.store.spend import Selection, Total
    from tuppence.workflow.definition import Definition

Since = Annotated[str | None, Option(metavar="WHEN", help="From an age such as 7d, or a UTC date.")]
Until = Annotated[str | None, Option(metavar="WHEN", help="Up to an age, or to the end of a UTC date.")]
OneRun = Annotated[str | None, Option("--run", metavar="RUN", help="Only this run's, or this trace's.")]

ROWS_SHOWN = 100


def costs(
    by: Annotated[
        str, Option(metavar="KEY", help="step, model, workflow, day, or an attribute's name.")
    ] = "step",
    since: Since = None,
    until: Until = None,
    workflow: WorkflowId = None,
    run: OneRun = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Compare with always using it. Default: the dearest used.")
    ] = None,
    config: o.Configs = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what was spent, and what using several models saved."""
    from tuppence.store import spend
    from tuppence.store.store import open_store

    selection, by = _selection(since, until, workflow, run), o.typed(by)
    configured, _ = _configuration(config)

    def read(tx: "Connection") -> "tuple[list[spend.Line], Saving | None]":
        if not (lines := spend.lines(tx, selection, by)):
            spend.refuse_unknown(tx, selection)
        if not lines or (against is None and len({line.model for line in lines}) < 2):
            return lines, None
        from tuppence.optimize.repricing import saving
        from tuppence.optimize.tariffs import Tariffs

        alike = spend.lines_by_length(tx, selection)
        return lines, saving(Tariffs(tx, alike, configured), alike, against)

    with open_store(o.existing(db)) as store:
        lines, saved = store.read_sync(read)
    whole, groups = spend.total(lines), spend.grouped(lines, by)
    if as_json:
        document = {"total_usd": to_usd(whole.cost), "by": by, **_figures(whole)}
        document["groups"] = [_group(group, whole) for group in groups]
        say_json(document | {"saving": saved and _saving(saved)})
    elif not lines:
        _nothing(selection)
    else:
        _print_groups(by, groups, whole)
        if saved:
            _print_saving(saved, bool(whole.estimated))


def reprice(
    to: Annotated[str | None, Option(metavar="MODEL", help="Move every step to this model.")] = None,
    assign: o.Assign = None,
    since: Since = None,
    until: Until = None,
    workflow: WorkflowId = None,
    run: OneRun = None,
    config: o.Configs = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show what recorded calls would have cost on other models. It makes no call."""
    from tuppence.optimize import repricing
    from tuppence.optimize.tariffs import Tariffs
    from tuppence.store import spend
    from tuppence.store.store import open_store

    selection, (configured, moves) = _selection(since, until, workflow, run), _configuration(config)
    moves |= o.pairs("--assign", assign)
    if to is None and not moves:
        raise UsageError("say what to move: --to MODEL for every step, or --assign STEP=MODEL for one")

    def read(tx: "Connection") -> "Comparison":
        if not (lines := spend.lines_by_length(tx, selection)):
            spend.refuse_unknown(tx, selection)
            return repricing.Comparison([], [], [repricing.SAME_TOKENS])
        return repricing.reprice(Tariffs(tx, lines, configured), lines, to, moves)

    with open_store(o.existing(db)) as store:
        compared = store.read_sync(read)
    before, after = compared.before, compared.after
    moved = {(group.workflow, group.key): group for group in spend.grouped(compared.repriced, "step")}
    pairs = [
        (group, moved.get((group.workflow, group.key), spend.Total()))
        for group in spend.grouped(compared.recorded, "step")
    ]
    if as_json:
        groups = [_group(was, before) | _repriced(now) for was, now in pairs]
        document = {"total_usd": to_usd(before.cost), **_figures(before), **_repriced(after)}
        say_json(document | {"groups": groups, "assumptions": compared.assumptions})
    elif not pairs:
        _nothing(selection)
    else:
        rows = [[was.workflow or "", _name(was), *_change(was, now)] for was, now in pairs[:ROWS_SHOWN]]
        header = ["workflow", "step", "calls", "recorded", "repriced", "change"]
        say(table(header, [*rows, ["total", "", *_change(before, after)]], right=header[2:]))
        _print_caveats(before, len(pairs))
        say("\n" + "\n".join(compared.assumptions))


def note_free_run(spent: "Spend") -> None:
    """For a run that paid nothing for its calls: what it would cost on a hosted model."""
    if spent.cost or spent.unpriced or not (spent.calls and spent.input_tokens + spent.output_tokens):
        return
    from tuppence.optimize.repricing import hosted_costs

    if found := hosted_costs(spent.input_tokens, spent.output_tokens, spent.calls):
        amounts = " or ".join(f"{dollars(amount)} on {model}" for model, amount in found.items())
        warn(f"This run was free. The same tokens would cost about {amounts}.")


def _selection(since: str | None, until: str | None, workflow: str | None, run: str | None) -> "Selection":
    from tuppence.store.spend import Selection

    start, end = _moment("--since", since, 0), _moment("--until", until, 86_400)
    if start is not None and end is not None and start >= end:
        raise UsageError(f"the period is empty: --since {since} is not before --until {until}")
    return Selection(start, end, workflow and o.typed(workflow), run and o.typed(run))


def _moment(flag: str, text: str | None, into_day: int) -> float | None:
    if text is None:
        return None
    try:
        if re.fullmatch(r"[12]\d{3}-\d\d?-\d\d?", text := text.strip()):
            return max(0, calendar.timegm(time.strptime(text, "%Y-%m-%d")) + into_day)
        return max(0, time.time() - o.age(flag, text))
    except (ValueError, UsageError):
        raise UsageError(
            f"{flag} takes an age such as 12h or 7d, or a UTC date such as 2026-01-31, not {text[:40]!r}"
        ) from None


def _configuration(files: list[Path] | None) -> "tuple[Definition | None, dict[str, str]]":
    if not files:
        return None, {}
    from tuppence.optimize.tariffs import read_configuration

    return read_configuration(files)


def _nothing(selection: "Selection") -> None:
    filtered = any(part is not None for part in selection)
    warn("No calls match." if filtered else "No calls yet. Start with: tuppence init research")


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def _percent(share: float) -> str:
    """A part is never rounded to nothing, or to the whole."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:,.0%}"


def _figures(total: "Total") -> dict[str, Any]:
    return {
        "cost_basis": total.basis,
        "calls": total.calls,
        "input_tokens": total.input_tokens,
        "output_tokens": total.output_tokens,
        "estimated_calls": total.estimated,
        "unpriced_models": sorted(total.unpriced),
    }


def _group(group: "Total", whole: "Total") -> dict[str, Any]:
    return {
        "key": group.key,
        **({} if group.workflow is None else {"workflow": group.workflow}),
        "cost_usd": to_usd(group.cost),
        **_figures(group),
        "cost_share": _share(group.cost, whole.cost),
        "call_share": _share(group.calls, whole.calls),
    }


def _repriced(total: "Total") -> dict[str, Any]:
    return {"repriced_usd": to_usd(total.cost), "repriced_basis": total.basis}


def _saving(saved: "Saving") -> dict[str, Any]:
    amounts = {name: getattr(saved, name) for name in ("baseline", "spent", "overhead", "saved")}
    return {
        "against": saved.model,
        **{f"{name}_usd": to_usd(amount) for name, amount in amounts.items()},
        "saved_share": saved.share,
        "cost_basis": saved.basis,
        "assumptions": saved.assumptions,
    }


def _name(group: "Total") -> str:
    return "(none)" if group.key is None else one_line(group.key, 80) or '""'


def _change(was: "Total", now: "Total") -> list[str]:
    comparable = was.cost and not (was.unpriced or now.unpriced) and now.cost != was.cost
    change = f"{'+-'[now.cost < was.cost]}{_percent(abs(now.cost / was.cost - 1))}" if comparable else ""
    return [f"{was.calls:,}", cost(was.cost, was.basis), cost(now.cost, now.basis), change]


def _print_groups(by: str, groups: "list[Total]", whole: "Total") -> None:
    def cells(group: "Total") -> list[str]:
        known = whole.cost and (group.cost or not group.unpriced)
        return [
            f"{group.calls:,}",
            _percent(_share(group.calls, whole.calls)),
            f"{group.input_tokens:,}/{group.output_tokens:,}",
            cost(group.cost, group.basis),
            _percent(_share(group.cost, whole.cost)) if known else "",
        ]

    figures = ["calls", "of calls", "tokens in/out", "cost", "of cost"]
    shown = groups[-ROWS_SHOWN:] if by == "day" else groups[:ROWS_SHOWN]
    header, last = [one_line(by, 80), *figures], ["total", *cells(whole)]
    rows = [[_name(group), *cells(group)] for group in shown]
    if by == "step":
        header, last = ["workflow", *header], ["total", "", *last[1:]]
        rows = [[group.workflow or "", *row] for group, row in zip(shown, rows, strict=True)]
    say(table(header, [*rows, last], right=figures))
    _print_caveats(whole, len(groups))


def _print_caveats(whole: "Total", rows: int) -> None:
    if rows > ROWS_SHOWN:
        say(f"\nThe table has {ROWS_SHOWN} of {rows:,} rows. The total and --json cover them all.")
    if whole.unpriced:
        say(f"\nThe total is partial: no price is known for {', '.join(sorted(whole.unpriced))}.")
    if whole.estimated:
        say(f"\nThe total is estimated (~): the usage of {counted(whole.estimated, 'call')} never arrived.")


def _print_saving(saved: "Saving", estimated: bool) -> None:
    share = f" ({_percent(abs(saved.share))})" if saved.share else ""
    basis = "estimated" if estimated else "exact"
    outcome = f"{cost(abs(saved.saved), basis)}{share} {'saved' if saved.saved >= 0 else 'more was spent'}"
    amounts = f"{cost(saved.baseline, basis)}, against {cost(saved.spent, basis)}"
    say(f"\nAlways using {saved.model} would cost {amounts}: {outcome}.")
    say("\n".join(saved.assumptions))
