"""What the runs on one event loop share for as long as any of them executes."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from tuppence.agents.mcp import McpServers
from tuppence.gate.gate import Gate
from tuppence.providers.connections import Connections
from tuppence.providers.prefixes.recent import RecentPrompts
from tuppence.providers.protocol import Model
from tuppence.store.store import Store
from tuppence.workflow.definition import ModelSpec

if TYPE_CHECKING:
    from tuppence.gate.student.students import Students

stand_ins: list[Model] = []  # the newest answers in place of every model; see tuppence.testing

_by_loop: dict[asyncio.AbstractEventLoop, "Resources"] = {}


class Resources:
    def __init__(self) -> None:
        self._gates: weakref.WeakValueDictionary[Store, Gate] = weakref.WeakValueDictionary()
        self.servers = McpServers()
        self.connections = Connections()
        self.lone_pools: set[str] = set()  # batches that have only one row to do
        self._recent = RecentPrompts()
        self._students: Students | None = None
        self._users = 0

    @property
    def students(self) -> "Students":
        if not self._students:
            from tuppence.gate.student.students import Students

            self._students = Students()
        return self._students

    def gate(self, store: Store) -> Gate:
        return self._gates.get(store) or self._gates.setdefault(
            store, Gate(store, self._connect, self.connections.forwarder, self._recent)
        )

    def _connect(self, spec: ModelSpec) -> Model:
        return stand_ins[-1] if stand_ins else self.connections.model(spec)


@contextlib.asynccontextmanager
async def shared_resources() -> AsyncIterator[Resources]:
    """A batch or a server holds this too, which keeps connections open between its runs."""
    loop = asyncio.get_running_loop()
    resources = _by_loop.get(loop) or _by_loop.setdefault(loop, Resources())
    resources._users += 1
    try:
        yield resources
    finally:
        resources._users -= 1
        if not resources._users:
            del _by_loop[loop]
            if resources._students:
                await resources._students.aclose()
            await resources.servers.aclose()
            await resources.connections.aclose()


def in_use() -> bool:
    """Whether a run is executing on the running event loop."""
    return asyncio.get_running_loop() in _by_loop
