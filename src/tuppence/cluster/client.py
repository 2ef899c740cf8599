"""Reaching Temporal, and asking it to have a stored run executed."""

import asyncio
import logging
import os
import re
from datetime import timedelta
from functools import cache
from typing import Any

from tuppence.cluster.placement import Placement
from tuppence.errors import TuppenceError, UsageError, needs_extra

try:
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
    from temporalio.client import Client
    from temporalio.common import WorkflowIDConflictPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
    from temporalio.service import RPCError, RPCStatusCode

    from tuppence.cluster.workflow import SIGNAL, WORKFLOW
except ImportError:
    raise UsageError(needs_extra("Temporal", "cluster")) from None

CONNECT_S = 20.0
_ANSWER = timedelta(seconds=10)

log = logging.getLogger("tuppence.cluster")


class Unreachable(TuppenceError):
    pass


def placement_for(address: str | None, namespace: str | None, task_queue: str | None) -> Placement:
    """What is not given comes from Temporal's own variables and profile."""
    settings = _settings()
    address = address or settings.get("target_host")
    if not address:
        raise UsageError("name the Temporal server with --temporal HOST:PORT or TEMPORAL_ADDRESS")
    if not re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):\d{1,5}", address):
        raise UsageError("Temporal's address is HOST:PORT, such as localhost:7233")
    return Placement(
        address,
        namespace or settings.get("namespace") or "default",
        task_queue or os.environ.get("TEMPORAL_TASK_QUEUE") or "tuppence",
    )


class Cluster:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self._client: Client | None = None
        self._looked_for_workers = False
        self._failing = False

    async def connect(self) -> Client:
        if self._client:
            return self._client
        address, namespace, _ = self.placement
        settings: dict[str, Any] = {**_settings(), "target_host": address, "namespace": namespace}
        try:
            async with asyncio.timeout(CONNECT_S):
                client = await Client.connect(**settings, runtime=_runtime())
                await client.workflow_service.describe_namespace(
                    DescribeNamespaceRequest(namespace=namespace), retry=True
                )
        except (RuntimeError, ValueError, OSError, RPCError) as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                raise Unreachable(f"Temporal at {address} has no namespace {namespace}") from None
            cause = " ".join(str(error).replace(settings.get("api_key") or "\0", "[key]").split())
            cause = "nothing listens there" if "ConnectionRefused" in cause else cause[:300] or "no answer"
            raise Unreachable(
                f"cannot reach Temporal at {address}: {cause}. Check the address, "
                "and TEMPORAL_API_KEY and TEMPORAL_TLS if it needs them"
            ) from None
        self._client = client
        return client

    async def send(self, run_id: str, wake: bool = True) -> None:
        """Have a run executed. `wake` gives it another round if its workflow is open, and perhaps closing.

        A failure loses nothing: the store says that the run is wanted, and the workers look there too.
        """
        queue = self.placement.task_queue
        try:
            client = await self.connect()
            await client.start_workflow(
                WORKFLOW,
                run_id,
                id=f"{queue}/{run_id}",
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=SIGNAL if wake else None,
                rpc_timeout=_ANSWER,
            )
            self._failing = False
            if wake and not self._looked_for_workers:
                await self._look_for_workers(client)
        except (Unreachable, RPCError) as error:
            if not self._failing:
                log.warning(
                    "Temporal did not take run %s (%s). It is stored, and workers will find it", run_id, error
                )
            self._failing = True

    async def _look_for_workers(self, client: Client) -> None:
        self._looked_for_workers = True
        address, namespace, queue = self.placement
        request = DescribeTaskQueueRequest(namespace=namespace, task_queue=TaskQueue(name=queue))
        if not (await client.workflow_service.describe_task_queue(request, timeout=_ANSWER)).pollers:
            log.warning(
                "No worker serves the task queue %s yet. Start one: tuppence worker --temporal %s",
                queue,
                address,
            )


@cache
def cluster_at(placement: Placement) -> Cluster:
    return Cluster(placement)


@cache
def _runtime() -> Runtime:
    """By default the SDK warns of each retry of each heartbeat, which floods the log in an outage."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="error")))


def _settings() -> dict[str, Any]:
    try:
        return dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError) as error:
        # A line of the file, which the error would quote, may hold a key.
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"Temporal's variables or profile cannot be read: {cause}") from None
