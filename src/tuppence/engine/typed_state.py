"""The state's type: its defaults, its validation, and the object that a Python step reads and assigns."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from tuppence.agents.functions import jsonable
from tuppence.engine.state import Writes
from tuppence.errors import StepError
from tuppence.workflow.definition import Definition, Shape
from tuppence.workflow.shapes import problems

_EMPTY = {"append": list, "merge": dict, "sum": int}


class Fields(dict[str, Any]):
    """A state that a JSON Schema describes: a dict whose keys are also attributes."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.__dict__["assigned"] = set()

    def __getattribute__(self, name: str) -> Any:
        # A field comes before a method of dict, so that `state.items` is the field.
        return self[name] if dict.__contains__(self, name) else super().__getattribute__(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__["assigned"].add(name)
        super().__setitem__(name, value)

    __setattr__ = __setitem__


class _Grown:
    """A reduced field's value as a step was given it. What is added to it keeps this type, which tells
    `state.total += 1` (contribute 1) from `state.total = 1` (contribute 1 too) whatever the total was."""

    def __add__(self, other: Any) -> Any:
        return _grown(self._bare() + other)

    def _bare(self) -> Any:
        return type(self).__mro__[2](self)


class _GrownList(_Grown, list[Any]):
    pass


class _GrownNumber(_Grown):
    __radd__ = _Grown.__add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def _bare(self) -> Any:
        return type(self).__mro__[3](self)


class _GrownInt(_GrownNumber, int):
    pass


class _GrownFloat(_GrownNumber, float):
    pass


def _grown(value: Any) -> Any:
    kind = {list: _GrownList, int: _GrownInt, float: _GrownFloat}.get(type(value))
    return kind(value) if kind else value


class StateType:
    def __init__(self, definition: Definition) -> None:
        assert definition.state
        self.reducers, self._graph = definition.reducers, definition.graph
        self._shape, self._folder = definition.state, definition.folder
        self._properties: dict[str, Any] = definition.state.json.get("properties", {})
        # Fields are filled in as the run goes, so none is required on the way.
        self._partial = Shape({key: value for key, value in self._shape.json.items() if key != "required"})

    @property
    def _model(self) -> type[BaseModel] | None:
        return self._shape.model.load(self._folder) if self._shape.model else None

    def unwritten(self) -> Writes:
        """The state at the start of a run."""
        if model := self._model:
            values: dict[str, Any] = dict.fromkeys(model.model_fields) | jsonable(
                dict(model.model_construct())
            )
        else:
            values = {
                n: p.get("default") if isinstance(p, dict) else None for n, p in self._properties.items()
            }
        values |= {f: _EMPTY[r]() for f, r in self.reducers.items() if values.get(f) is None}
        return Writes(self._graph, values, self.reducers)

    def validate(self, values: Mapping[str, Any], written: Iterable[str]) -> None:
        if self._model:
            self.typed(values, strictly=written)
        elif found := problems(self._partial, {field: values[field] for field in written}, self._folder):
            raise StepError(f"the write does not fit the state: {'; '.join(found)}")

    def typed(self, values: Mapping[str, Any], strictly: Iterable[str] = ()) -> Any:
        """An instance of the state's model, or a plain dict. A required field is None until it is written."""
        values = copy.deepcopy(dict(values))
        if not (model := self._model):
            return values
        unwritten = {n for n, f in model.model_fields.items() if values[n] is None and f.is_required()} - set(
            strictly
        )
        try:
            if not unwritten:
                return model.model_validate(values, strict=False, by_name=True)
            state = model.model_construct(**values)
            for name in values.keys() - unwritten:
                model.__pydantic_validator__.validate_assignment(state, name, values[name], strict=False)
            return state
        except ValidationError as error:
            found = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise StepError(f"the write does not fit the state: {'; '.join(found)}") from None


class Draft:
    """A step's own copy of the state, which can say afterwards what the step wrote."""

    def __init__(self, type: StateType, values: Mapping[str, Any]) -> None:
        self._reducers = type.reducers
        state = type.typed(values)
        if isinstance(state, BaseModel):
            self._values, self._assigned = state.__dict__, state.__pydantic_fields_set__
        else:
            state = self._values = Fields(state)
            self._assigned = state.__dict__["assigned"]
        self._before = {field: jsonable(value) for field, value in dict.items(self._values)}
        for field in self._reducers:
            self._values[field] = _grown(self._values[field])
        self._assigned.clear()
        self.state = state

    def written(self) -> dict[str, Any]:
        """Each field that was assigned or changed in place. With a reducer, only what was added to it."""
        written = {}
        for field, value in dict.items(self._values):
            before, after = (
                self._before.get(field),
                jsonable(value._bare() if isinstance(value, _Grown) else value),
            )
            if after == before and field not in self._assigned:
                continue
            if isinstance(value, _GrownNumber):
                after -= before
            elif isinstance(before, list) and isinstance(value, _GrownList):
                if after[: len(before)] != before:
                    raise StepError(
                        f"state.{field} has the reducer `append`, so a step can only add to its end"
                    )
                after = after[len(before) :]
            elif (
                self._reducers.get(field) == "merge"
                and isinstance(after, dict)
                and field not in self._assigned
            ):
                after = {
                    key: member for key, member in after.items() if (before or {}).get(key, ...) != member
                }
            written[field] = after
        return written
