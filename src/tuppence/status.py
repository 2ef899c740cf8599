"""Where a run or a step stands."""

from enum import StrEnum
from typing import Literal


class Status(StrEnum):
    """Users' programs are given the plain value, so that it prints and serialises as text."""

    PENDING = "pending"
    RUNNING = "running"
    WAITING = "waiting"  # for a person, or for a provider's batch job
    OVER_BUDGET = "over_budget"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"  # its process died or left
    SKIPPED = "skipped"  # only a step
    BLOCKED = "blocked"  # only a step, when one that it depends on has failed


# The index of placed runs lists these in this order, and SQLite uses it only for the same list.
UNFINISHED = (Status.PENDING, Status.RUNNING, Status.INTERRUPTED)  # the run has not stopped by itself
PAUSED = (Status.WAITING, Status.OVER_BUDGET)
ENDED = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)

# A run's statuses, as flags and routes spell them.
RunStatus = Literal[
    "pending", "running", "waiting", "over_budget", "completed", "failed", "cancelled", "interrupted"
]
