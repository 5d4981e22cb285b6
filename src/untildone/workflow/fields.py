"""A workflow's state, and how a node's update changes it."""

import json
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.signature import faults_of
from untildone.core.text import did_you_mean

State = TypeVar("State", bound=BaseModel)


def append(old: list[Any], new: list[Any]) -> list[Any]:
    """A reducer, as in `log: Annotated[list[str], append]`. An update is an item or a list."""
    return [*old, *new]


class Fields(Generic[State]):
    """States and updates always pass through JSON, so that a replay sees what the first run saw."""

    def __init__(self, model: type[State]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise SetupError(f"A workflow's state must be a pydantic model class, not {model!r}.")
        self.model = model
        self.reducers: dict[str, Callable[[Any, Any], Any]] = {
            name: note
            for name, field in model.model_fields.items()
            for note in field.metadata
            if callable(note) and not isinstance(note, type)
        }
        self._types: dict[str, TypeAdapter[Any]] = {
            name: TypeAdapter(model.model_fields[name].annotation or Any) for name in self.reducers
        }

    def require(self, names: Iterable[str], node: str) -> None:
        known = self.model.model_fields
        for name in names:
            if name not in known:
                raise SetupError(
                    f"{node} names {name!r}, which is no field of {self.model.__name__}."
                    f"{did_you_mean(str(name), known)}"
                )

    def read(self, data: State | Mapping[str, Any]) -> State:
        try:
            return self.model.model_validate(data, strict=False, by_name=True)
        except ValidationError as error:
            faults = "; ".join(faults_of(error))
            raise SetupError(f"That is no valid {self.model.__name__}. {faults}.") from None

    def dump(self, state: State) -> Json:
        data = state.model_dump(mode="json", round_trip=True)
        _require_same(state, self.read(json.loads(to_json(data, inf_nan_mode="null"))))
        return data

    def changes(self, before: State, after: State) -> dict[str, Any]:
        """The update of a node that has changed its copy of the state."""
        update = {name: new for name, new in after if new != getattr(before, name, None)}
        for name in update.keys() & self.reducers.keys():
            old = getattr(before, name)
            if self.reducers[name] is not append or update[name][: len(old)] != old:
                raise SetupError(f"{name} has a reducer, so return its update in a dict.")
            update[name] = update[name][len(old) :]
        return update

    def as_update(self, state: State, returned: object, node: str) -> Json:
        """What a node returned, as JSON, once it is known to apply to the state."""
        if not isinstance(returned, Mapping | None):
            raise SetupError(
                f"{node} returned a {type(returned).__name__}. "
                "Return a dict of the fields to change, or None."
            )
        self.require(returned or (), node)
        try:
            given = dict(returned or {})
            update: Json = json.loads(to_json(given, round_trip=True, inf_nan_mode="null"))
            _require_same(self.apply(state, given), self.apply(state, update))
        except (SetupError, PydanticSerializationError) as error:
            raise SetupError(f"The update from {node} cannot be used. {error}") from None
        return update

    def apply(self, state: State, update: Json) -> State:
        values = dict(state)
        for name, value in update.items():
            values[name] = self._reduced(name, values[name], value)
        return self.read(values)

    def _reduced(self, name: str, old: Any, new: Any) -> Any:
        if (reducer := self.reducers.get(name)) is None:
            return new
        if reducer is append and not isinstance(new, list):
            new = [new]
        try:
            return reducer(deepcopy(old), self._types[name].validate_python(new))
        except ValidationError as error:
            raise SetupError(f"{name}: {'; '.join(faults_of(error))}.") from None


def _require_same(meant: BaseModel, stored: BaseModel) -> None:
    for name, value in meant:
        if value != getattr(stored, name, None):
            raise SetupError(
                f"The field {name} does not come back the same from JSON, in which it is stored. "
                "It must not be secret or excluded, and validating it twice must change nothing."
            )
