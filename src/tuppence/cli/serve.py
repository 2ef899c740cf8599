"""`tuppence serve`: the HTTP API and the dashboard."""

import contextlib
import gc
import os
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tuppence.cli import options as o
from tuppence.cli.logs import log_to_stderr
from tuppence.cli.terminal import warn
from tuppence.errors import UsageError
from tuppence.status import Status

OPEN_FILES = 10_240  # each run may hold its client's connection and its provider's
_STDOUT = 1
_SHARED = ". Options apply to every workflow; for one alone, use a tuppence.yaml in its own folder"


def serve(
    workflows: Annotated[
        list[Path] | None,
        Argument(metavar="[WORKFLOW]...", help="The workflows that clients may run: files or folders."),
    ] = None,
    host: Annotated[
        str,
        Option(metavar="ADDRESS", help="Any but a loopback address needs a named key or TUPPENCE_API_KEY."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="NUMBER", min=0, max=65535, help="0 picks a free one.")] = 8080,
    reload: Annotated[
        bool, Option("--reload", help="Serve a workflow's files anew whenever they are edited.")
    ] = False,
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    temporal: o.Temporal = None,
    namespace: o.Namespace = None,
    task_queue: o.TaskQueue = None,
    retention: o.Retention = None,
    log_format: o.LogFormat = "text",
    no_request_log: Annotated[
        bool, Option("--no-request-log", help="Print no line for each request.")
    ] = False,
    env_file: o.EnvFile = None,
    db: o.Db = None,
) -> None:
    """Serve workflows and the gateway, take in traces, and show the dashboard."""
    import asyncio

    from tuppence.cluster.routed import reach
    from tuppence.engine.model_warnings import review_configuration
    from tuppence.engine.start import Start
    from tuppence.server.gateway.gateway import Gateway
    from tuppence.server.listener import HttpServer, bind, is_public, url_of
    from tuppence.server.monitoring.request_log import RequestLog
    from tuppence.server.service import Service
    from tuppence.store.clients import keys
    from tuppence.store.store import open_store
    from tuppence.workflow.loading.configuration import has_gateway, has_moves, read_gateway, read_prices

    kept_for = o.retention(retention)
    o.load_env(env_file)
    api_key = os.environ.get("TUPPENCE_API_KEY", "").strip() or None
    definitions, laid_over = [], o.overrides(config, model, assign, var)
    for file in workflows or ():
        try:
            definitions.append(o.load(file, laid_over))
            Start().rows(definitions[-1], Status.PENDING)  # refused now, and not at each request
        except UsageError:
            if len(workflows or ()) > 1:
                warn(f"note: {file} cannot be served{_SHARED if config or model or assign or var else ''}")
            raise
    prices = read_prices(config) if config else None
    configuration = read_gateway(config, beside=definitions) if config and has_gateway(config) else None
    if config and not (configuration or definitions) and has_moves(config):
        warn("warning: `assign` moves nothing, as no file has a `gateway`. Give its file with --config too")
    for warning in review_configuration(configuration) if configuration else ():
        warn(f"warning: {warning}")
    log_to_stderr(log_format == "json")
    allow_open_files()
    with open_store(db) as store, contextlib.ExitStack() as closing:
        named_keys = store.read_sync(keys.revision) > 0
        listening = closing.enter_context(bind(host, port, api_key, named_keys))
        if cluster := o.placement(temporal, namespace, task_queue):
            asyncio.run(reach(store, cluster))
        service = Service(
            store, definitions, cluster=cluster, prices=prices, retention=kept_for, reload=reload
        )
        store.write_sync(lambda tx: None)  # a database that cannot be used is refused now
        gateway = Gateway.of(store, configuration, config) if config and configuration else None
        requests = None if no_request_log else RequestLog(_STDOUT, log_format == "json")
        server = HttpServer(
            service, api_key, gateway=gateway, public=is_public(listening), request_log=requests
        )
        served = [*service.workflows, *(["the gateway"] if gateway else [])]
        warn(f"Serving {', '.join(served) or 'the dashboard'} at {url_of(listening)}")
        asks_for_key = bool(api_key) or named_keys
        if gateway:
            warn(_for_apps(url_of(listening), asks_for_key, db))
        if gateway or (is_public(listening) and not api_key):
            warn(_for_the_dashboard(bool(api_key), asks_for_key, db))
        # A batch of spans is thousands of objects, which by default are scanned again and again.
        gc.set_threshold(20_000)
        gc.freeze()
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listening])


def _for_apps(url: str, asks_for_key: bool, db: str | None) -> str:
    url = re.sub(r"//(0\.0\.0\.0|\[::]):", "//THIS_MACHINE:", url)
    key = "KEY" if asks_for_key else "anything"
    return (
        "To send an app's calls through the gateway, set:\n"
        f"  OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY={key}\n"
        f"  ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY={key}\n"
        + ("Get a KEY for each app" if asks_for_key else "No key is asked for until you create the first,")
        + f" with: {o.command('keys create NAME', db)}"
    )


def _for_the_dashboard(has_admin_key: bool, asks_for_key: bool, db: str | None) -> str:
    return (
        f"The dashboard {'asks' if asks_for_key else 'will then ask'} you to sign in with a key. "
        + ("Give TUPPENCE_API_KEY, or get one" if has_admin_key else "Get one")
        + f" with: {o.command('keys create me --role admin', db)}"
    )


def allow_open_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
