"""The processes that use a store, and whether they still live."""

import contextlib
import os
import secrets
import socket
import time
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path

import psutil

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import replacing
from tuppence.store.database.overlap import holding

LEASE_S = 30.0
JOB = "job"  # the owner of a call in a provider's batch job. It is no process, so it never dies

_RENEW = replacing("owners", ("id", "lease_until"))
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_HERE: "weakref.WeakValueDictionary[str, Owner]" = weakref.WeakValueDictionary()


class Owner:
    """One process, with its lease on the runs, batches and calls that it has in hand in one store."""

    def __init__(self) -> None:
        self.id = f"{_machine()} {os.getpid()} {_birth(psutil.Process())} {secrets.token_hex(4)}"
        self.leased: dict[str, Callable[[], None]] = {}  # by id, each with what to call when it has mail
        self._renew_at = 0.0
        self._renewed_for = ""
        _HERE[self.id] = self

    def lease(self, db: Connection, id: str, on_mail: Callable[[], None] = lambda: None) -> None:
        # With others in hand the store is already renewing it, unless this write was undone and runs again.
        if self.lease_due() and (not self.leased or id == self._renewed_for):
            self._renewed_for = id
            self.renew(db)
        self.leased[id] = on_mail

    def let_go(self, id: str) -> None:
        self.leased.pop(id, None)

    def lease_due(self) -> bool:
        return time.time() >= self._renew_at

    def renew(self, db: Connection) -> None:
        holding(db).execute(_RENEW, (self.id, time.time() + LEASE_S))

    def renewed(self) -> None:
        self._renew_at = time.time() + LEASE_S / 6


def is_alive(db: Connection, owner: str | None, id: str) -> bool:
    """Whether an owner still has this run, batch or call in hand.

    For a process on this machine, the process table tells. For one elsewhere, its lease does.
    """
    if owner is None or owner == JOB:
        return owner == JOB
    machine, pid, birth, _ = owner.rsplit(" ", 3)
    if machine != _machine():
        lease = holding(db).execute("SELECT lease_until FROM owners WHERE id = ?", (owner,)).fetchone()
        return bool(lease and lease[0] > time.time())
    if int(pid) == os.getpid():
        return owner in _HERE and id in _HERE[owner].leased
    try:
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE and abs(_birth(process) - float(birth)) < 1.5
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def describe(owner: str) -> str:
    machine, pid, _, _ = owner.rsplit(" ", 3)
    return f"process {pid} on {machine.partition('/')[0]}"


@cache
def _machine() -> str:
    """Containers and cloned machines can share a host name while each has its own process numbers."""
    namespace = boot = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    with contextlib.suppress(OSError):
        boot = _BOOT_ID.read_text()[:8]
    return f"{socket.gethostname()}/{namespace}{boot}"


def _birth(process: psutil.Process) -> float:
    """When a process began, which tells it from a later one that is given the same number.

    On Linux this is counted from boot, because the absolute time shifts when the clock is set.
    """
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)
