"""Agents that a model writes, which message each other in a sandbox and are selected on merit."""

from untildone.world.source import is_created as is_created
from untildone.world.standalone import created_agent_job as created_agent_job
from untildone.world.world import World

__all__ = ["World"]
