"""What a run may touch, and what it must ask for."""

from pathlib import PurePath

from msgspec import structs

from untildone.core.errors import FatalToolError
from untildone.core.messages import Value


class Permissions(Value, frozen=True):
    """All paths but the `protect` globs are absolute and resolved."""

    workspace: str | None = None
    ask: tuple[str, ...] = ()  # tools that need approval, besides those that say so themselves
    approve_all: bool = False  # never covers a call in doubt
    protect: tuple[str, ...] = ()  # globs, relative to the workspace
    frozen: tuple[str, ...] = ()  # the run's own tool and agent files, and its journal
    network: bool = False  # for commands
    readable: tuple[str, ...] = ()  # for commands, beyond the workspace and the toolchain
    writable: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()  # names of variables that commands may see
    hosts: tuple[str, ...] = ()  # non-public hosts that the web tools may reach

    def tightened(self, other: "Permissions") -> "Permissions":
        """These, with what `other` asks about and holds unchanged as well."""
        return structs.replace(
            self,
            ask=_union(self.ask, other.ask),
            protect=_union(self.protect, other.protect),
            frozen=_union(self.frozen, other.frozen),
        )

    def within(self, parent: "Permissions") -> "Permissions":
        """A child's permissions: no more than it asks for, and no more than its parent has."""
        # The parent's globs, snapshots and undo are all rooted at its own workspace.
        if self.workspace and parent.workspace and self.workspace != parent.workspace:
            raise FatalToolError(
                f"A child agent works in its parent's workspace, not in {self.workspace}. "
                f"Give it {parent.workspace}, or none."
            )
        return Permissions(
            workspace=self.workspace or parent.workspace,
            ask=_union(self.ask, parent.ask),
            approve_all=parent.approve_all,
            protect=_union(self.protect, parent.protect),
            frozen=_union(self.frozen, parent.frozen),
            network=self.network and parent.network,
            readable=tuple(p for p in self.readable if _inside(p, parent.readable)),
            writable=tuple(p for p in self.writable if _inside(p, parent.writable)),
            environment=tuple(name for name in self.environment if name in parent.environment),
            hosts=tuple(host for host in self.hosts if host in parent.hosts),
        )


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


def _inside(path: str, folders: tuple[str, ...]) -> bool:
    return any(PurePath(path).is_relative_to(folder) for folder in folders)
