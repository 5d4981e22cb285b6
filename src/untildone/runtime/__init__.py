"""Starts, resumes, follows and cancels runs of every kind. All front ends go through this."""

from untildone.runtime.handle import Handle
from untildone.runtime.runtime import Runtime

__all__ = ["Handle", "Runtime"]
