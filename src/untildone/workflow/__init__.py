"""Fixed paths through functions, agents and people, on the same journal as an agent's runs."""

from untildone.diagram import END, START
from untildone.workflow.fields import append
from untildone.workflow.workflow import Workflow

__all__ = ["END", "START", "Workflow", "append"]
