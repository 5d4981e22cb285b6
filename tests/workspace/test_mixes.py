"""Workers, a user, kills, apply, undo and redo in a seeded order. No version of the user's is lost.

A version that the user has not replaced themselves must be in the workspace, among the files
that were set aside, or come back by `undo` or `redo`.
"""

import contextlib
import os
import random
import signal
import subprocess

import pytest

from tests.support.workspaces import lay_out
from untildone import workspace
from untildone.core.errors import RunConflict
from untildone.core.events import RunStarted
from untildone.core.permissions import Permissions
from untildone.core.state import RunState
from untildone.workspace import disk
from untildone.workspace.record import Record

NAMES = ["a", "b", "d/c", "d/e/f", "ignored/g", ".env"]
PADDING = "\n".join(map(str, range(9)))


class Mix:
    def __init__(self, root, seed):
        self.root, self.chance = (
            lay_out(root, {".gitignore": "ignored/\n.env\n"}),
            random.Random(seed),
        )
        self.runs, self.owed, self.count = [], set(), 0
        for name in NAMES:
            self.user_writes(name)

    def user_writes(self, name=None):
        file = self.root / (name or self.chance.choice(NAMES))
        if any(each.is_file() for each in file.parents) or file.is_dir():
            return
        self.count += 1
        self.owed -= self.versions_in([file])
        self.owed.add(version := f"user-{self.count}")
        lay_out(file.parent, {file.name: f"{version}\n{PADDING}\n"})

    def starts(self):
        permissions = Permissions(str(self.root), isolate=self.chance.random() < 0.5)
        state = RunState(
            [RunStarted("agent", "", permissions=permissions, run=f"{len(self.runs):016}")]
        )
        if permissions.isolate:
            state.apply(workspace._isolate(state))
        self.runs.append(state)

    def worker_writes(self, state):
        folder = workspace.Folder(state.permissions, state.root)
        with contextlib.suppress(workspace.folder.ToolError):
            folder.write(self.chance.choice(NAMES), lambda: (b"worker\n", None))

    def worker_runs_a_command(self, state):
        verbs = ["rm -rf {}", "mv {} {}", "echo worker >> {}", "echo worker > {}", "mkdir -p {}"]
        names = self.chance.sample([*NAMES, "d", "ignored", "new"], 2)
        with Record(state.permissions, state.root).opened() as record:
            window = record.open_window((), confined=True)
        command = self.chance.choice(verbs).format(*names)
        subprocess.run(command, shell=True, cwd=state.permissions.workspace, capture_output=True)
        with record.opened():
            record.catch_up()
            window.close(recorded=True)

    def applies(self, state):
        if state.copy:
            workspace.apply(state)

    def undoes(self, state):
        workspace.undo(state, self.chance.choice(["refuse", "skip", "overwrite"]))

    def redoes(self, state):
        workspace.redo(state, self.chance.choice(["refuse", "skip", "overwrite"]))

    def step(self):
        if not self.runs or self.chance.random() < 0.1:
            return self.starts()
        if self.chance.random() < 0.3:
            return self.user_writes()
        actions = [
            self.worker_writes,
            self.worker_runs_a_command,
            self.applies,
            self.undoes,
            self.redoes,
        ]
        action, state = (
            self.chance.choices(actions, [2, 4, 2, 2, 1])[0],
            self.chance.choice(self.runs),
        )
        if self.chance.random() < 0.3:
            return killed_at(self.chance.randrange(5), lambda: action(state))
        with contextlib.suppress(RunConflict):
            action(state)

    def versions_in(self, files):
        lines = (line for file in files if file.is_file() for line in file.read_text().split())
        return {line for line in lines if line.startswith("user-")}

    def reachable(self, home):
        found = self.versions_in(self.root.rglob("*"))
        for state in reversed(self.runs):
            for action in (workspace.undo, workspace.redo):
                action(state, "overwrite")
                found |= self.versions_in(self.root.rglob("*"))
        for state in self.runs:
            workspace.forget(state.run)
        return found | self.versions_in(home.glob("snapshots/*/set-aside/**/*"))


def killed_at(point, action):
    """Do this in a process that gets kill -9 just before one of its renames."""
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
        return
    rename, left, code = os.replace, iter(range(point)), 1

    def replace(*paths, **folders):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        rename(*paths, **folders)

    try:
        os.replace = replace
        with contextlib.suppress(RunConflict):
            action()
        code = 0
    finally:
        os._exit(code)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "seed",
    [
        0,
        1,
        *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 20)),
    ],
)
def test_every_version_that_the_user_wrote_stays_reachable(tmp_path, home, seed):
    mix = Mix(tmp_path / "work", seed)
    for _ in range(40):
        mix.step()
    assert mix.owed <= mix.reachable(home)
    assert not list(mix.root.rglob(f"{disk.HALF_WRITTEN}*"))
