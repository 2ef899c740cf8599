"""The stage that puts a call into a batch job. The job, and no process, then has the call's hold."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from tuppence.gate.admission import loaded, prepare, worst_case_of
from tuppence.gate.call import Call, Queued
from tuppence.gate.caller import Caller, new_call_id
from tuppence.gate.holds import Hold, Holds
from tuppence.providers.lazy import LazyModel
from tuppence.providers.protocol import Model, ModelError
from tuppence.providers.registry import limit_key
from tuppence.store.spending import jobs
from tuppence.store.spending.jobs import JobCall, JobRow
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.fields import THAWING
from tuppence.workflow.frozen import as_data

if TYPE_CHECKING:
    from tuppence.providers.clients.jobs.client import JobClient

# What a job needs of a model's settings. The others are in each call's line, so aliases can share a job.
_KEPT = ("model", "base_url", "api_key_env", "key_file", "price", "tier", "deadline")


class Queueing:
    def __init__(self, connect: Callable[[ModelSpec], Model], holds: Holds) -> None:
        self._connect, self._holds = connect, holds

    async def __call__(self, call: Call, caller: Caller) -> None:
        """Raises Queued. It returns only if the call is to be sent on the normal tier instead."""
        spec, model = call.model, self._connect(call.model)
        if not (caller.can_wait and isinstance(model, LazyModel)):  # a stand-in has no jobs
            return
        if caller.is_overdue(call):
            caller.warn(f"{spec.model} went to the normal tier, as its batch job missed the deadline")
            return
        await caller.checkpoint()
        with caller.waiting():
            await prepare(model, caller)
            client = job_client(model)
            worst_case = worst_case_of(call, caller)
            request = await loaded(call, caller)
            encoded = await client.encode(worst_case.id, request, caller.job_refused_schema(call))
            caller.warn_once(encoded.warnings)
            api = client.jobs
            if len(line := dumps(encoded.line)) >= api.max_bytes:
                raise ModelError(f"{spec.model}: the request is larger than a whole batch job may be")
            waiting = JobCall(
                worst_case.id, caller.run_id, caller.path, caller.ticket(call), *caller.cached_as
            )
            job = _new_job(spec, caller, encoded.betas)
            enqueue = partial(
                jobs.add, new=job, call=waiting, line=line, max_calls=api.max_calls, max_bytes=api.max_bytes
            )
            await self._holds.until_room(
                partial(self._holds.take, Hold(call, caller, worst_case, None, enqueue))
            )
        raise Queued(f"the call waits in a batch job of {spec.model}")


def job_client(model: Model) -> "JobClient":
    """Every provider that has the batch tier gives one, once the model is prepared."""
    return cast("JobClient", cast(LazyModel, model).client)


def spec_of(job: JobRow) -> ModelSpec:
    return ModelSpec.model_validate(json.loads(job.settings), context=THAWING)


def settings_of(spec: ModelSpec) -> str:
    return json.dumps({key: as_data(getattr(spec, key)) for key in _KEPT}, default=str)


def _new_job(spec: ModelSpec, caller: Caller, betas: str) -> JobRow:
    settings = settings_of(spec)
    shared, now = (caller.workflow, caller.pool, spec.model, settings, limit_key(spec), betas), time.time()
    return JobRow(new_call_id(), digest(dumps(shared)), *shared, now, now)
