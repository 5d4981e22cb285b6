import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.workspaces import lay_out


class SmallAgent:
    """`small_agent.py` with a script: each turn is a list of actions such as ("run", "ls")."""

    def __init__(self, folder, turns, options):
        self.folder = lay_out(folder, {"script.json": json.dumps({"turns": turns, **options})})
        program = Path(__file__).with_name("small_agent.py")
        self.worker = "acp:" + shlex.join([sys.executable, "-S", str(program), str(folder)])

    def heard(self, method):
        log = self.folder / "heard.jsonl"
        messages = map(json.loads, log.read_text().splitlines() if log.exists() else ())
        return [each["params"] for each in messages if each.get("method") == method]

    @property
    def prompts(self):
        return [each["prompt"][0]["text"] for each in self.heard("session/prompt")]

    @property
    def sessions(self):
        return {each["sessionId"] for each in self.heard("session/prompt")}


@pytest.fixture
def small(tmp_path_factory):
    return lambda *turns, **options: SmallAgent(tmp_path_factory.mktemp("agent"), turns, options)


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path / "project", {"a.txt": "old\n"})
