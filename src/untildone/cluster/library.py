"""The agents, workflows and checks in the Python files that a node was started with."""

import contextlib
import inspect
from pathlib import Path
from typing import Any

from untildone.agent import Agent
from untildone.agents.delegation import ChildAgent
from untildone.checks.function import FunctionCheck
from untildone.core.checks import Check
from untildone.core.errors import SetupError
from untildone.restore.matches import Offer, function_tools
from untildone.tools.pyfile import import_file
from untildone.workflow import Workflow
from untildone.world import World, is_created


class Library:
    def __init__(self) -> None:
        self.agents: list[Offer] = []
        self.workflows: list[Workflow[Any]] = []
        self.functions: list[Check] = []
        self.files: list[str] = []

    def load(self, file: str) -> None:
        _refuse_created_agent(file)
        module, source = import_file(file)
        self.files.append(source.file or "")
        before = len(self.agents) + len(self.workflows) + len(self.functions)
        for found in list(vars(module).values()):
            if isinstance(found, Agent):
                self.add(Offer(found._live, named_by_instructions=True))
            elif isinstance(found, World):
                self.add(
                    Offer(found._agent._live, tuple(found._plan.until), named_by_instructions=True)
                )
            elif isinstance(found, Workflow):
                self._add_workflow(found)
            elif inspect.isfunction(found) and found.__module__ == module.__name__:
                self.functions.append(FunctionCheck(found))
        if len(self.agents) + len(self.workflows) + len(self.functions) == before:
            raise SetupError(
                f"{file} has no Agent, Workflow, World or check at its top level. Put them there, "
                "or name a file of tools with --tools."
            )

    def add(self, offer: Offer) -> None:
        """An agent, and all that its tools can start."""
        if offer in self.agents:
            return
        self.agents.append(offer)
        self.files += offer.agent.spec.sources
        for tool in function_tools(offer.agent):
            if isinstance(tool._delegate, ChildAgent):
                self._add_child(tool._delegate)
            elif isinstance(tool._delegate, Workflow):
                self._add_workflow(tool._delegate)

    def _add_workflow(self, workflow: Workflow[Any]) -> None:
        if workflow not in self.workflows:
            self.workflows.append(workflow)
            self.files += workflow._sources
            for agent in workflow._agents:
                self._add_child(agent)

    def _add_child(self, child: ChildAgent) -> None:
        self.add(Offer(child.agent, child.checks, only_as_child=True, named_by_instructions=True))


def _refuse_created_agent(file: str) -> None:
    """`run --agent` takes such a file, but a model wrote it, so it must never be imported."""
    with contextlib.suppress(OSError):  # the import will report it
        if is_created(Path(file).expanduser().read_text("utf-8-sig", "replace")):
            raise SetupError(
                f"{file} is a created agent. Its source travels with each run, so the worker "
                "needs only its --model."
            )
