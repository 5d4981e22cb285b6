"""A git commit as the starting state, for `verify`. The repository is only read."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from untildone.checks.tests import trees
from untildone.checks.tests.files import judges_by_name
from untildone.core.errors import SetupError
from untildone.workspace.git import Repository


def rewinder(root: Path, base: str) -> Callable[[Path], None]:
    """A function that makes a copy of the workspace into what it was at `base`."""
    if (repository := Repository.around(root)) is None:
        raise SetupError(f"verify compares with a commit, and {root} is in no git repository.")
    if base.startswith("-") or not (commit := repository.commit_of(base)):
        if not repository.commit_of("HEAD"):
            raise SetupError("verify compares with a commit, and there is none yet. Make one.")
        branches = repository.git("for-each-ref", "--count=5", "--format=%(refname:short)").split()
        raise SetupError(
            f"There is no commit {base!r}. Name one with --base, such as "
            f"{', '.join(branches or ['HEAD~1'])}. A shallow clone must fetch it."
        )
    inner = root.relative_to(repository.top)

    def rewind(copy: Path) -> None:
        asked = (
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
            "--",
            f":(literal){inner}",
        )
        listed = {os.path.relpath(path, inner) for path in repository.paths(*asked)}
        modules = tuple(f"{each}/" for each in listed if (root / each / ".git").exists())
        # Ignored files stay, such as generated code, unless they could steer the tests.
        gone = [
            p
            for p in trees.listing(copy)
            if p in listed or (judges_by_name(p) and not p.startswith(modules))
        ]
        with tempfile.TemporaryDirectory() as scratch:
            old, index = Path(scratch, "tree").resolve(), Path(scratch, "index")
            old.mkdir()
            folder = "/".join(inner.parts)
            if tree := repository.git("rev-parse", "-q", "--verify", f"{commit}:{folder}"):
                repository.git("read-tree", "--no-sparse-checkout", tree, index=index)
                repository.git("checkout-index", "--all", f"--prefix={old}/", index=index)
            trees.take(old, copy, [*gone, *trees.listing(old)])

    return rewind
