"""Real git repositories, as a user would have them."""

import shutil
import subprocess

from tests.support.needs import need
from tests.support.workspaces import lay_out


def git(root, *arguments):
    need(shutil.which("git"), "git is not installed")
    who = ["-c", "user.name=User", "-c", "user.email=user@example.com"]
    line = ["git", *who, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(line, cwd=root, check=True, capture_output=True, text=True).stdout


def repository(root, files):
    git(lay_out(root, files), "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "First commit")
    return root
