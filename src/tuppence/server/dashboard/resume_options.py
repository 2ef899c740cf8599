"""What a run that has stopped can do next: resume, with what budget, or run again."""

import os
from contextlib import suppress
from typing import NamedTuple

from fastapi import Request, Response

from tuppence.costs.estimate.finishing import budget_to_finish
from tuppence.engine.start import Start, nano_budget
from tuppence.engine.stored import StoredRun
from tuppence.events import RunCreated
from tuppence.server import admission
from tuppence.server.api.routing import callers_key
from tuppence.server.dashboard.pages import Visit
from tuppence.server.dashboard.timeline import RunTimeline
from tuppence.server.replies import json_reply
from tuppence.server.service import Service
from tuppence.status import Status
from tuppence.store import activity
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs

_STOPPED = (Status.FAILED, Status.CANCELLED, Status.INTERRUPTED, Status.OVER_BUDGET)


class ResumeOptions(NamedTuple):
    resumable: bool = False
    resume_here: bool = False  # and not only from a terminal
    enough: int | None = None  # a budget that is likely to finish it
    allowed: int | None = None  # as much of that as a page may give
    rejected: bool = False
    edited: bool = False  # its workflow has changed, and a resume would not use the change
    unloaded: bool = False  # the server has not read that change
    rerun_here: bool = False


def options(visit: Visit, timeline: RunTimeline) -> ResumeOptions:
    run = timeline.row
    if run.status not in _STOPPED:
        return ResumeOptions()
    served = visit.served[run.workflow] if visit.serves(run) else None
    rejected, others = timeline.progress.failed_steps()
    resumable = not (run.status == Status.FAILED and rejected and not others)
    saved_at = _saved_at(timeline)
    state = visit.request.app.state
    reloader = state.service.reloaders.get(run.workflow)
    unloaded = bool(served) and saved_at > (reloader.loaded_at if reloader else state.started_at)
    differs = runs.hash_of(served.frozen) != run.definition if served else saved_at > run.created_at
    edited = unloaded or differs
    enough, allowed, affordable = None, None, True
    if run.status == Status.OVER_BUDGET and not run.pool and (needed := timeline.progress.stopped.needed):
        enough, ceiling = _enough(visit, timeline, needed), nano_budget(served.budget) if served else None
        allowed = enough if ceiling is None else min(enough, ceiling)
        # If the run's own budget had room, a nested workflow's stopped it, which a page cannot raise.
        affordable = run.budget is not None and run.budget < needed <= allowed
    here = bool(served) and resumable and affordable
    rerun = bool(served and (edited or rejected) and not unloaded)
    return ResumeOptions(resumable, here, enough, allowed, bool(rejected), edited, unloaded, rerun)


async def rerun(request: Request) -> Response:
    """Starts a run of the workflow as it is served now, which pays only for the calls that changed."""
    service: Service = request.app.state.service

    def again(db: Connection) -> tuple[str, Start]:
        row = admission.served_run(db, request.path_params["id"], service.workflows)
        return row.workflow, StoredRun.load(db, row.id).again(service.workflows[row.workflow])

    workflow, start = await service.store.read(again)
    run_id = await service.submit(workflow, start, None, await callers_key(request))
    return json_reply({"run_id": run_id}, 202)


def _saved_at(timeline: RunTimeline) -> float:
    """When the workflow's file, or a configuration that it was given, was last saved."""
    latest, overrides = 0.0, timeline.definition.overrides
    for file in (
        *(one.file for one in timeline.definition.workflows),
        *(overrides.configs if overrides else ()),
    ):
        with suppress(OSError):
            latest = max(latest, os.path.getmtime(file) if file else 0)
    return latest


def _enough(visit: Visit, timeline: RunTimeline, needed: int) -> int:
    if not timeline.enough or timeline.enough[0] != needed:
        first = activity.event(visit.db, timeline.row.id, 1)
        assert first and isinstance(first.event, RunCreated)
        timeline.enough = (
            needed,
            budget_to_finish(visit.db, timeline.definition, first.event.input, timeline.progress),
        )
    return timeline.enough[1]
