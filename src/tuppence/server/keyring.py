"""The store's named keys, kept in memory so that checking one does not read the store."""

import asyncio
import math
import time

from tuppence.errors import StoreError
from tuppence.store.clients import keys
from tuppence.store.clients.keys import NamedKey
from tuppence.store.database.backend import Connection
from tuppence.store.store import Store

TRUSTED_S = 1.0  # what was read longer ago than this is not used, so a revoked key works no longer
TRUSTED_EMPTY_S = 0.2  # the first key closes an open server, which should not take long
GAP_S = 0.05  # between two reads, however many unknown keys arrive
PATIENCE_S = 10.0


class Keyring:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_hash: dict[str, NamedKey] = {}
        self._revision = 0
        self._read_at = self._tried_at = -math.inf  # when the last good read began, and the last of any kind
        self._reading: asyncio.Task[StoreError | None] | None = None
        self._any_created = False

    async def any_created(self) -> bool:
        if not self._any_created:
            await self._keep_within(TRUSTED_EMPTY_S)
        return self._any_created

    async def find(self, secrets: list[bytes]) -> NamedKey | None:
        """The key of one of these secrets. One that works comes before one that is revoked or expired."""
        hashes = [keys.hash_of(secret) for secret in secrets if secret.startswith(keys.PREFIX.encode())]
        if not hashes:
            return None
        arrived = time.monotonic()
        await self._keep_within(TRUSTED_S)
        if not (key := self._known(hashes)) or key.status != "active":  # it may have been created just now
            await self._read_since(arrived)
            return self._known(hashes)
        return key

    def _known(self, hashes: list[str]) -> NamedKey | None:
        key = None
        for hash in hashes:
            if (key := self._by_hash.get(hash, key)) and key.status == "active":
                break
        return key

    async def _keep_within(self, trusted: float) -> None:
        """While requests keep coming, the keys are read ahead of need and nobody waits."""
        now = time.monotonic()
        if now - self._read_at > trusted:
            await self._read_since(now - trusted)
        elif now - self._read_at > trusted / 2:
            self._start_reading()

    async def _read_since(self, moment: float) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while self._read_at < moment:
            done, _ = await asyncio.wait([self._start_reading()], timeout=deadline - time.monotonic())
            if error := done.pop().result() if done else StoreError("the database does not answer"):
                raise StoreError(str(error))

    def _start_reading(self) -> asyncio.Task[StoreError | None]:
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        return self._reading

    async def _read(self) -> StoreError | None:
        def changed(db: Connection) -> tuple[int, list[NamedKey] | None]:
            return (revision := keys.revision(db)), None if revision == self._revision else keys.listed(db)

        await asyncio.sleep(max(0, self._tried_at + GAP_S - time.monotonic()))
        self._tried_at = time.monotonic()
        try:
            self._revision, found = await self._store.read(changed)
        except StoreError as error:
            return error
        if found is not None:
            self._by_hash = {key.hash: key for key in found}
            self._any_created |= bool(found)
        self._read_at = self._tried_at
        return None
