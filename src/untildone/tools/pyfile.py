"""A user's Python file as a source of tools, agents or workflows."""

import contextlib
import hashlib
import sys
import traceback
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from untildone.core.errors import SetupError
from untildone.core.tool import Tool, ToolSetContext, ToolSetSpec
from untildone.tools.configfile import likely_cause

_loading: ContextVar[bool] = ContextVar("loading", default=False)


def refuse_while_loading() -> None:
    """Loading a script to draw or resume its workflow must not start that workflow again."""
    if _loading.get():
        raise SetupError(
            "It starts a run when loaded. Put that under `if __name__ == '__main__':`."
        )


def import_file(name: str | Path) -> tuple[ModuleType, ToolSetSpec]:
    """The module, and the `file` and `hash` of exactly the bytes that were run.

    Its folder is not put on `sys.path` and no cached bytecode is read: the worker may be able
    to write there, and its code must never run in this process.
    """
    path = Path(name).expanduser().resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SetupError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    sha256 = hashlib.sha256(source).hexdigest()
    module_name = f"untildone_file_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if module_name not in sys.modules:
        module = sys.modules[module_name] = ModuleType(module_name)
        module.__file__ = str(path)
        loading = _loading.set(True)
        try:
            with contextlib.redirect_stdout(sys.stderr):  # not among the events of --json
                exec(compile(source, path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[module_name]
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
            cause = ""
            if isinstance(error, SyntaxError) and error.filename == str(path):
                cause = likely_cause(source.decode(errors="replace"), error.lineno or 1)
            raise SetupError(
                f"{name}{''.join(lines[-1:])} cannot be loaded: "
                f"{type(error).__name__}: {error}{cause}"
            ) from error
        finally:
            _loading.reset(loading)
    return sys.modules[module_name], ToolSetSpec(file=str(path), hash=sha256)


class PythonFile:
    needs_workspace = False

    def __init__(self, name: str) -> None:
        module, self.spec = import_file(name)
        found = (each for each in vars(module).values() if isinstance(each, Tool))
        self.tools = list(dict.fromkeys(found))
        if not self.tools:
            raise SetupError(f"{name} has no tools. Mark its functions with @untildone.tool.")

    def open(
        self, context: ToolSetContext
    ) -> contextlib.AbstractAsyncContextManager[Sequence[Tool]]:
        return contextlib.nullcontext(self.tools)
