"""`tuppence chat`: each line is a run, and the runs are the turns of one conversation."""

import contextlib
import sys

from typer import Exit

from tuppence.cli import options as o
from tuppence.cli.streams import reader_has_left
from tuppence.cli.terminal import cost, say, seconds, warn
from tuppence.status import Status


def chat(
    workflow: o.WorkflowFile,
    conversation: o.Conversation = None,
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    budget: o.Budget = None,
    attribute: o.Attributes = None,
    env_file: o.EnvFile = None,
    db: o.Db = None,
) -> None:
    """Talk to a workflow. Each message is a run; Ctrl-D ends the conversation."""
    from tuppence.cli.display import report
    from tuppence.cli.runs.driving import EXIT_CODES, Driver
    from tuppence.engine.conversation import reply_of
    from tuppence.engine.start import Start, new_run_id
    from tuppence.store.store import open_store

    o.load_env(env_file)
    definition = o.load(workflow, o.overrides(config, model, assign, var))
    conversation, attributes = conversation or new_run_id(), o.pairs("--attribute", attribute)
    if person := sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` line editing)
    warn(f"Conversation {conversation}. Ctrl-D leaves it; --conversation {conversation} comes back to it.")
    exit_code = 0
    with open_store(db) as store, contextlib.suppress(EOFError):
        while not reader_has_left():
            if not (message := o.typed(input("\n> " if person else "")).strip()):
                continue
            start = Start(message, budget=budget, attributes=attributes, conversation=conversation)
            turn, result = Driver(db, quiet=True).execute(store, lambda run: run.start(definition, start))  # noqa: B023
            if result.status == Status.COMPLETED:
                say(report.pretty(reply_of(result.output)))
            report.advise(result, db, with_error=True, run=turn)
            models = dict.fromkeys(model for used in turn.progress.agents.values() for model in used)
            spent = cost(turn.progress.spend.money)
            warn(f"({', '.join([seconds(result.duration_s), spent, *models])})")
            exit_code = EXIT_CODES.get(result.status, 1)
    raise Exit(exit_code)
