"""The Temporal workflow of one run. It knows the run's id and nothing else.

Temporal replays this code for the workflows that are open, so the commands that it gives must not change.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "tuppence.run", "tuppence.execute", "wake"

SILENCE = timedelta(seconds=10)  # a worker that sends no heartbeat for this long loses the run
_NO_LIMIT = timedelta(days=3650)
_RETRY = RetryPolicy(timedelta(seconds=0.5), backoff_coefficient=1.5, maximum_interval=timedelta(seconds=30))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.run
    async def run(self, run_id: str) -> None:
        # Temporal does not close a workflow that has an unread signal, so a late one gets another round.
        while True:
            self._woken = False
            unfinished = await workflow.execute_activity(
                ACTIVITY,
                run_id,
                start_to_close_timeout=_NO_LIMIT,
                heartbeat_timeout=SILENCE,
                retry_policy=_RETRY,
            )
            if not (unfinished or self._woken):
                return
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(run_id)

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True
