"""What really passed between the steps, agents, tools and people of a run, as a Mermaid sequence diagram."""

from collections.abc import Iterator

from tuppence import events as e
from tuppence.engine.stored import StoredRun
from tuppence.json_types import Json
from tuppence.status import Status
from tuppence.workflow.paths import place_of
from tuppence.workflow.values import to_text

_SHOWN = 70
_USER, _PERSON = ("", "User"), ("", "Approver")
Party = tuple[str, str]  # what kind it is, and its name


def sequence(stored: StoredRun) -> str:
    diagram = _Diagram(stored)
    lines = [line for entry in stored.events for line in diagram.lines(entry)]
    cast = [
        f"{'participant' if kind else 'actor'} {id} as {_text(name)}"
        for (kind, name), id in diagram.ids.items()
    ]
    return "\n    ".join(["sequenceDiagram", *cast, *lines])


class _Diagram:
    def __init__(self, stored: StoredRun) -> None:
        self.ids: dict[Party, str] = {_USER: "p0"}
        self._steps = {place: step for place, step, _ in stored.definition.walk()}
        self._needed = {
            self._beside(place, id) for place, step in self._steps.items() for id in step.depends_on
        }
        self._input = stored.progress.created.input
        self._outputs: dict[str, Json] = {}
        self._fed: set[str] = set()

    def lines(self, entry: e.Entry) -> Iterator[str]:
        path = entry.step
        if not path or place_of(path) not in self._steps:
            return
        step, whole = self._party(path), not path.endswith("]") and "#" not in path.rpartition("/")[2]
        outer = self._party(path.rpartition("/")[0]) if "/" in path else _USER
        match entry.event:
            case e.StepStarted() if not whole:
                yield self._note(step, path.rpartition("/")[2])
            case e.StepStarted() if path not in self._fed:
                self._fed.add(path)
                sources = [self._beside(path, id) for id in self._steps[place_of(path)].depends_on]
                if not sources:
                    yield self._arrow(outer, step, self._input if outer is _USER else "start")
                yield from (
                    self._arrow(self._party(s), step, self._outputs[s]) for s in sources if s in self._outputs
                )
            case e.StepFinished(status=Status.COMPLETED, output=output):
                self._outputs[path] = output
                if whole and place_of(path) not in self._needed:
                    yield self._arrow(step, outer, output, reply=True)
            case e.StepFinished(status=Status.FAILED | Status.SKIPPED | Status.BLOCKED) as ended:
                yield self._note(step, f"{ended.status}: {ended.error or ended.reason}")
            case e.AttemptFailed(error=error):
                yield self._note(step, f"retry after: {error}")
            case e.Routed(model=model, reason=reason):
                yield self._note(step, f"{model}: {reason}")
            case e.ToolStarted() as call:
                yield self._arrow(self._caller(step, call.agent), ("tool", call.tool), call.arguments)
            case e.ToolFinished() as done:
                result = done.result if done.error is None else f"error: {done.error}"
                yield self._arrow(("tool", done.tool), self._caller(step, done.agent), result, reply=True)
            case e.ApprovalRequested(text=text):
                yield self._arrow(step, _PERSON, text)
            case e.ApprovalDecided(approved=approved, comment=comment):
                yield self._arrow(
                    _PERSON, step, f"{'approved' if approved else 'rejected'} {comment}", reply=True
                )

    @staticmethod
    def _beside(path: str, id: str) -> str:
        return path[: path.rfind("/") + 1] + id

    def _party(self, path: str) -> Party:
        step = self._steps[place := place_of(path)]
        has_named_agent = isinstance(step.agent, str) and step.agent != step.id
        return "step", f"{place} ({step.agent})" if has_named_agent else place

    def _caller(self, step: Party, agent: str | None) -> Party:
        """An agent that is itself a tool makes its own calls."""
        return ("tool", agent) if agent and ("tool", agent) in self.ids else step

    def _id(self, party: Party) -> str:
        return self.ids.setdefault(party, f"p{len(self.ids)}")

    def _arrow(self, source: Party, target: Party, what: Json, reply: bool = False) -> str:
        return f"{self._id(source)}{'-->>' if reply else '->>'}{self._id(target)}: {_text(what)}"

    def _note(self, party: Party, what: str) -> str:
        return f"Note over {self._id(party)}: {_text(what)}"


def _text(value: Json) -> str:
    """A short line in which nothing is Mermaid's syntax or HTML."""
    line = " ".join(to_text(value)[: _SHOWN * 4].split()) or "(nothing)"
    line = line if len(line) <= _SHOWN else line[: _SHOWN - 3] + "..."
    return "".join(c if c.isalnum() or c in " .,?!'()/_-" else f"#{ord(c)};" for c in line if c.isprintable())
