"""Calling tools the way a model does: through a real run."""

import re
import sys
from pathlib import Path

import psutil

from untildone import Agent, Budget
from untildone.core.messages import ToolMessage
from untildone.testing import ScriptedModel

TIME_SERVER = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone=UTC"]}
FAULTY_SERVER = str(Path(__file__).with_name("mcp_server.py"))


def stepping(*steps, context=None):
    """A model that takes these steps. A step may be a function of the latest result's text."""

    def script(request):
        model.results = [each for each in request.messages if isinstance(each, ToolMessage)]
        if len(model.requests) > len(steps):
            return "Finished."
        step = steps[len(model.requests) - 1]
        return step(model.results[-1].text) if callable(step) else step

    model = ScriptedModel(script, context=context)
    return model


async def results_of(tools, *steps, context=None, **options):
    model = stepping(*steps, context=context)
    outcome = await Agent(model, tools, budget=Budget(errors=50), **options).run("Go")
    assert outcome.status == "answered", outcome.detail
    return model.results


def ref_of(label, snapshot):
    return re.search(rf'"{label}".*?\[ref=(\w+)\]', snapshot)[1]


def children(*words):
    """This process's live descendants whose command line has one of the words."""
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            if any(word in " ".join(child.cmdline()) for word in words):
                found.append(child)
        except psutil.Error:
            pass
    return found
