"""Durable multi-agent LLM workflows that know what they cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuppence.agents.context import Context
    from tuppence.api import RunStream, Workflow, feedback
    from tuppence.engine.results import Approval, RunResult, StepResult
    from tuppence.errors import StepError, StoreError, TuppenceError, UsageError, WorkflowError
    from tuppence.events import Event
    from tuppence.files.file import File
    from tuppence.providers.protocol import ModelError
    from tuppence.tracing.tracer import Tracer
    from tuppence.workflow.definition import Agent, Tool

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "Approval",
    "Context",
    "Event",
    "File",
    "ModelError",
    "RunResult",
    "RunStream",
    "StepError",
    "StepResult",
    "StoreError",
    "Tool",
    "Tracer",
    "TuppenceError",
    "UsageError",
    "Workflow",
    "WorkflowError",
    "feedback",
]

# Each name is imported when it is first used: an app that wants the tracer does not load the engine.
_HOMES = {
    "agents.context": ("Context",),
    "api": ("RunStream", "Workflow", "feedback"),
    "engine.results": ("Approval", "RunResult", "StepResult"),
    "errors": ("StepError", "StoreError", "TuppenceError", "UsageError", "WorkflowError"),
    "providers.protocol": ("ModelError",),
    "files.file": ("File",),
    "events": ("Event",),
    "tracing.tracer": ("Tracer",),
    "workflow.definition": ("Agent", "Tool"),
}

if not TYPE_CHECKING:  # else a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"tuppence.{module}"), name)
        raise AttributeError(f"module 'tuppence' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
