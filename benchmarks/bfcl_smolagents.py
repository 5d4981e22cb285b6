"""The first reply of smolagents' ToolCallingAgent. bfcl.py runs this with smolagents' own Python.

It reads one JSON request a line, and writes the calls that the agent made of its model's reply.
"""

import json
import os
import sys
from typing import Any

from smolagents import LogLevel, OpenAIModel, Tool, ToolCallingAgent
from smolagents.agents import ToolCall
from smolagents.memory import ActionStep
from smolagents.utils import AgentGenerationError


class Offered(Tool):
    skip_forward_signature_validation = True
    output_type = "string"

    def __init__(self, function: dict[str, Any]) -> None:
        self.name, self.description = function["name"], function["description"]
        parameters = function["parameters"]
        self.inputs = {
            name: schema if name in parameters["required"] else {**schema, "nullable": True}
            for name, schema in parameters["properties"].items()
        }
        super().__init__()

    def forward(self, *_: Any, **__: Any) -> str:
        return "Not run."


def first_reply(request: dict[str, Any]) -> dict[str, Any]:
    key = os.environ["SERVER_KEY"]
    model = OpenAIModel("local", request["url"], key, **request["sampling"])
    agent = ToolCallingAgent([Offered(request["function"])], model, verbosity_level=LogLevel.OFF)
    calls = []
    for event in agent.run(request["question"], stream=True):
        if isinstance(event, ToolCall):
            calls.append({"name": event.name, "arguments": event.arguments})
        elif isinstance(event, ActionStep):
            if isinstance(event.error, AgentGenerationError):
                raise event.error
            return {"calls": calls, "text": event.model_output}
    raise RuntimeError("The agent took no step.")


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(first_reply(json.loads(line))), flush=True)
