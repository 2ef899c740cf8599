"""Works out how large a workflow will be with the files that it includes, before any of them is copied."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tuppence.errors import Fault, WorkflowError
from tuppence.workflow.documents import MAX_ALIASED, Map, Measurer
from tuppence.workflow.loading.layers import absolute, fault_at, steps_in
from tuppence.workflow.reading import Parsed, parse

MAX_STEPS = 100_000
MAX_NESTING = 20
HANDED_DOWN = ("models", "prices", "routers")


def workflow_file(path: str) -> Path:
    return Path(path, "workflow.yaml") if os.path.isdir(path) else Path(path)


def too_many_steps(step: Map, limit: str) -> Fault:
    message = f"the workflow has more than {limit} steps, counting included ones"
    return fault_at(step.places.get("id"), message)


@dataclass
class _Weight:
    """Of one copy of a file, with all that it includes."""

    data: Map
    inner: "list[_Weight]"
    steps: int = 0
    files: int = 0
    handed_down: int = 0
    values: int | None = None  # counted only for a file that is included again


class Expansion:
    """Each file is visited once, so the work does not grow with what the workflow would become."""

    def __init__(self, faults: list[Fault]) -> None:
        self.parsed: dict[Path, tuple[Parsed, list[Fault]]] = {}  # for the loader, which need not parse again
        self._faults = faults
        self._weights: dict[str, _Weight | None] = {}  # None while a file is being weighed, or if it is bad
        self._measurer = Measurer()
        self._added = 0

    def check(self, data: Map, aliased: int) -> None:
        """`aliased` is what aliases have added so far."""
        self._added = aliased
        if data.get("file"):
            self._weights[os.path.realpath(data["file"])] = None
        self._weigh(data, Path.cwd(), 0)

    def _weigh(self, data: Map, folder: Path, depth: int) -> _Weight:
        weight, shared = _Weight(data, []), [data.peek(key) for key in HANDED_DOWN]
        for _, step in steps_in(data, included=True):
            weight.steps += 1
            if inner := self._included(step, folder, depth + 1):
                copies = 1 + inner.files
                handed_down = copies * (sum(map(self._measurer.size, shared)) // 10)
                weight.inner.append(inner)
                weight.files += copies
                weight.steps += inner.steps + copies * (sum(map(len, shared)) // 10)
                weight.handed_down += handed_down
                self._add(handed_down, step)
            if weight.steps > MAX_STEPS:
                self._stop(too_many_steps(step, f"{MAX_STEPS:,}"))
        return weight

    def _included(self, step: Map, folder: Path, depth: int) -> _Weight | None:
        """None if there is no such file to count. The loader reports why."""
        if not isinstance(name := step.get("workflow"), str | Path) or depth > MAX_NESTING:
            return None
        if not os.path.isfile(file := workflow_file(absolute(name, folder))):
            return None
        if (real := os.path.realpath(file)) in self._weights:
            if known := self._weights[real]:
                self._add(self._values(known), step)
            return known
        self._weights[real] = None
        try:
            parsed = parse(file, faults := list[Fault]())
        except WorkflowError:
            return None
        self.parsed[file] = parsed, faults
        self._add(parsed.aliased, step, "aliases add more than {:,} values to the workflow's files", None)
        self._weights[real] = self._weigh(parsed.data, file.parent, depth)
        return self._weights[real]

    def _values(self, weight: _Weight) -> int:
        if weight.values is None:
            own = self._measurer.size(weight.data) + weight.handed_down
            weight.values = own + sum(map(self._values, weight.inner))
        return weight.values

    def _add(
        self,
        values: int,
        step: Map,
        message: str = "including files more than once adds more than {:,} values",
        hint: str | None = "include it once, in a step with `for_each`",
    ) -> None:
        self._added += values
        if self._added > MAX_ALIASED:
            self._stop(fault_at(step.places.get("workflow"), message.format(MAX_ALIASED), hint))

    def _stop(self, fault: Fault) -> NoReturn:
        raise WorkflowError([*self._faults, fault])
