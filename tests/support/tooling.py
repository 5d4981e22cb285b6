"""Calling tools the way a model does: through a real run."""

import re
import sys
from pathlib import Path

import psutil

from untildone import Agent, Budget
from untildone.core.messages import ToolMessage
from untildone.testing import ScriptedModel, call

TIME_SERVER = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone=UTC"]}
FAULTY_SERVER = str(Path(__file__).with_name("mcp_server.py"))


class Showing(str):
    """A step that reads the page again until it has this text: a busy machine draws late."""


def stepping(*steps, context=None):
    """A model that takes these steps. A step may be a function of the latest result's text."""

    left, superseded = list(steps), set()

    def script(request):
        given = (each for each in request.messages if isinstance(each, ToolMessage))
        model.results = [each for each in given if each.call not in superseded]
        if left and isinstance(left[0], Showing):
            if left[0] not in model.results[-1].text:
                superseded.add(model.results[-1].call)
                return call("browser_read")
            left.pop(0)
        step = left.pop(0) if left else "Finished."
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
