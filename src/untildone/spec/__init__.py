"""An agent as data: the settings that users give, and the spec that the journal keeps."""

from msgspec import Struct

from untildone.core.settings import ModelSettings
from untildone.core.tool import ToolSetSpec


class AgentSpec(Struct, frozen=True):
    """All that another process needs in order to make an agent again. It holds no key."""

    model: ModelSettings
    judge: ModelSettings | None = None
    instructions: str | None = None
    tools: tuple[ToolSetSpec, ...] = ()
    output: str | None = None  # the name of the answer's type
    sources: dict[str, str] = {}  # agent and tool files, with their hashes
    project_instructions: bool = False
    worker: str | None = None  # an outside agent, in place of the built-in worker
    served: bool = False  # while the run is a web server's; a resume from a terminal clears it
    functions: tuple[str, ...] = ()  # the arguments that were Python functions, such as a hook
