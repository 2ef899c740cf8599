"""The state's type: its defaults, its validation, and its values as an instance of the user's model."""

import copy
import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from tuppence.agents.functions import jsonable_object
from tuppence.engine.state.writes import Writes
from tuppence.errors import StepError
from tuppence.json_types import JsonObject
from tuppence.workflow.definition import Definition, Shape
from tuppence.workflow.shapes import problems

_EMPTY = {"append": list, "merge": dict, "sum": int}


class StateType:
    def __init__(self, definition: Definition) -> None:
        assert definition.state
        self.reducers, self._graph = definition.reducers, definition.graph
        self._shape, self._folder = definition.state, definition.folder
        self._properties: JsonObject = definition.state.json.get("properties", {})
        # Fields are filled in as the run goes, so none is required on the way.
        self._partial = Shape({key: value for key, value in self._shape.json.items() if key != "required"})
        self._last: tuple[Mapping[str, object], BaseModel] | None = None

    @property
    def _model(self) -> type[BaseModel] | None:
        return self._shape.model.load(self._folder) if self._shape.model else None

    def fresh_defaults(self) -> JsonObject:
        """The defaults that differ each time, such as an id. A run stores them, to resume with the same."""
        fields = model.model_fields if (model := self._model) else {}
        names = [
            name for name, field in fields.items() if field.default_factory not in (None, list, dict, set)
        ]
        defaults = self._defaults() if names else {}
        return {name: defaults[name] for name in names}

    def unwritten(self, kept: Mapping[str, object] | None = None) -> Writes:
        """The state at the start of a run."""
        values = self._defaults() | dict(kept or {})
        values |= {f: _EMPTY[r]() for f, r in self.reducers.items() if values.get(f) is None}
        return Writes(self._graph, values, self.reducers)

    def validate(self, before: Mapping[str, object], changed: Mapping[str, object]) -> None:
        if not (model := self._model):
            if found := problems(self._partial, changed, self._folder):
                raise StepError(f"the write does not fit the state: {'; '.join(found)}")
            return
        try:  # many items start from one state, and each need check only what it changed
            if not self._last or any(self._last[0][name] is not value for name, value in before.items()):
                self._last = before, self.typed(before)
            state = copy.copy(self._last[1])
            for name, value in changed.items():
                model.__pydantic_validator__.validate_assignment(
                    state, name, copy.deepcopy(value), strict=False
                )
        except Exception:  # one field at a time may fail where all together pass
            self.typed({**before, **changed}, written=changed)

    def typed(self, values: Mapping[str, object], written: Collection[str] = ()) -> Any:
        """An instance of the state's model, or a plain dict. A required field is None until it is written."""
        document = json.dumps(values)
        if not (model := self._model):
            return json.loads(document)
        required = (name for name, field in model.model_fields.items() if field.is_required())
        unwritten = {name for name in required if values.get(name) is None and name not in written}
        try:
            if not unwritten:
                return model.model_validate_json(document, strict=False, by_name=True)
            return _incomplete(model, json.loads(document), unwritten)
        except ValidationError as error:
            found = (
                f"{'.'.join(map(str, e['loc']))}: {e['msg']}".removeprefix(": ") for e in error.errors()[:10]
            )
            raise StepError(f"the write does not fit the state: {'; '.join(found)}") from None

    def _defaults(self) -> JsonObject:
        if model := self._model:
            return {**dict.fromkeys(model.model_fields), **jsonable_object(dict(model.model_construct()))}
        return {n: p.get("default") if isinstance(p, dict) else None for n, p in self._properties.items()}


def _incomplete(model: type[BaseModel], values: dict[str, Any], unwritten: set[str]) -> BaseModel:
    """Builds a state that lacks required fields. Field validators apply, but not the model's own."""
    state = model.model_construct(**dict.fromkeys(unwritten) | values)
    for name in values.keys() & model.model_fields.keys() - unwritten:
        try:
            model.__pydantic_validator__.validate_assignment(state, name, values[name], strict=False)
        except ValidationError as error:
            if any(found["loc"] and not found["type"].startswith("frozen") for found in error.errors()):
                raise
        except (TypeError, AttributeError):
            continue
    return state
