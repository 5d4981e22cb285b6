import enum
import functools
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from untildone import Tool, ToolContext, ToolError, UntildoneError, tool
from untildone import ToolContext as Ours


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Address(BaseModel):
    street: str


@tool
def order(
    size: Size, to: Address, context: ToolContext, count: Annotated[int, Field(gt=0)] = 1
) -> str:
    """Order pizza.

    Args:
        size: How hungry you are.
    """
    return "ordered"


def test_schema_comes_from_the_signature_and_the_docstring():
    assert (order.name, order.description) == ("order", "Order pizza.")
    assert list(order.parameters["properties"]) == ["size", "to", "count"]
    assert order.parameters["required"] == ["size", "to"]
    assert order.parameters["properties"]["size"]["description"] == "How hungry you are."


def test_arguments_arrive_as_the_annotated_types():
    given = order.validate({"size": "large", "to": {"street": "Elm"}, "count": "2"})
    assert given == {"size": Size.LARGE, "to": Address(street="Elm"), "count": 2}


def test_bad_arguments_name_each_fault_and_the_parameters():
    with pytest.raises(ToolError) as error:
        order.validate({"size": "huge", "to": {}, "count": 0, "colour": 1})
    for named in ("size: Input should be", "to.street", "count", "colour", "size, to, count"):
        assert named in str(error.value)


def test_parameter_may_have_a_name_that_pydantic_reserves():
    def describe(schema: str, model_config: int, _private: bool = False): ...

    given = {"schema": "a", "model_config": 1, "_private": True}
    assert tool(describe).validate(given) == given


def test_default_given_as_a_pydantic_field_is_used():
    def page(number: int = Field(3, description="Which page.")): ...

    made = tool(page)
    assert made.validate({}) == {"number": 3}
    assert made.parameters["properties"]["number"]["description"] == "Which page."


def test_decorated_function_can_still_be_called():
    assert tool(lambda a, b: a + b, name="add")(1, b=2) == 3


def test_json_schema_tool_checks_its_arguments():
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    lookup = Tool(name="lookup", description="", parameters=schema, function=dict)
    assert lookup.validate({"id": 1}) == {"id": 1}
    with pytest.raises(ToolError, match="id: 'x' is not of type 'integer'"):
        lookup.validate({"id": "x"})


def test_what_cannot_be_a_tool_is_refused_with_the_reason():
    def takes_a_class(thing: ToolError): ...

    with pytest.raises(UntildoneError, match="takes_a_class cannot be a tool"):
        tool(takes_a_class)
    with pytest.raises(UntildoneError, match="name="):
        tool(lambda: 1)


@pytest.mark.parametrize(
    "predicate",
    [
        lambda amount: amount > 100,
        lambda arguments: arguments["amount"] > 100,
        lambda **arguments: arguments["amount"] > 100,
    ],
)
def test_predicate_sees_the_validated_arguments(predicate):
    def pay(to: str, amount: int): ...

    made = tool(pay, ask=predicate)
    assert made.asks(made.validate({"to": "x", "amount": "500"}))
    assert not made.asks(made.validate({"to": "x", "amount": 5}))


def test_predicate_that_raises_asks():
    assert tool(lambda: 1, name="one", ask=lambda arguments: 1 / 0).asks({})


def test_what_a_partial_has_bound_is_hidden_from_the_model():
    def query(text: str, tenant: str) -> str:
        """Search."""
        return tenant

    made = tool(functools.partial(query, tenant="acme"))
    assert (made.name, made.description) == ("query", "Search.")
    assert list(made.parameters["properties"]) == ["text"]
    with pytest.raises(ToolError):
        made.validate({"text": "x", "tenant": "other"})


def test_method_is_bound_to_its_object():
    class Till:
        total = 5

        @tool(ask=True)
        def add(self, amount: int) -> int:
            return self.total + amount

    add = Till().add
    assert (list(add.parameters["properties"]), add.ask, add(2)) == (["amount"], True, 7)


def test_postponed_and_optional_annotations_are_read():
    def pick(size: "Size", context: ToolContext | None = None) -> "Unknown": ...  # noqa: F821

    made = tool(pick)
    assert made.validate({"size": "small"}) == {"size": Size.SMALL}
    assert made.context_parameter == "context"


def test_generator_is_refused():
    def count():
        yield 1

    with pytest.raises(UntildoneError, match="Return a list"):
        tool(count)


def test_only_our_own_context_is_hidden_from_the_model():
    class ToolContext(BaseModel):
        user: str

    def look(a: ToolContext, b: Literal["ToolContext"], c: list[ToolContext], d: "Ours | None"): ...

    assert list(tool(look).parameters["properties"]) == ["a", "b", "c"]
