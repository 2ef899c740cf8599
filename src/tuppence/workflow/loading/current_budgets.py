"""The `budgets` that some files have now, for a process that outlives an edit."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

from tuppence.errors import Fault, WorkflowError
from tuppence.workflow import documents, reading
from tuppence.workflow.budgets import Budget
from tuppence.workflow.definition import Definition
from tuppence.workflow.loading import goagent, layers
from tuppence.workflow.loading.validation import validate

CHECK_S = 1.0

log = logging.getLogger("tuppence.budgets")


class CurrentBudgets:
    """Reads the files again when one has changed. While they do not load, the last good entries stand.

    Without `loaded`, the entries that the files have just given, it reads them now and may raise.
    """

    def __init__(
        self,
        configs: Sequence[str | os.PathLike[str]],
        loaded: tuple[Budget, ...] | None = None,
        workflows: Sequence[tuple[str, str]] = (),  # each one's file and id
        optional: str | None = None,  # one of `configs` that need not exist
    ) -> None:
        self._configs, self._workflows = [layers.absolute(config) for config in configs], workflows
        self._stamps, self._optional = self._stamped(), optional
        self._budgets = loaded or ()
        if loaded is None:
            self._budgets = self._read()
        self._check_at = time.monotonic() + CHECK_S

    @classmethod
    def of(cls, definition: Definition) -> "CurrentBudgets":
        """For a workflow that has just been loaded, with its nested files and its configuration."""
        if not definition.file:
            return cls((), definition.every_budget)
        beside = os.path.join(os.path.dirname(definition.file), "tuppence.yaml")
        files = list(dict.fromkeys((one.file, one.id) for one in definition.workflows if one.file))
        return cls([beside, *definition.overrides.configs], definition.every_budget, files, beside)

    def get(self, at_once: bool = False) -> tuple[Budget, ...]:
        """The same tuple until the entries change. It looks at the files once a second, or `at_once`."""
        if (now := time.monotonic()) >= self._check_at or at_once:
            self._check_at = now + CHECK_S
            if (stamps := self._stamped()) != self._stamps:
                self._stamps = stamps
                try:
                    self._budgets = self._read()
                except WorkflowError as error:
                    log.warning("The budgets stay as they were, as a file does not load: %s", error.faults[0])
        return self._budgets

    def _stamped(self) -> dict[str, tuple[int, ...] | None]:
        return {file: stamp_of(file) for file in (*self._configs, *(file for file, _ in self._workflows))}

    def _read(self) -> tuple[Budget, ...]:
        # An editor may remove or empty a file for a moment as it saves, which must not lift any budget.
        for file, stamp in self._stamps.items():
            if not any(budget.file == file for budget in self._budgets):
                continue
            if not (stamp and stamp[0]):
                raise WorkflowError([Fault("it is gone or empty; to have none, write `budgets: []`", file)])
            # Only `budgets` is checked below, so a slip that moved its entries would look like their removal.
            if "budgets" not in (data := reading.read(Path(file), [])) and _has_an_entry(data):
                raise WorkflowError([Fault("its limits are not under `budgets`, at the left margin", file)])
        configs = [file for file in self._configs if file != self._optional or self._stamps[file]]
        own = [budget for file, id in self._workflows for budget in of_workflow(file, id)]
        # Python may have nested workflows with no file, or with configuration of their own.
        kept = [budget for budget in self._budgets if budget.file not in self._stamps]
        return (*of_configuration(configs), *own, *kept)


def of_configuration(files: Sequence[str]) -> tuple[Budget, ...]:
    data, faults = documents.Map(), list[Fault]()
    for file in files:
        if not goagent.is_server(config := reading.read(Path(file), faults)):
            layers.lay_over(data, config, faults, file)
    return _validated(data, {"budgets"}, faults, id="configuration")


def of_workflow(file: str, id: str) -> tuple[Budget, ...]:
    faults: list[Fault] = []
    data = reading.read(Path(file), faults)
    layers.check_budgets(data, faults)
    unknown = data.keys() - Definition.model_fields.keys()  # one of them may be `budgets`, misspelt
    return _validated(data, {"budgets", *unknown}, faults, id=id, file=file)


def _validated(data: documents.Map, keys: set[str], faults: list[Fault], **about: str) -> tuple[Budget, ...]:
    """Only `keys` are checked, since the others may refer to what another file defines."""
    only = documents.copied({**about, "steps": [{"id": "none", "value": ""}]})
    for key in keys & data.keys():
        only.take(data, key)
    return validate(only, faults, lambda _: (), Definition).every_budget


def _has_an_entry(value: object) -> bool:
    if isinstance(value, dict):
        return value.keys() >= {"limit", "per"} or any(map(_has_an_entry, value.values()))
    return isinstance(value, list) and any(map(_has_an_entry, value))


def stamp_of(file: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
