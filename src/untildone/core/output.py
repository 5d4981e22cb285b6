"""Typed answers: the schema that a model is given, and the reading of what it wrote."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from untildone.core.errors import SetupError
from untildone.core.signature import UntitledSchema, faults_of
from untildone.core.text import unfenced


class OutputType:
    def __init__(self, kind: Any) -> None:
        self.name: str = getattr(kind, "__name__", repr(kind))
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema(schema_generator=UntitledSchema)
        except PydanticUserError as error:
            raise SetupError(f"{self.name} cannot be an output. Use a pydantic model.") from error

    def read(self, answer: str) -> Any:
        try:
            return self._adapter.validate_json(unfenced(answer))
        except ValidationError:
            if self.schema.get("type") != "string":
                raise
            return self._adapter.validate_python(answer.strip())  # text without its quotes

    def problem(self, answer: str) -> str | None:
        try:
            self.read(answer)
        except ValidationError as error:
            faults = "; ".join(faults_of(error)[:10])
            return f"Your answer does not fit the schema. {faults}. Answer with only the JSON."
        except Exception as error:  # from a validator of the user's own
            return f"Your answer could not be read: {type(error).__name__}: {error}. Answer again."
        return None
