import asyncio
import secrets
import threading

import pytest

from tests.support.temporal import Temporal, Worker
from tuppence.cluster.client import Cluster, placement_for
from tuppence.engine import stored
from tuppence.engine.start import Start
from tuppence.store.store import open_store
from tuppence.workflow.definition import Overrides
from tuppence.workflow.loading import load


@pytest.fixture
def database():
    return "postgres"


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


class Rig:
    """One test's task queue, and its workers."""

    def __init__(self, temporal, folder):
        self.temporal, self.folder, self.workers = temporal, folder, []
        self.placement = placement_for(temporal.address, None, None)
        self.flag = "--temporal", temporal.address

    def start(self, *args, count=1, **options):
        for _ in range(count):
            log = self.folder / f"worker-{len(self.workers)}.log"
            self.workers.append(Worker(self.temporal, log, *args, **options))
        return [worker.ready() for worker in self.workers[-count:]]

    def submit(self, path, *inputs, send=True, **start):
        """Each run's id is its input."""
        definition = load(path, Overrides())
        starts = [Start(text, text, placement=self.placement.stored, **start) for text in inputs]

        async def send_all():
            cluster = Cluster(self.placement)
            for run_id in inputs:
                await cluster.send(run_id, wake=False)

        with open_store() as store:
            store.write_sync(lambda db: [stored.submit(db, definition, start) for start in starts])
        if send:
            asyncio.run(send_all())

    def history(self, run_id):
        async def fetch():
            client = await Cluster(self.placement).connect()
            return await client.get_workflow_handle(f"{self.placement.task_queue}/{run_id}").fetch_history()

        return asyncio.run(fetch()).events


@pytest.fixture
def cluster(db, temporal, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", secrets.token_hex(6))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-profile.toml"))
    yield (rig := Rig(temporal, tmp_path))
    for worker in rig.workers:
        worker.kill()
    assert not [worker.said for worker in rig.workers if "Traceback" in worker.said]


class Barrier(threading.Event):
    """A provider's script that echoes, and keeps back its answers to some prompts until it is set."""

    def __init__(self):
        super().__init__()
        self.holds = lambda prompt: prompt.startswith("second")
        self.held = []

    async def __call__(self, asked):
        if self.holds(asked.prompt):
            self.held.append(asked.prompt)
            while not self.is_set():
                await asyncio.sleep(0.05)
        return asked.prompt


@pytest.fixture
def barrier():
    return Barrier()
