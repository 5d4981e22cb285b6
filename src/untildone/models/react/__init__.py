"""Tool use as plain text, for any model: Thought, Action, Observation and Final Answer."""

from untildone.models.react.model import ReAct
from untildone.models.react.model import rewritten as rewritten
from untildone.models.react.parser import Action, Finish, Retry, parse

__all__ = ["Action", "Finish", "ReAct", "Retry", "parse"]
