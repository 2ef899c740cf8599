"""The `exec` command."""

import os
import secrets
import socket
import time
from typing import Annotated

import typer
from typer import Argument, Option

from tuppence.cli import options as o
from tuppence.cli.logs import log_to_stderr
from tuppence.cli.serve import allow_open_files
from tuppence.cli.terminal import warn
from tuppence.errors import UsageError

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}  # the program's flags follow its name


def exec(
    command: Annotated[
        list[str], Argument(metavar="-- PROGRAM [ARGUMENT]...", help="The app, as you usually start it.")
    ],
    budget: Annotated[float | None, Option(metavar="USD", help="The most that its calls may cost.")] = None,
    config: o.Configs = None,
    attribute: o.Attributes = None,
    env_file: o.EnvFile = None,
    db: o.Db = None,
) -> None:
    """Run an existing app with its model calls capped and recorded.

    Only calls that follow OPENAI_BASE_URL or ANTHROPIC_BASE_URL are seen, as the official SDKs' do.
    """
    from tuppence.cli.exec import child, environment, report
    from tuppence.money import MAX_USD, to_nano
    from tuppence.store.clients.keys import new_secret
    from tuppence.store.spending import accounts
    from tuppence.store.spending.spend import Selection
    from tuppence.store.store import open_store
    from tuppence.workflow.loading.configuration import read_gateway

    if budget is not None and not 0 <= budget <= MAX_USD:
        raise UsageError(f"--budget must be an amount in dollars, from 0 to {MAX_USD:,}")
    inherited, id, secret = dict(os.environ), secrets.token_hex(6), new_secret()
    attributes = o.pairs("--attribute", attribute) | {"exec": id}
    o.load_env(env_file)
    configuration = read_gateway(config or (), served=False)
    if unheeded := configuration.only_for_runs():
        if budget is None and not configuration.every_budget:  # the app would spend with no cap at all
            raise UsageError(f"{unheeded[0]}, or give --budget")
        warn(f"warning: {unheeded[0]}")
    app, payers = child.name_of([*map(o.typed, command)]), []
    if budget is not None:
        payers = [accounts.Account(f"exec {id}", to_nano(budget), called="the budget of `tuppence exec`")]
    log_to_stderr()
    with socket.create_server(("127.0.0.1", 0)) as listening, open_store(db) as store:
        store.write_sync(lambda tx: None)  # a database that cannot be used is refused before the app starts
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        variables = environment.redirect(inherited, command, configuration, url, secret)
        selection = Selection(time.time(), workflow=app, attributes=(("exec", id),))
        with child.running(command, variables) as process:
            # Its first call waits at the socket while these load.
            from tuppence.server.gateway.private import PrivateGateway

            allow_open_files()
            gateway = PrivateGateway(store, configuration, config or (), app, secret, payers, attributes)
            gateway.serve(listening, until=process.wait)
        report.summarise(store, selection, payers, gateway.requests, gateway.errors)
        store.write_sync(lambda tx: accounts.delete(tx, payers))
    raise typer.Exit(child.exit_code(process))
