"""The built-in worker's system message."""

from typing import TYPE_CHECKING

from untildone.core.text import as_json
from untildone.core.tool import ToolSetContext
from untildone.spec import AgentSpec

if TYPE_CHECKING:
    from untildone.core.output import OutputType

DEFAULT_INSTRUCTIONS = "Do the user's task, with tools where they help. Then give a short answer."
OUTPUT_INSTRUCTIONS = "Your final answer must be only JSON that fits this schema: {schema}"


async def system_prompt(
    spec: AgentSpec, output: "OutputType | None", context: ToolSetContext
) -> str:
    system = spec.instructions or DEFAULT_INSTRUCTIONS
    if output:
        system += "\n\n" + OUTPUT_INSTRUCTIONS.format(schema=as_json(output.schema))
    return system
