"""The `untildone` command. A command's module imports what is heavy only when it runs."""

import logging
import os
import sys

from cyclopts import App, CycloptsError, Group, UnusedCliTokensError

WRONG_COMMAND_LINE = 2

# Each command is the function of its name in this module of the package. The summaries stand
# here so that listing them imports none.
_COMMANDS = {
    "Start": {
        "run": ("runs", "Work on a task until its checks pass."),
        "verify": ("verify", "Check that any change earns its pass. It needs no model."),
        "chat": ("chat", 'Talk with an agent, and change what "done" means as you go.'),
    },
    "Steer a run": {
        "resume": ("runs", "Continue a run after a crash, a limit or a question."),
        "approve": ("runs", "Allow a waiting call, or accept a review."),
        "deny": ("runs", "Refuse a waiting call, or reject a review."),
        "tell": ("runs", "Send a message to a working run."),
        "cancel": ("runs", "Interrupt a run, wherever it is running."),
    },
    "Results": {
        "runs": ("history", "List runs, the newest first."),
        "show": ("history", "Show what happened in a run."),
        "report": ("verify", "Print what a run showed, as Markdown for a pull request."),
        "diff": ("changes", "Show what a run changed in its workspace."),
        "apply": ("changes", "Bring an isolated run's changes into your folder."),
        "undo": ("changes", "Revert what a run changed."),
        "redo": ("changes", "Bring back what undo reverted."),
        "delete": ("history", "Delete runs, with their children and snapshots."),
    },
    "More": {
        "eval": ("evals", "Measure an agent on a file of cases."),
        "world": ("world", "Have a model write agents, which message each other."),
        "graph": ("graph", "Draw a workflow, or an agent's own loop."),
        "serve": ("serve", "Serve the web page and the HTTP API."),
        "worker": ("worker", "Work on a cluster's runs."),
    },
}


def _version() -> str:
    from importlib.metadata import version

    return version("untildone")


def application() -> App:
    app = App(
        name="untildone",
        help='Give an agent a task and say what "done" means. It works until that holds.',
        help_format="plaintext",
        version=_version,
        group_commands=Group("Options", sort_key=len(_COMMANDS)),
        result_action="return_value",
    )
    for place, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=place)
        for rank, (name, (module, summary)) in enumerate(commands.items()):
            app.command(
                f"untildone.cli.{module}:{name}",
                name=name,
                help=summary,
                group=group,
                sort_key=rank,
                # A command's own flags come first, but those of `run` are its least important.
                group_parameters=Group("Options", sort_key=99 if name == "run" else -99),
            )
    app.register_install_completion_command(help="Set up Tab completion for bash, zsh or fish.")
    return app


def main() -> None:
    from untildone.cli.notice import say_what_is_missing
    from untildone.core.errors import RunNotFound, SetupError, UntildoneError

    _take_standard_output()
    logging.getLogger("untildone").addFilter(_has_no_traceback)
    try:
        say_what_is_missing()
        code = application()(exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        code = _complain(f"{error} Put quotes around text that has spaces.", WRONG_COMMAND_LINE)
    except CycloptsError as error:
        code = _complain(f"{error} See --help.", WRONG_COMMAND_LINE)
    except UntildoneError as error:
        wrong = isinstance(error, SetupError | RunNotFound)
        code = _complain(str(error), WRONG_COMMAND_LINE if wrong else 1)
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # as in `untildone runs | head`
        _drop_output()
        code = 141
    except OSError as error:
        _drop_output()
        code = _complain(f"{error}. Check the path, its permissions and the disk's free space.", 1)
    except UnicodeError as error:
        code = _complain(f"Text is not valid UTF-8 ({error}). Convert it.", WRONG_COMMAND_LINE)
    sys.exit(code)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """The terminal shows a tool's error in its own way. A cluster node's log wants all of it."""
    return not record.exc_info or logging.getLogger().hasHandlers()


def _take_standard_output() -> None:
    """Keep it for answers and events. What a tool's subprocess prints goes to standard error."""
    if sys.stdout is None:  # the caller has closed it
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 - for the life of the process
    elif sys.stderr:
        shared, own = sys.stdout, os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), shared.fileno())
        sys.stdout = os.fdopen(own, "w", 1, shared.encoding, "backslashreplace")


def _drop_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _complain(message: str, code: int) -> int:
    from untildone.cli.terminal import plain

    print(f"untildone: {plain(message)}", file=sys.stderr)
    return code
