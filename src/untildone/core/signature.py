"""From a function's signature or a JSON Schema to a validator of a model's arguments."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema

from untildone.core.errors import SetupError, ToolError
from untildone.core.messages import Json
from untildone.core.text import cut

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_FAULTS_SHOWN = 5


class UntitledSchema(GenerateJsonSchema):
    """Titles only repeat the names, and every prompt token counts."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def name_of(function: Callable[..., Any]) -> str:
    inner = function.func if type(function) is partial else function
    return getattr(inner, "__name__", type(inner).__name__)


def read_signature(
    function: Callable[..., Any], hidden: type
) -> tuple[str, Json, Callable[[Json], Json]]:
    """A function's description, the schema of its parameters, and a validator for them."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"{name_of(function)} yields, so it cannot be a tool. Return a list.")
    # What a partial has bound is not the model's to see or to change.
    inner, bound = (
        (function.func, function.keywords) if type(function) is partial else (function, {})
    )
    doc = docstring_parser.parse(inspect.getdoc(inner) or "")
    notes = {p.arg_name: p.description for p in doc.params if p.description}
    try:
        context = parameter_of_type(function, hidden)
        parameters = [
            p.replace(annotation=_resolved(p.annotation, inner))
            for p in inspect.signature(function).parameters.values()
            if p.name != context
            and p.name not in bound
            and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        # Aliases let a parameter have a name that pydantic reserves, such as `schema`.
        fields: Json = {f"p{n}": _field(p, notes.get(p.name)) for n, p in enumerate(parameters)}
        model = create_model("Arguments", __config__=_CONFIG, **fields)
        schema = model.model_json_schema(schema_generator=UntitledSchema)
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        raise SetupError(
            f"{name_of(function)} cannot be a tool: {str(error).splitlines()[0]} "
            "Annotate its parameters with types that JSON can express."
        ) from error
    del schema["title"]
    names = dict(zip(fields, (p.name for p in parameters), strict=True))

    def validate(arguments: Json) -> Json:
        try:
            return {names[key]: value for key, value in model.model_validate(arguments)}
        except ValidationError as error:
            raise _bad_arguments(faults_of(error), schema) from None

    description = "\n\n".join(filter(None, (doc.short_description, doc.long_description)))
    return description, schema, validate


def read_fields(kind: Any) -> tuple[Json, Callable[[Json], Json]]:
    """The fields of a pydantic model, dataclass or TypedDict as parameters, with a validator."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        schema = adapter.json_schema(schema_generator=UntitledSchema)
    except PydanticUserError:
        schema = {}
    if "properties" not in schema:
        raise SetupError(f"{kind!r} has no fields to be a tool's input. Use a pydantic model.")

    def validate(arguments: Json) -> Json:
        try:
            return dict(adapter.dump_python(adapter.validate_python(arguments)))
        except ValidationError as error:
            raise _bad_arguments(faults_of(error), schema) from None

    return schema, validate


def _resolved(annotation: object, function: Callable[..., Any]) -> object:
    """One by one, since the return type may be known only to a type checker."""
    if not isinstance(annotation, str):
        return annotation
    unwrapped = inspect.unwrap(function)
    names = getattr(unwrapped, "__globals__", None) or vars(inspect.getmodule(unwrapped))
    holder = SimpleNamespace(__annotations__={"kind": annotation})
    return get_type_hints(holder, names, include_extras=True)["kind"]


def _field(parameter: inspect.Parameter, note: str | None) -> tuple[Any, Any]:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise TypeError(f"{parameter.name} is positional-only, and tools are called by keyword.")
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    described: Json = {"description": note} if note else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[kind, Field(alias=parameter.name, **described)], default


def schema_validator(name: str, schema: Json) -> Callable[[Json], Json]:
    import jsonschema
    import referencing

    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise SetupError(f"The parameters of {name} are no JSON Schema: {error.message}") from None
    # An empty registry, so that a `$ref` is never fetched from the network.
    validator = dialect(schema, registry=referencing.Registry())

    def validate(arguments: Json) -> Json:
        if faults := [_fault(e.path, e.message) for e in validator.iter_errors(arguments)]:
            raise _bad_arguments(faults, schema)
        return arguments

    return validate


def parameter_of_type(function: Callable[..., Any], kind: type) -> str | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-ins have no signature
        return None
    inner = function.func if type(function) is partial else function

    def is_kind(annotation: Any) -> bool:
        try:
            annotation = _resolved(annotation, inner)
        except (NameError, AttributeError, TypeError, SyntaxError):  # only a type checker knows it
            return bool(re.fullmatch(rf"(\w+\.)*{kind.__name__}(\[.*\])?( \| None)?", annotation))
        if isinstance(annotation, ForwardRef):
            return is_kind(annotation.__forward_arg__)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Annotated, Union, UnionType):
            return any(map(is_kind, arguments[:1] if origin is Annotated else arguments))
        return (origin or annotation) is kind

    return next((p.name for p in parameters if is_kind(p.annotation)), None)


def faults_of(error: ValidationError) -> list[str]:
    return [_fault(fault["loc"], fault["msg"]) for fault in error.errors()]


def _fault(path: Iterable[object], message: str) -> str:
    place = ".".join(map(str, path))
    return cut(f"{place}: {message}" if place else message, 200)


def _bad_arguments(faults: list[str], schema: Json) -> ToolError:
    expected = ", ".join(schema.get("properties", ())) or "none"
    return ToolError(
        f"Bad arguments. {'; '.join(faults[:_FAULTS_SHOWN])}. "
        f"Its parameters are: {expected}. Correct them and call it again."
    )
