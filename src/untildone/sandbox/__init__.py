"""Confinement of commands, and in `monty`, of Python that a model wrote."""

from untildone.sandbox.choice import UNCONFINED, chosen_sandbox
from untildone.sandbox.commands import Ran, run_command

__all__ = ["UNCONFINED", "Ran", "chosen_sandbox", "run_command"]
