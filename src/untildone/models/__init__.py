"""Models, by their spec."""

from typing import Any, Literal

from untildone.core.errors import SetupError
from untildone.core.messages import ModelSettings, Price
from untildone.core.protocols import Model
from untildone.models.connecting import connect as connect
from untildone.models.connecting import connect_judge as connect_judge
from untildone.models.connecting import default_spec as default_spec
from untildone.models.connecting import exact_request as exact_request

__all__ = ["model"]


def model(
    spec: str,
    *,
    base_url: str | None = None,
    protocol: Literal["auto", "native", "react"] = "auto",
    context: int | None = None,
    price: tuple[float, float] | None = None,
    temperature: float | None = None,
    max_output: int | None = None,
    reasoning_effort: str | None = None,
    extra_body: dict[str, Any] | None = None,
    concurrency: int | None = None,
) -> Model:
    """A model for `Agent(model=...)` or `Judge(model=...)`, with every setting.

    Args:
        spec: `local`, or `PROVIDER:NAME`.
        price: USD per million input and output tokens.
        extra_body: Merged into every request. It is stored with the run, so put no key in it.
        concurrency: The most requests that may be in flight to its server at once.
    """
    if price is not None and (not isinstance(price, tuple | list) or len(price) != 2):
        raise SetupError(f"price={price!r} is not (IN, OUT) in USD per million tokens.")
    return connect(
        ModelSettings(
            spec,
            base_url,
            protocol,
            context,
            Price(*price) if price else None,
            temperature,
            max_output,
            reasoning_effort,
            extra_body,
            concurrency,
        )
    )
