"""The order in which an app's spans followed each other."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_WIDEST = 32  # names that one span can follow, so that two wide stages do not multiply


class TimedSpan(NamedTuple):
    started_at: float
    ended_at: float
    id: str
    parent: str | None
    name: str
    is_step: bool  # not another app's, nor a model call that counts as part of its parent


def transitions(spans: Sequence[TimedSpan]) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]]:
    """In one trace, how often a step came first inside another, and how often one came right after one."""
    by_id, siblings = {span.id: span for span in spans}, defaultdict[str | None, list[TimedSpan]](list)
    nearest: dict[str | None, str | None] = {span.id: span.id for span in spans if span.is_step}

    def step_at(id: str | None) -> str | None:
        passed = set()  # a sender's ids may form a loop
        while id in by_id and id not in nearest and id not in passed:
            passed.add(id)
            id = by_id[id].parent
        nearest.update(dict.fromkeys(passed, found := nearest.get(id)))
        return found

    for span in sorted(span for span in spans if span.is_step):
        siblings[step_at(span.parent)].append(span)
    enters, follows = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for outer, group in siblings.items():
        running: list[tuple[float, float, str]] = []
        last: dict[str, float] = {}  # the steps that have ended with nothing wholly after them, and when
        for span in group:
            while running and running[0][0] <= span.started_at:
                ended_at, started_at, name = heapq.heappop(running)
                last = {other: at for other, at in list(last.items())[1 - _WIDEST :] if at > started_at}
                last[name] = ended_at
            follows.update((name, span.name) for name in last)
            if outer and not last:
                enters[by_id[outer].name, span.name] += 1
            heapq.heappush(running, (span.ended_at, span.started_at, span.name))
    return enters, follows
