"""The command that says what a run can cost before it is made."""

from typing import TYPE_CHECKING

from tuppence.cli import options as o
from tuppence.cli.terminal import counted, say, say_json, table
from tuppence.json_types import JsonObject
from tuppence.money import dollars, rounded_up, to_usd

if TYPE_CHECKING:
    from tuppence.costs.estimate.ceiling import Ceiling
    from tuppence.costs.estimate.usual import CostRange, UsualCost
    from tuppence.store.history.past_runs import EarlierTurns
    from tuppence.workflow.definition import Definition

WITH_TOOLS = (
    "An agent with tools takes all its `max_turns`, and its tools' results are as long as they may be: "
    "they fill the model's `context_window`, if that is known."
)


def estimate(
    workflow: o.WorkflowFile,
    input: o.Input = None,
    input_json: o.InputJson = None,
    input_file: o.InputFile = None,
    file: o.Files = None,
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    budget: o.Budget = None,
    conversation: o.Conversation = None,
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Show the most that a run can cost, and what earlier ones did. It makes no call."""
    from tuppence.agents.functions import jsonable
    from tuppence.costs.estimate.ceiling import ceilings
    from tuppence.costs.estimate.sizes import BYTES_PER_TOKEN
    from tuppence.engine.start import nano_budget

    o.load_env(env_file)
    definition = o.load(workflow, o.overrides(config, model, assign, var))
    given = jsonable(o.run_input(input, input_json, input_file, file), [])
    caps = (
        nano_budget(definition.budget if budget is None else budget),
        nano_budget(definition.daily_budget),
        *(entry.nano for entry in definition.budgets if entry.value_for(definition.metadata) is not None),
    )
    cap = min((cap for cap in caps if cap is not None), default=None)
    usual, earlier = _on_record(definition, conversation, db)
    whole, steps = ceilings(definition, given, earlier)
    assumptions = [
        "The ceiling has every call use its whole output limit, and every attempt fail and be billed.",
        f"It assumes that a token of an answer takes at most {BYTES_PER_TOKEN} bytes in a later prompt.",
        *([WITH_TOOLS] if any(owner.agent_of(step).tools for _, step, owner in definition.walk()) else []),
        *(["It is for an empty input; give the real one."] if given == "" else []),
    ]
    if as_json:
        document = {"workflow_id": definition.id, **_figures(whole, usual and usual.whole)}
        document |= {"budget_usd": cap and to_usd(cap), "earlier_runs": usual.runs if usual else 0}
        document["steps"] = [
            {"id": place, **_figures(step, usual and usual.steps[place])} for place, step in steps.items()
        ]
        say_json(document | {"assumptions": assumptions})
        return
    rows = [[place, *_cells(step, usual and usual.steps[place])] for place, step in steps.items()]
    header = ["step", "ceiling", "with no retry", *(["usual"] if usual else [])]
    say(table(header, [*rows, ["whole run", *_cells(whole, usual and usual.whole)]], right=header[1:]))
    say()
    _print_verdict(definition, whole, steps, cap)
    if usual:
        versions = "" if usual.same_version else " of other versions of this workflow"
        say(f"The usual range is from {counted(usual.runs, 'completed run')}{versions}.")
    else:
        say("There is no usual range until a run of this workflow has completed.")
    say("\n".join(assumptions))


def _on_record(
    definition: "Definition", conversation: str | None, db: str | None
) -> "tuple[UsualCost | None, EarlierTurns | None]":
    from tuppence.costs.estimate.usual import usual
    from tuppence.store.database.location import exists
    from tuppence.store.history.past_runs import earlier_turns
    from tuppence.store.store import open_store

    if not exists(db):
        return None, None
    with open_store(db) as store:
        found = store.read_sync(lambda tx: usual(tx, definition))
        if not conversation:
            return found, None
        return found, store.read_sync(lambda tx: earlier_turns(tx, definition.id, conversation))


def _print_verdict(
    definition: "Definition", whole: "Ceiling", steps: "dict[str, Ceiling]", cap: int | None
) -> None:
    from tuppence.engine.start import refuse_unpriced
    from tuppence.errors import UsageError

    if not whole.reasons:
        say(f"A run costs at most {dollars(rounded_up(whole.most))}.")
    else:
        say("A run has no ceiling. The figures marked + cover only what is known:")
        for place, step, _ in definition.walk():
            if (item := steps[place].per_item) and steps[place].reasons:
                say(f"  {place}: they are for one item, at {dollars(rounded_up(item))}")
            if step.kind not in ("steps", "workflow"):
                for reason in sorted(steps[place].reasons & whole.reasons):
                    say(f"  {place}: {reason}")
    if cap is None:
        if whole.reasons:
            say("Set a `budget`, or run with --budget, to cap it.")
        return
    try:
        refuse_unpriced(definition)
    except UsageError as error:
        say(f"The run would be refused: {error}")
        return
    if whole.reasons or cap < whole.most:
        say(f"Its budget stops it at {dollars(cap)}.")


def _cells(ceiling: "Ceiling", usual: "CostRange | None") -> list[str]:
    def amount(nano: int) -> str:
        most = dollars(rounded_up(nano))
        return most if not ceiling.reasons else f"{most} +" if nano else "unknown"

    cells = [amount(ceiling.most), amount(ceiling.no_retries)]
    return [*cells, " to ".join(dict.fromkeys(map(dollars, (usual.low, usual.high))))] if usual else cells


def _figures(ceiling: "Ceiling", usual: "CostRange | None") -> JsonObject:
    return {
        "ceiling_usd": None if ceiling.reasons else to_usd(ceiling.most),
        "without_retries_usd": None if ceiling.reasons else to_usd(ceiling.no_retries),
        "known_usd": to_usd(ceiling.most),
        **({} if ceiling.per_item is None else {"per_item_usd": to_usd(ceiling.per_item)}),
        "reasons": sorted(ceiling.reasons),
        "usual": usual and {f"{name}_usd": to_usd(cost) for name, cost in usual._asdict().items()},
    }
