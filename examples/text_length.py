"""The smallest agent: one tool, the embedded model, and every step printed as it happens."""

import asyncio

from untildone import Agent, Outcome, tool
from untildone.events import Replied, ToolFinished


@tool(safe_to_repeat=True)
def get_text_length(text: str) -> int:
    """Count the characters in a text."""
    return len(text)


async def main() -> None:
    agent = Agent(tools=[get_text_length])
    async for event in agent.stream("What is the length in characters of the text DOG?"):
        match event:
            case Replied(message=message):
                for call in message.calls:
                    print(f"Action: {call.name}({call.arguments})")
            case ToolFinished(result=result):
                print(f"Observation: {result}")
            case Outcome():
                print(f"{event.status}: {event.answer or event.detail}")


if __name__ == "__main__":
    asyncio.run(main())
