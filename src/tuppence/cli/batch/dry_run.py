"""What `batch --dry-run` prints."""

from tuppence.batch.batch import Batch
from tuppence.cli.terminal import cost, counted, one_line, say, say_json, table, warn
from tuppence.costs.estimate import typical
from tuppence.costs.estimate.forecast import Forecast, Levers, forecast, past_runs_of
from tuppence.costs.estimate.typical import PastRuns
from tuppence.engine.start import refuse_unpriced
from tuppence.json_types import Json, JsonObject
from tuppence.money import Money, dollars, rounded_up, to_usd
from tuppence.store.database.location import exists
from tuppence.store.store import open_store
from tuppence.workflow.definition import Definition

_REASONS_SHOWN = 5


def show_forecast(batch: Batch, definition: Definition, db: str | None, as_json: bool) -> None:
    done, past = set[int](), PastRuns()
    if exists(db):
        with open_store(db) as store:
            done, past = store.read_sync(lambda tx: (batch.look(tx), past_runs_of(tx, definition)))
    tally = batch.tally
    if tally.budget is not None:
        refuse_unpriced(definition)
    for note in batch.notes:
        warn(f"note: {note}")
    if bad := batch.bad_files():
        warn(f"note: {counted(len(bad), 'row')} will fail at no cost. The first: {one_line(bad[0], 200)}")
    found = forecast(definition, batch.inputs(done), past)
    left = None if tally.budget is None else max(0, tally.budget - tally.spent)
    if as_json:
        say_json(
            {"workflow_id": definition.id, "rows": tally.rows, "done": len(done), **_document(found, left)}
        )
        return
    to_do = f", with {len(done):,} done and {found.rows:,} left" if done else ""
    if not found.rows and bad:
        say("No row is left whose file can be read.")
    elif not found.rows:
        say("Every row is done, so nothing is left to pay for. Add --fresh for the cost of doing them again.")
    else:
        say(f"{counted(tally.rows, 'row')}{to_do}. Duplicates of an earlier row: {found.duplicates:,}.")
        _print_costs(found)
        _print_ceiling(found, left)
        say("\n" + "\n".join(_assumptions(found)))
    say("Nothing was sent or stored.")


def _print_costs(found: Forecast) -> None:
    def row(name: str, nano: int) -> list[str]:
        change = f"{nano / now - 1:+,.0%}" if nano != now and now else ""
        return [name, cost(Money.of(nano, True, found.unpriced)), change]

    now = found.usual(Levers())
    rows = [row("as it is now", now), *(row(_name(levers), nano) for levers, nano in found.alternatives())]
    say("\n" + table(["", "usual cost", ""], rows, right=["usual cost"]) + "\n")
    if reasoning := found.on_reasoning:
        say(
            f"About {dollars(reasoning)} goes on reasoning. "
            "A lower `reasoning_effort` cuts that, and may change answers."
        )


def _print_ceiling(found: Forecast, left: int | None) -> None:
    if not found.reasons:
        say(f"The ceiling is {dollars(rounded_up(found.ceiling))}.")
    else:
        say("There is no ceiling" + (". Set --budget to have one:" if left is None else " but the budget:"))
        for reason, rows in found.reasons.most_common(_REASONS_SHOWN):
            say(f"  {counted(rows, 'row')}: {one_line(reason, 200)}")
    if left is not None and (found.reasons or left < found.ceiling):
        short = ", which is less than the usual cost" if left < found.usual(Levers()) else ""
        say(f"The budget stops it at {dollars(left)}{short}.")


def _name(levers: Levers) -> str:
    if levers.cache is False:
        return "with no cache, marks or slow tier"
    parts = (
        levers.cache and "`cache: 7d`",
        levers.prompt_cache and "`prompt_cache: true`",
        levers.tier and f"--tier {levers.tier}",
    )
    return f"with {' and '.join(part for part in parts if part)}"


def _assumptions(found: Forecast) -> list[str]:
    runs, said = counted(found.past.runs, "earlier run"), []
    if found.past.inputs:
        said.append(f"The usual cost is from what {runs} used, scaled to the length of these rows.")
    else:
        answers = f"{typical.ANSWER_TOKENS} tokens for an answer, "
        answers += f"or {typical.FIELD_TOKENS} for each field of a schema"
        if found.past.runs:
            answers = f"answers as long as in {runs} of other versions of this workflow"
        said += [
            f"The usual cost is a guess: a token for {typical.USUAL_BYTES_PER_TOKEN} bytes of a prompt, "
            f"and {answers}.",
            "It has every step run that may, loops take all their rounds, and routers their dearest model.",
            "For a measured figure, do a few rows with --limit 20, and ask again.",
        ]
    if found.uses_the_cache:
        said.append("It does not look in the cache, so answers that are there already may make it less.")
    if found.unforeseen:
        said.append(
            f"It leaves out any calls from the Python steps: {one_line(', '.join(found.unforeseen), 200)}."
        )
    if found.unpriced:
        said.append(f"No price is known for {', '.join(found.unpriced)}.")
    marked, unmarked = (found.usual(Levers(prompt_cache=on, tier="batch")) for on in (True, False))
    if marked < unmarked:
        said.append("It takes each call to find its prompt cached, which in a batch job is not promised.")
    return [*said, "The ceiling is that of `tuppence estimate` for each row, with no answer from a cache."]


def _document(found: Forecast, left: int | None) -> JsonObject:
    def usd(nano: int) -> float | None:
        return None if found.unpriced and not nano else to_usd(nano)

    alternatives: list[Json] = [
        {
            **{name: value for name, value in levers._asdict().items() if value is not None},
            "usual_usd": usd(nano),
        }
        for levers, nano in found.alternatives()
    ]
    return {
        "duplicates": found.duplicates,
        "usual_usd": usd(found.usual(Levers())),
        "cost_basis": "partial" if found.unpriced else "estimated",
        "guess": not found.past.inputs,
        "earlier_runs": found.past.runs,
        "reasoning_usd": to_usd(found.on_reasoning),
        "alternatives": alternatives,
        "ceiling_usd": None if found.reasons else to_usd(found.ceiling),
        "reasons": [reason for reason, _ in found.reasons.most_common(100)],
        "budget_usd": None if left is None else to_usd(left),
        "assumptions": list(_assumptions(found)),
    }
