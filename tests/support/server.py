"""A Tuppence server on a free loopback port.

    with serving(flow, "path/to/workflow.yaml", db=path) as server:    # in a thread of this process
        server.http.post("/v1/runs", json={"workflow": "test", "input": "hi"})
        server.url, server.service

    with serving_process("workflow.yaml", "--db", path) as server:     # `tuppence serve` itself
        server.process.kill()

`http` is a client that has the base URL, and the key if there is one.
"""

import contextlib
import os
import re
import threading
from dataclasses import dataclass
from subprocess import Popen

import httpx2

from tests.support.commands import spawn, until
from tuppence import Workflow
from tuppence.server.gateway.gateway import Gateway
from tuppence.server.listener import HttpServer, bind, url_of
from tuppence.server.service import Service
from tuppence.store.store import open_store
from tuppence.workflow.loading.configuration import read_gateway


@dataclass
class Serving:
    url: str
    http: httpx2.Client
    service: Service | None = None
    process: Popen | None = None

    def settled(self, run_id):
        """A run's JSON once it has stopped by itself."""

        def stopped():
            run = self.http.get(f"/v1/runs/{run_id}").json()
            return run["status"] not in ("pending", "running", "interrupted") and run

        return until(stopped)


@contextlib.contextmanager
def serving(*workflows, db=None, api_key=None, grace=0, config=None, **limits):
    """Each workflow is a `Workflow`, a `Definition` or a path. `config` has a `gateway`: a file or a list."""
    loaded = [Workflow.load(w) if isinstance(w, str | os.PathLike) else w for w in workflows]
    definitions = [w._definition() if isinstance(w, Workflow) else w for w in loaded]
    with open_store(db) as store, bind("127.0.0.1", 0, api_key) as listening:
        service, url = Service(store, definitions, **limits), url_of(listening)
        files = config if isinstance(config, list) else [config]
        gateway = config and Gateway.of(store, read_gateway(files), files)
        server = HttpServer(service, api_key, grace, gateway)
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            assert server.started
            with _client(url, api_key) as http:
                yield Serving(url, http, service)
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def serving_process(*args, **options):
    with spawn("serve", *args, "--port", 0, **options) as process:
        try:
            said = ""
            while not (found := re.search(r"http://\S+:\d+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            with _client(found[0], None) as http:
                yield Serving(found[0], http, process=process)
        finally:
            process.kill()


def _client(url, api_key):
    headers = {"Authorization": f"Bearer {api_key}".encode()} if api_key else {}
    return httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
