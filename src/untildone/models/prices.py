"""What a request costs: by the user's price, or else by genai-prices."""

from untildone.core.budget import Usage
from untildone.core.messages import ModelSettings


class Prices:
    def __init__(self, settings: ModelSettings, url: str) -> None:
        self._price = settings.price
        self.context: int | None = None

    def cost(self, usage: Usage) -> float | None:
        if (price := self._price) is None:
            return None
        return (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6
