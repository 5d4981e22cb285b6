"""What a run may touch, and what it must ask for."""

import os
from pathlib import PurePath

from msgspec import structs

from untildone.core.errors import FatalToolError
from untildone.core.messages import Value

# The lists of what commands and tools are allowed, each with its flag.
GRANTED = {
    "readable": "--allow-read",
    "writable": "--allow-write",
    "environment": "--allow-env",
    "hosts": "--allow-host",
    "domains": "--allow-domain",
}


class Permissions(Value, frozen=True):
    """All paths but the `protect` globs are absolute and resolved."""

    workspace: str | None = None
    ask: tuple[str, ...] = ()  # tools that need approval, besides those that say so themselves
    approve_all: bool = False  # never covers a call in doubt
    protect: tuple[str, ...] = ()  # globs, relative to the workspace
    frozen: tuple[str, ...] = ()  # never to be changed: the run's own tool and agent files
    network: bool = False  # for commands
    readable: tuple[str, ...] = ()  # for commands, beyond the workspace and the toolchain
    writable: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()  # names of variables that commands may see
    hosts: tuple[str, ...] = ()  # non-public hosts that the web tools may reach
    private: tuple[str, ...] = ()  # not even to be read, such as the journal's files
    marker: str | None = (
        None  # a file that shows a cluster's machines that they share the workspace
    )
    origin: str | None = None  # the folder that the workspace is a copy of
    shared: tuple[str, ...] = ()  # its folders that were not copied, relative to it
    isolate: bool = False  # the run makes its own copy before it begins
    branch: str | None = None  # where an isolated run commits its work if it passes
    domains: tuple[str, ...] = ()  # hosts that commands may reach without the whole network

    @property
    def home(self) -> str | None:
        """The user's own folder, whether the run works there or in a copy."""
        return self.origin or self.workspace

    def upgraded(self) -> "Permissions":
        """Format 1 kept the journal's files and the marker among the `frozen` paths."""
        if not self.frozen:
            return self
        journals = [path.removesuffix("-wal") for path in self.frozen if path.endswith("-wal")]
        markers = (p for p in self.frozen if PurePath(p).parent.name == ".untildone")
        private = _union(
            self.private, tuple(file for each in journals for file in journal_files(each))
        )
        return structs.replace(self, private=private, marker=self.marker or next(markers, None))

    def tightened(self, other: "Permissions") -> "Permissions":
        """These, with what `other` asks about and holds unchanged as well."""
        return structs.replace(
            self,
            ask=_union(self.ask, other.ask),
            protect=_union(self.protect, other.protect),
            frozen=_union(self.frozen, other.frozen),
            private=_union(self.private, other.private),
        )

    def widened(self, other: "Permissions") -> "Permissions":
        """These, with all that `other` allows as well."""
        return structs.replace(
            self,
            approve_all=self.approve_all or other.approve_all,
            network=self.network or other.network,
            **{name: _union(getattr(self, name), getattr(other, name)) for name in GRANTED},
        )

    def within(self, parent: "Permissions") -> "Permissions":
        """A child's permissions: no more than it asks for, and no more than its parent has."""
        # The parent's globs, snapshots and undo are all rooted at its own workspace.
        if parent.workspace and self.workspace not in (None, parent.workspace, parent.origin):
            raise FatalToolError(
                f"A child agent works in its parent's workspace, not in {self.workspace}. "
                f"Give it {parent.workspace}, or none."
            )
        return Permissions(
            workspace=parent.workspace or self.workspace,
            ask=_union(self.ask, parent.ask),
            approve_all=parent.approve_all,
            protect=_union(self.protect, parent.protect),
            frozen=_union(self.frozen, parent.frozen),
            network=self.network and parent.network,
            readable=tuple(p for p in self.readable if _inside(p, parent.readable)),
            writable=tuple(p for p in self.writable if _inside(p, parent.writable)),
            environment=tuple(name for name in self.environment if name in parent.environment),
            hosts=tuple(host for host in self.hosts if host in parent.hosts),
            private=_union(self.private, parent.private),
            marker=parent.marker,
            origin=parent.origin,
            shared=parent.shared,
            isolate=self.isolate,
            domains=tuple(d for d in self.domains if parent.network or d in parent.domains),
        )


def journal_files(journal: str | os.PathLike[str] | None) -> tuple[str, ...]:
    """A SQLite journal and the files beside it."""
    if not journal or journal == ":memory:" or "://" in os.fspath(journal):
        return ()
    file = os.path.realpath(journal)
    beside = (file + end for end in ("-wal", "-shm", "-journal"))
    return file, *beside, str(PurePath(file).with_suffix(".locks"))


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


def _inside(path: str, folders: tuple[str, ...]) -> bool:
    return any(PurePath(path).is_relative_to(folder) for folder in folders)
