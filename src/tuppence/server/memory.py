"""Memory that bodies on their way in or out share. A client that dawdles gives way to one that needs room."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

STRIDE, STRIDE_S = 2**20, 5.0  # a transfer is slow once it has taken this long over its next stride


class MemoryPool:
    def __init__(self, size: int) -> None:
        self.size, self.held = size, 0
        self.under_way: dict[Transfer, None] = {}  # the one whose last stride is longest ago comes first

    def make_way(self, amount: int) -> bool:
        """Whether there is room, once slow transfers have been cut off. One alone always has room."""
        if self.held + amount > self.size:
            slow, before = [], time.monotonic() - STRIDE_S
            for transfer in self.under_way:
                if transfer.strode_at > before:
                    break
                slow.append(transfer)
            for transfer in slow:
                if self.held + amount > self.size:
                    transfer.cut_off()
        return self.held + amount <= self.size or not self.held


class Transfer:
    """One body's share of a room."""

    __slots__ = ("_moved", "_timeout", "held", "is_cut_off", "room", "strode_at")

    def __init__(self, room: MemoryPool) -> None:
        self.room, self.held, self.is_cut_off = room, 0, False
        self.strode_at, self._moved = time.monotonic(), 0
        self._timeout: asyncio.Timeout | None = None

    def hold(self, amount: int) -> bool:
        if not self.room.make_way(amount):
            return False
        self.held += amount
        self.room.held += amount
        return True

    def moved(self, amount: int, more: bool) -> None:
        """A transfer that is over keeps what it holds, and is no longer cut off."""
        self._moved += amount
        if not more or self._moved >= STRIDE:
            self.room.under_way.pop(self, None)
        if more and self.held and self not in self.room.under_way:
            self.room.under_way[self] = None
            self.strode_at, self._moved = time.monotonic(), 0

    async def wait(self, client: Awaitable[T], patience: float) -> T:
        """Raises TimeoutError if the client takes too long, or its room is needed."""
        try:
            async with asyncio.timeout(patience) as self._timeout:
                result = await client
        finally:
            self._timeout = None
        if self.is_cut_off:
            raise TimeoutError
        return result

    def cut_off(self) -> None:
        if self._timeout and not self._timeout.expired():  # otherwise the wait is not the client's fault
            self._timeout.reschedule(0)
            self.is_cut_off = True
            self.release()

    def release(self) -> None:
        self.room.under_way.pop(self, None)
        self.room.held -= self.held
        self.held = 0
