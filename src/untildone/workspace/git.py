"""The git repository around a workspace: where its data lies, its twin in a copy, and a branch."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from untildone.core.errors import RunConflict, SetupError
from untildone.core.text import cut, digest
from untildone.workspace import disk
from untildone.workspace.diffs import git_mode
from untildone.workspace.record import Record
from untildone.workspace.store import Store, Wanted

_PLACE_OF_FILES = re.compile(rb"(?im)^\s*(worktree|bare|worktreeconfig)\s*=.*\n?")
# A copy's files have the times of the originals, but other inodes.
_COPY_SETTINGS = b"\n[core]\n\tcheckStat = minimal\n\ttrustctime = false\n\tfsmonitor = false\n"
_PLACE_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_NOBODY = {"NAME": "untildone", "EMAIL": "untildone@localhost"}


class Repository(NamedTuple):
    top: Path  # of its files
    own: Path  # has this worktree's HEAD and index
    common: Path  # has the objects, refs and settings

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        for top in (folder, *folder.parents):
            own = top / ".git"
            if top == Path.home() and top != folder:
                break  # a repository of the user's settings is no part of the project
            with contextlib.suppress(OSError):
                if own.is_file():  # a linked worktree, a submodule, or --separate-git-dir
                    own = top / "".join(_lines(own)).removeprefix("gitdir: ")
                common = own / (_lines(own / "commondir") or ["."])[0]
                if (own / "HEAD").exists() and (common / "objects").is_dir():
                    return cls(top, own.resolve(), common.resolve())
        return None

    def data(self) -> list[Path]:
        """All that git reads besides the files, with the objects that a clone borrows."""
        objects = [(self.common / "objects").resolve()]
        for folder in objects:
            others = ((folder / line).resolve() for line in _lines(folder / "info/alternates"))
            objects += [each for each in others if each not in objects and each.name == "objects"]
        return [self.top / ".git", self.own, self.common, *objects]

    def git(
        self, *arguments: str, given: bytes = b"", index: Path | None = None, **env: str
    ) -> str:
        """Run git outside the sandbox. Raises `SetupError`."""
        env = {n: value for n, value in os.environ.items() if n not in _PLACE_VARIABLES} | env
        env |= {"GIT_OPTIONAL_LOCKS": "0", **({"GIT_INDEX_FILE": str(index)} if index else {})}
        line = [self._program(), "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false"]
        ran = subprocess.run(
            [*line, *arguments], input=given, cwd=self.top, env=env, capture_output=True
        )
        if ran.returncode and ran.stderr:
            raise SetupError(f"git {arguments[0]} failed: {os.fsdecode(ran.stderr).strip()}")
        return os.fsdecode(ran.stdout).removesuffix("\n")

    def paths(self, *arguments: str) -> list[str]:
        return self.git(*arguments).split("\0")[:-1]

    def commit_of(self, name: str) -> str:
        return self.git("rev-parse", "-q", "--verify", f"{name}^{{commit}}")

    def commit(self, tree: str, parent: str, message: str) -> str:
        parents = ["-p", parent] if parent else []
        arguments, given = ("commit-tree", tree, *parents), message.encode(errors="replace")
        try:
            return self.git(*arguments, given=given)
        except SetupError:  # git does not know who the user is
            who = {f"GIT_{r}_{k}": v for r in ("AUTHOR", "COMMITTER") for k, v in _NOBODY.items()}
            return self.git(*arguments, given=given, index=None, **who)

    def write_index_of(self, folder: Path, index: Path) -> None:
        """An index by which git does not look at the files outside a folder."""
        shutil.copy2(self.own / "index", index)
        given = _joined(self.outside(folder))
        self.git("update-index", "--skip-worktree", "-z", "--stdin", given=given, index=index)

    def outside(self, folder: Path, *options: str) -> list[str]:
        excluded = f":(exclude,literal){folder.relative_to(self.top)}"
        return self.paths("ls-files", "-z", *options, "--", ".", excluded)

    def _program(self) -> str:
        """Never one that a worker could have put there, as in .venv/bin."""
        for folder in filter(os.path.isabs, os.get_exec_path()):
            found = shutil.which("git", path=folder)
            if found and not any(
                Path(p).resolve().is_relative_to(self.top) for p in (folder, found)
            ):
                return found
        raise SetupError("This needs git, which is not installed. Install it.")


def copy_repository(root: Path, copy: Path) -> list[str]:
    """Give a copy its own HEAD and index, so the user may switch branch. Names what is shared."""
    if (repository := Repository.around(root)) is None:
        return []
    own, common, target = repository.own, repository.common, copy / ".git"
    (target / "refs").mkdir(parents=True)
    config = _PLACE_OF_FILES.sub(b"", b"\n".join(map(os.fsencode, _lines(common / "config"))))
    (target / "config").write_bytes(config + _COPY_SETTINGS)
    parts = [common / name for name in ("refs", "packed-refs", "reftable", "shallow", "info")]
    for part in (*parts, own / "HEAD", own / "index", *own.glob("sharedindex.*")):
        with contextlib.suppress(FileNotFoundError, shutil.Error):  # git is at work there too
            if part.is_dir():
                shutil.copytree(part, target / part.name, dirs_exist_ok=True)
            else:
                shutil.copy2(part, target / part.name)
    if common == root / ".git":
        return [f".git/{name}" for name in ("objects", "modules") if (common / name).is_dir()]
    disk.write(target, "objects/info/alternates", bytes(common / "objects") + b"\n")
    if repository.top != root:  # in the copy, this folder is all that the repository has
        (target / "index").unlink(missing_ok=True)
        twin, inner = Repository(copy, target, target), root.relative_to(repository.top)
        with contextlib.suppress(SetupError):
            head = twin.commit_of("HEAD")
            tree = twin.git("rev-parse", "-q", "--verify", f"HEAD:{inner}") or twin.git("mktree")
            twin.git("read-tree", tree)
            twin.git("update-ref", "HEAD", twin.commit(tree, head, f"Keep only {inner}"))
    return []


def require_new_branch(root: Path, name: str) -> Repository:
    if (repository := Repository.around(root)) is None:
        raise SetupError(
            f"{root} is in no git repository, so it can have no branch. Use --isolate."
        )
    if name.startswith("-") or "\0" in name or not _is_branch_name(repository, name):
        raise SetupError(f"{name!r} is no name for a branch. Give one such as fix-dates.")
    if repository.commit_of(f"refs/heads/{name}"):
        raise RunConflict(f"There is a branch {name} already. Give another name.")
    return repository


def starting_point(root: Path) -> dict[str, object]:
    """The commit that a copy starts from, and the files that differ from it."""
    if repository := Repository.around(root):
        with contextlib.suppress(SetupError):
            inner = f":(literal){root.relative_to(repository.top)}"
            lines = repository.paths(
                "status", "-z", "-uall", "--no-renames", "--ignore-submodules", "--", inner
            )
            dirty = [os.path.relpath(repository.top / line[3:], root) for line in lines]
            return {"head": repository.commit_of("HEAD"), "dirty": dirty}
    return {}


def state_of(copy: Record) -> str:
    return digest(ascii(sorted((p, c.after) for p, c in copy.changes.items() if not c.ignored)))


def commit_copy(copy: Record, home: Path, name: str, task: str, hidden: Iterable[str]) -> str:
    """Commit a copy's changes to a branch. The user's files, index and HEAD stay as they are."""
    ours = copy.facts.setdefault("branches", {}).setdefault(name, [])
    repository = Repository.around(home)
    tip = repository.commit_of(f"refs/heads/{name}") if repository and ours else ""
    if not repository or tip not in ours:
        repository = require_new_branch(home, name)
    elif copy.facts.get("committed") == [state_of(copy), tip]:
        return tip
    store, changes, private = copy.store, copy.changes, set(hidden)
    commit = copy.facts.get("head", repository.commit_of("HEAD"))
    at_start = {
        path: changes[path].before if path in changes else store.look(path, save=True)
        for path in copy.facts.get("dirty", ())
        if not disk.is_below(path, private) and not (store.root / path).is_dir()
    }
    at_end = {path: change.after for path, change in changes.items() if change.is_of_a_file}
    with tempfile.TemporaryDirectory(prefix="untildone-") as folder:
        index = Path(folder, "index")
        repository.git("read-tree", commit or "--empty", index=index)
        tree = repository.git("write-tree", index=index)
        # The user's uncommitted changes were part of what passed, but are not the run's work.
        for files, text in (
            (at_start, "Add the changes that were uncommitted"),
            (at_end, _message(task)),
        ):
            _stage(repository, index, home, store, files)
            earlier, tree = tree, repository.git("write-tree", index=index)
            if tree != earlier or not (commit or files is at_start):
                commit = repository.commit(tree, commit, text)
            if files is at_start:
                names = ("diff-tree", "-r", "-z", "--name-only", earlier, tree)
                copy.facts["uncommitted"] = repository.paths(*names)
    ours.append(commit)
    copy.keep()  # first, so that after a crash we know the branch for ours
    repository.git("branch", *(["--force"] if tip else []), name, commit)
    copy.facts["committed"] = [state_of(copy), commit]
    copy.keep()
    return str(commit)


def _message(task: str) -> str:
    subject = task.strip().partition("\n")[0]
    return (
        task
        if len(subject) <= 72 and subject == task.strip()
        else f"{subject[:72]}\n\n{cut(task, 4_000)}"
    )


def _stage(repository: Repository, index: Path, home: Path, store: Store, files: Wanted) -> None:
    # A submodule has commits of its own.
    outer = (p for p in files if not any((home / up / ".git").exists() for up in disk.parents(p)))
    names = {str((home / path).relative_to(repository.top)): path for path in outer}
    asked = _joined(f"./{name}" for name in names)
    ignored = repository.git("check-ignore", "-z", "--stdin", given=asked, index=index).split("\0")
    lines = []
    for name in names.keys() - {each.removeprefix("./") for each in ignored}:
        entry, path = files[names[name]], names[name]
        if entry is None or entry.is_folder:
            lines.append(f"0 {'0' * len(repository.git('mktree'))}\t{name}")
            continue
        content = store.content(entry) if entry.is_saved else disk.read(store.root, path)
        filters = "--no-filters" if entry.is_link else f"--path={name}"
        blob = repository.git("hash-object", "-w", "--stdin", filters, given=content)
        lines.append(f"{git_mode(entry.mode):o} {blob}\t{name}")
    repository.git("update-index", "-z", "--index-info", given=_joined(sorted(lines)), index=index)


def _is_branch_name(repository: Repository, name: str) -> bool:
    ref = f"refs/heads/{name}"
    return name != "HEAD" and repository.git("check-ref-format", "--normalize", ref) == ref


def _joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _lines(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
