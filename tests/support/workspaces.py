"""Folders for a scripted worker to work in, and ways to see what became of them."""

import os
import stat

import pytest

from tests.support.needs import need
from untildone import Agent, Budget
from untildone.core.messages import ToolMessage
from untildone.runtime import Runtime
from untildone.sandbox import bubblewrap, nono
from untildone.testing import ScriptedModel, call

# nono takes longer to start, so only the tests marked `in_both` run under it by default.
SANDBOXES = ["bubblewrap", pytest.param("nono", marks=pytest.mark.slow)]
in_both = pytest.mark.parametrize("sandbox", ["bubblewrap", "nono"], indirect=True)


def use_sandbox(name, monkeypatch):
    if name != "none":
        need({"bubblewrap": bubblewrap, "nono": nono}[name].works(), f"{name} does not work here")
    monkeypatch.setenv("UNTILDONE_SANDBOX", name)
    return name


def lay_out(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def contents(root):
    """Every path with its mode, and its bytes or the target of its link."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(folder, name)
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (oct(mode), content)
    return found


def shell(command, **more):
    return call("shell", command=command, **more)


def write(path, content):
    return call("write_file", path=str(path), content=content)


class Worked:
    """A run that makes these calls and then answers. A function among them is the user at work."""

    def __init__(self, root, *steps, tools=("files", "shell"), context=None, **options):
        waiting = list(steps)

        def script(request):
            while waiting and callable(waiting[0]):
                waiting.pop(0)()
            return waiting.pop(0) if waiting else "done"

        self.model = ScriptedModel(script, context=context)
        budget = Budget(errors=100, attempts=1)
        self.agent = Agent(self.model, tools, workspace=root, budget=budget, **options)

    def __await__(self):
        return self._run().__await__()

    async def _run(self):
        self.outcome = await self.agent.run("go")
        return self

    async def state(self):
        return await Runtime().state(self.outcome.run)

    @property
    def results(self):
        return [m.text for m in self.model.requests[-1].messages if isinstance(m, ToolMessage)]
