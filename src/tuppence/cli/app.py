"""The list of commands, by task. Only the command that is run is imported."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tuppence import __version__

# Each command's module and summary. The module has a function of the command's name, or an `app` with
# subcommands. It may also have `SETTINGS`, which are arguments of `Typer.command`.
TASKS = {
    "Cap the bill of an app that you have": {
        "exec": ("exec.command", "Run an app with its model calls capped and recorded."),
        "serve": ("serve", "Serve the gateway, your workflows and the dashboard."),
        "keys": ("keys", "Create, list and revoke the keys of a server's clients."),
    },
    "Write a workflow": {
        "init": ("files", "Copy an example into a folder of your own."),
        "check": ("files", "Report what is wrong with a workflow or a configuration."),
        "graph": ("files", "Draw a workflow as Mermaid or SVG."),
        "schema": ("files", "Print the JSON Schema of workflow files, for an editor."),
        "estimate": ("costs.estimate", "Show the most that a run can cost."),
    },
    "Run a workflow": {
        "run": ("runs.running", "Run it once."),
        "batch": ("batch.command", "Run it on each row of a file."),
        "chat": ("runs.chat", "Talk to it."),
        "runs": ("runs.history", "List runs, the newest first."),
        "show": ("runs.history", "Show a run's steps, costs and calls."),
        "resume": ("runs.running", "Go on with a run that stopped, repeating no finished call."),
        "rerun": ("runs.running", "Run again, paying only for the calls that changed."),
        "cancel": ("runs.running", "Stop a run, in whichever process it is."),
    },
    "Review results": {
        "approvals": ("runs.approving", "List the requests that wait for a person."),
        "approve": ("runs.approving", "Approve a request, with any corrections, and carry the run on."),
        "reject": ("runs.approving", "Reject a request."),
        "feedback": ("feedback", "Score, correct or comment on a run or a call."),
        "export": ("export", "Write runs and calls, with their feedback, as rows."),
        "eval": ("eval.command", "Score a workflow on the rows of a file."),
    },
    "See and cut costs": {
        "costs": ("costs.totals", "Show what was spent."),
        "budgets": ("costs.budgets", "Show how much of each budget is left."),
        "savings": ("costs.savings", "Show what has been saved, and what more could be."),
        "students": ("costs.students", "Show how much each student answers, and how well."),
        "reprice": ("costs.reprice", "Show what recorded calls would cost on other models."),
        "optimize": ("optimize.command", "Find the cheapest models that keep the quality."),
        "router": ("optimize.router", "Fit, measure and ask learned routers."),
    },
    "Operate": {
        "worker": ("worker", "Execute the runs that are sent to a cluster."),
        "prune": ("runs.history", "Delete old runs and cached answers, and shrink the store."),
        "erase": ("erase", "Delete all that is stored for one customer."),
        "copy": ("copy", "Copy the store's whole history into another database."),
    },
}
_MODULES = {name: module for commands in TASKS.values() for name, (module, _) in commands.items()}


class _Commands(Mapping[str, Any]):
    """Typer keeps the types of its commands and formatters private, hence Any."""

    def __getitem__(self, name: str) -> Any:
        module = import_module(f"tuppence.cli.{_MODULES[name]}")
        parent = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)
        if function := getattr(module, name, None):
            parent.command(**getattr(module, "SETTINGS", {}))(function)
        else:
            parent.add_typer(module.app, name=name)
        return typer.main.get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class _ByTask(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULES)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _MODULES))
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])


app = typer.Typer(
    cls=_ByTask,
    help="Cap and cut what you spend on language models, in the app that you have or in a workflow.",
    epilog="`tuppence COMMAND --help` describes a command.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"tuppence {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass
