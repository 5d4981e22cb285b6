"""The tools that the cases in cases.jsonl are written for, and a few with richer arguments."""

from enum import Enum
from typing import Literal

from pydantic import BaseModel

from untildone import tool


@tool
def get_text_length(text: str) -> int:
    """Count the characters in a text."""
    return len(text)


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def now() -> str:
    """The time."""
    return "noon"


@tool
def run_python(code: str) -> str:
    """Run Python."""
    return ""


class Cabin(Enum):
    ECONOMY = "economy"
    FIRST = "first"


class Traveller(BaseModel):
    name: str
    age: int | None = None


@tool(name="trips.book")
def book(
    who: list[Traveller], cabin: Cabin, price: float = 0, meal: Literal["fish", "none"] = "none"
) -> str:
    """Book a flight.

    Args:
        price: In euros.
    """
    return "booked"


@tool
def square(number: float, exact: bool = False) -> float:
    return number**2


TOOLS = [get_text_length, add, now, run_python, book, square]
SPECS = tuple(each.spec for each in TOOLS)
