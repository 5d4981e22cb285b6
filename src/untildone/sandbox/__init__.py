"""Confinement of commands, and in `monty`, of Python that a model wrote."""

from untildone.sandbox.choosing import UNCONFINED, chosen_sandbox
from untildone.sandbox.running import Ran, run_command

__all__ = ["UNCONFINED", "Ran", "chosen_sandbox", "run_command"]
