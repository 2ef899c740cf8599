"""Commands that execute a run, or stop one."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tuppence.cli import options as o
from tuppence.cli.terminal import say, say_json, warn
from tuppence.errors import UsageError
from tuppence.status import Status

if TYPE_CHECKING:
    from tuppence.workflow.definition import Step

CANCEL_WAIT_S = 10


def run(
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
    run_id: Annotated[str | None, Option(metavar="ID", help="Name the run yourself.")] = None,
    conversation: o.Conversation = None,
    attribute: o.Attributes = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Ask the models again, and replace their cached answers.")
    ] = False,
    temporal: o.Temporal = None,
    namespace: o.Namespace = None,
    task_queue: o.TaskQueue = None,
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Run a workflow."""
    from tuppence.cli.runs.driving import Driver
    from tuppence.engine.start import Start

    o.load_env(env_file)
    definition = o.load(workflow, o.overrides(config, model, assign, var))
    given = o.run_input(input, input_json, input_file, file)
    attributes = o.pairs("--attribute", attribute)
    if (
        not file
        and (input, input_json, input_file) == (None, None, None)
        and any(map(_reads_input, definition.steps))
    ):
        warn("note: the input is empty. Give it after the workflow's name, or pipe it to --input-file -")
    since = time.time() if fresh else None
    start = Start(given, run_id, budget, attributes=attributes, conversation=conversation, fresh_since=since)
    to = o.placement(temporal, namespace, task_queue)
    Driver(db, as_json, quiet, to).report(lambda run: run.start(definition, start))


def _reads_input(step: "Step") -> bool:
    from tuppence.workflow.templates import names_in

    if step.input is None:
        return step.kind == "agent" and not step.depends_on and step.for_each is None
    return "input" in names_in(step.input)


def resume(
    run_id: o.RunId,
    budget: o.Budget = None,
    local: Annotated[bool, Option("--local", help="Take it off its cluster, and execute it here.")] = False,
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Go on with a run that stopped, repeating no finished call."""
    from tuppence.cli.runs.driving import Driver
    from tuppence.cluster.routed import withdraw
    from tuppence.store.store import open_store

    o.load_env(env_file)
    if local:
        with open_store(o.existing(db)) as store:
            store.write_sync(lambda tx: withdraw(tx, run_id))
    Driver(o.existing(db), as_json, quiet).report(lambda run: run.resume(run_id, budget=budget))


def rerun(
    run_id: o.RunId,
    workflow: Annotated[
        Path | None, Argument(metavar="[WORKFLOW]", help="Default: the run's file, as it is now.")
    ] = None,
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    budget: o.Budget = None,
    ask_again: Annotated[
        bool, Option("--ask-again", help="Ask for each approval again, even if nothing has changed.")
    ] = False,
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: o.Quiet = False,
) -> None:
    """Run again on the same input, paying only for calls that changed."""
    from tuppence.cli.runs.driving import Driver
    from tuppence.engine.stored import StoredRun
    from tuppence.store.store import open_store

    o.load_env(env_file)
    with open_store(o.existing(db)) as store:
        earlier = store.read_sync(lambda tx: StoredRun.load(tx, run_id))
    if not (file := workflow or earlier.definition.file):
        raise UsageError(
            f"run {run_id} was not made from a file. Name a workflow, or use flow.rerun in Python"
        )
    definition = o.load(
        Path(file), o.overrides(config, model, assign, var, under=earlier.definition.overrides)
    )
    Driver(db, as_json, quiet).report(
        lambda run: run.start(definition, earlier.again(definition, budget, ask_again))
    )


def cancel(
    run_id: Annotated[
        str,
        Argument(metavar="RUN", callback=o.typed, help="A run's id, or a batch's for all its waiting rows."),
    ],
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Stop a run, in whichever process it is. It can be resumed."""
    from tuppence.cli.runs import cancelling
    from tuppence.engine import stored
    from tuppence.store.store import open_store

    o.load_env(env_file)
    with open_store(o.existing(db)) as store:
        if cancelling.is_a_batch(store, run_id):
            cancelling.cancel_batch(store, run_id, db, as_json)
            return
        patience = time.monotonic() + CANCEL_WAIT_S
        while (status := store.write_sync(lambda tx: stored.cancel(tx, run_id))) == Status.RUNNING:
            if time.monotonic() > patience:
                break
            time.sleep(0.2)
        cancelling.cancel_jobs_of_run(store, run_id, db)
    if as_json:
        say_json({"run_id": run_id, "status": status})
    elif status == Status.CANCELLED:
        say(f"Run {run_id} is cancelled.")
    elif status == Status.RUNNING:
        warn(f"Run {run_id} has not answered yet. It will stop as soon as its process reads the request.")
    else:
        warn(f"Run {run_id} had already {status}, so there was nothing to cancel.")
    if status == Status.RUNNING:
        raise Exit(1)
