"""`serve --reload`: an edited workflow file takes the place of the version that is served."""

import asyncio
import logging
import os
import time
from collections.abc import Callable

from tuppence.engine.start import Start
from tuppence.errors import TuppenceError, UsageError, WorkflowError
from tuppence.status import Status
from tuppence.workflow import loading
from tuppence.workflow.definition import Definition
from tuppence.workflow.loading.current_budgets import stamp_of

CHECK_S = 0.5
RETRY_S = 5.0  # for a fault that no watched file mends, such as an included file that does not exist yet

log = logging.getLogger("tuppence.reload")
log.setLevel(logging.INFO)  # whoever has just saved a file wants to hear that it took


class Reloader:
    """Watches one workflow's files. While they do not load, `fault` says why, and nothing is replaced."""

    def __init__(self, definition: Definition, serve: Callable[[Definition], None]) -> None:
        self.fault: str | None = None
        self.loaded_at = time.time()
        self._last_good, self._serve = definition, serve
        self._faulty: set[str] = set()

    async def watch(self) -> None:
        tried, seen, tried_at = None, None, 0.0  # so it loads once more, for an edit made during the start
        while True:
            await asyncio.sleep(CHECK_S)
            before, seen = seen, self._stamps()
            due = seen != tried or (self.fault and time.time() > tried_at + RETRY_S)
            if due and seen == before:  # or else an editor may be halfway through saving
                tried, tried_at = seen, time.time()
                await self._reload()

    def _stamps(self) -> dict[str, object]:
        good = self._last_good
        beside = (os.path.join(good.folder or "", name) for name in ("tuppence.yaml", "server.yaml"))
        files = (*(one.file for one in good.workflows), *beside, *good.overrides.configs, *self._faulty)
        return {file: stamp_of(file) for file in files if file}

    async def _reload(self) -> None:
        id, began = self._last_good.id, time.time()
        try:
            loaded = await asyncio.to_thread(self._load)
        except Exception as error:  # it imports the user's code, which may raise anything
            faults = error.faults if isinstance(error, WorkflowError) else ()
            self._faulty = {fault.file for fault in faults if fault.file}
            fault = str(error) if isinstance(error, TuppenceError) else repr(error)
            if fault != self.fault:
                log.error("%s was not reloaded, and its last good version stays in service:\n%s", id, fault)
            self.fault = fault
            return
        if changed := loaded.frozen != self._last_good.frozen:
            self._serve(loaded)
        if changed or self.fault:
            log.info("%s was reloaded%s", id, "".join(f"\nnote: {notice}" for notice in loaded.notices))
        self._last_good, self.fault, self.loaded_at, self._faulty = loaded, None, began, set()

    def _load(self) -> Definition:
        good = self._last_good
        assert good.file
        loaded = loading.load(good.file, good.overrides)
        if loaded.id != good.id:
            raise UsageError(
                f"{good.file}: its id is now {loaded.id}, and clients ask for {good.id}. "
                "Restart the server to rename it"
            )
        Start().rows(loaded, Status.PENDING)
        return loaded
