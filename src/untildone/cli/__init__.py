"""The `untildone` command. A command's module imports what is heavy only when it runs."""

import os
import sys

from cyclopts import App, CycloptsError

WRONG_COMMAND_LINE = 2

# Each command is the function of its name in this module of the package.
_COMMANDS = {
    "run": "running",
    "chat": "chat",
    "resume": "running",
    "approve": "running",
    "deny": "running",
    "cancel": "running",
    "runs": "history",
    "show": "history",
    "delete": "history",
    "diff": "changes",
    "undo": "changes",
    "world": "world",
    "eval": "evals",
    "graph": "graph",
    "serve": "serve",
    "worker": "worker",
}


def _version() -> str:
    from importlib.metadata import version

    return version("untildone")


def main() -> None:
    from untildone.core.errors import RunNotFound, SetupError, UntildoneError

    app = App(
        name="untildone",
        help='Give an agent a task and say what "done" means. It works until that holds.',
        help_format="plaintext",
        version=_version,
        result_action="return_value",
    )
    for place, (name, module) in enumerate(_COMMANDS.items()):
        app.command(f"untildone.cli.{module}:{name}", name=name, sort_key=place)
    try:
        code = app(exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
    except CycloptsError as error:
        code = _complain(f"{error} See --help.", WRONG_COMMAND_LINE)
    except UntildoneError as error:
        wrong = isinstance(error, SetupError | RunNotFound)
        code = _complain(str(error), WRONG_COMMAND_LINE if wrong else 1)
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # as in `untildone runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    sys.exit(code)


def _complain(message: str, code: int) -> int:
    from untildone.cli.terminal import plain

    print(f"untildone: {plain(message)}", file=sys.stderr)
    return code
