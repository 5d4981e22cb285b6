"""The tools that the example cases are about."""

from untildone import ToolError, tool

PRICES = {"lamp": 42, "chair": 65}


@tool(safe_to_repeat=True)
def get_price(item: str) -> str:
    """Look up the price of an item."""
    if item.lower() not in PRICES:
        raise ToolError(f"There is no {item}. There are: {', '.join(PRICES)}.")
    return f"{PRICES[item.lower()]} EUR"


@tool(ask=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."
