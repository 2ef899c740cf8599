"""Where a run is sent. It is kept in the run's row, so it holds no key: those come from the environment."""

import json
from typing import NamedTuple

from tuppence.errors import UsageError
from tuppence.store.store import Store

_PREFIX = "temporal "


class Placement(NamedTuple):
    address: str
    namespace: str
    task_queue: str

    @classmethod
    def parse(cls, stored: str | None) -> "Placement | None":
        if not stored or not stored.startswith(_PREFIX):
            return None
        return cls(*json.loads(stored.removeprefix(_PREFIX)))

    @property
    def stored(self) -> str:
        return _PREFIX + json.dumps(self)

    def serves(self, stored: str | None) -> bool:
        """Machines may know one server by different addresses, so the address is not compared."""
        other = self.parse(stored)
        return other is not None and other[1:] == self[1:]


def require_shared(store: Store) -> None:
    if not store.backend.shared:
        raise UsageError(
            "a cluster needs a database that all its workers reach. "
            "Name one with --db postgresql://... or TUPPENCE_DB"
        )
