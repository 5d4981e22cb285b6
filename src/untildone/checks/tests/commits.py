"""A git commit as the starting state, for `verify`. The repository is only read."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from untildone.checks.tests import trees
from untildone.checks.tests.files import judges_by_name
from untildone.core.errors import SetupError


def rewinder(root: Path, base: str) -> Callable[[Path], None]:
    """A function that makes a copy of the workspace into what it was at `base`."""
    if not _git(root, "rev-parse", "--git-dir", check=False):
        raise SetupError(f"verify compares with a commit, and {root} is in no git repository.")
    commit = _git(
        root,
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        f"{base}^{{commit}}",
        check=False,
    )
    if not commit:
        raise SetupError(
            f"There is no commit {base!r}. Name one with --base. A shallow clone must fetch it."
        )
    prefix, repository = (
        _git(root, "rev-parse", "--show-prefix"),
        _git(root, "rev-parse", "--absolute-git-dir"),
    )

    def rewind(copy: Path) -> None:
        listed = set(
            _git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
        )
        modules = tuple(f"{each}/" for each in listed if (root / each / ".git").exists() and each)
        # Ignored files stay, such as generated code, unless they could steer the tests.
        gone = [
            p
            for p in trees.listing(copy)
            if p in listed or (judges_by_name(p) and not p.startswith(modules))
        ]
        with tempfile.TemporaryDirectory() as scratch:
            old = Path(scratch, "tree").resolve()
            old.mkdir()
            own = {
                "GIT_DIR": repository,
                "GIT_WORK_TREE": str(old),
                "GIT_INDEX_FILE": f"{scratch}/index",
            }
            if _git(root, "rev-parse", "--verify", "--quiet", f"{commit}:{prefix}", check=False):
                _git(
                    old, "read-tree", "--no-sparse-checkout", f"{commit}:{prefix}", environment=own
                )
                _git(old, "checkout-index", "--all", environment=own)
            trees.take(old, copy, [*gone, *trees.listing(old)])

    return rewind


def _git(
    folder: Path, *words: str, check: bool = True, environment: dict[str, str] | None = None
) -> str:
    line = ["git", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false", *words]
    given = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", **(environment or {})}
    try:
        done = subprocess.run(line, cwd=folder, env=given, capture_output=True)
    except FileNotFoundError:
        raise SetupError("verify needs git. Install it.") from None
    if done.returncode and (check or b"dubious" in done.stderr):
        raise SetupError(f"git {words[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
