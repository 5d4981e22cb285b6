"""The `chat` command: one run, with a turn for each message."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from untildone.agents.live import LiveAgent
from untildone.checks import Command, Judge, restore_checks
from untildone.checks.tests import Tests
from untildone.cli.options import AgentOptions, Criteria, Limits
from untildone.cli.terminal import can_prompt, console, plain
from untildone.cli.watch import Watcher, exit_code
from untildone.core import secrets, threads
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.checks import Check
from untildone.core.errors import SetupError, UntildoneError
from untildone.core.state import RunState
from untildone.home import data_folder
from untildone.restore import Policy, restore
from untildone.restore.matches import Offer
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec


def chat(
    run: str | None = None,
    /,
    *,
    criteria: Criteria | None = None,
    options: AgentOptions | None = None,
    limits: Limits | None = None,
) -> int:
    """Talk with an agent, and change what "done" means as you go.

    Args:
        run: An earlier run to carry on with. It keeps its own agent.
    """
    talk = Chat((criteria or Criteria()).checks(), (limits or Limits()).budget())
    return asyncio.run(talk.hold(options or AgentOptions(), run))


HELP = """\
/until CRITERION   add a criterion for the judge; alone, it lists the checks
/tests COMMAND     have the tests show that each task was done
/check COMMAND     add a command that must succeed
/clear             drop all checks
/resume            continue an interrupted turn
/new               start a new conversation
/exit              leave (or Ctrl-D)
Alt-Enter starts a new line. Ctrl-C stops the turn."""

_KINDS: dict[str, Callable[[str], Check]] = {"/until": Judge, "/check": Command, "/tests": Tests}


class Chat:
    _live: LiveAgent

    def __init__(self, checks: Sequence[Check], budget: Budget) -> None:
        self._runtime = Runtime()
        self._checks = list(checks)
        self._budget = budget
        self._run: str | None = None

    async def hold(self, options: AgentOptions, run: str | None) -> int:
        await self._prepare(options, run)
        watcher = Watcher(self._runtime, self._restore)
        read, code = _reader(), 0
        while not watcher.terminated:
            try:
                line = (await read()).strip()
                if line in ("/exit", "/quit"):
                    break
                if line and not self._obeyed(line):
                    message = None if line == "/resume" else line
                    outcome = await watcher.attend(partial(self._turn, message))
                    code = exit_code(outcome)
            except KeyboardInterrupt:
                continue
            except EOFError:
                break
            except UntildoneError as error:
                console().print(plain(str(error)), style="red")
                code = 1
        # A script wants to know how its last turn went. A person has seen it.
        return 0 if can_prompt() and not watcher.terminated else code

    async def _prepare(self, options: AgentOptions, run: str | None) -> None:
        if options.created_agent:
            raise SetupError("A created agent takes one message at a time. Use `untildone run`.")
        if run is None:
            agent = options.live()
            agent.job("")  # refuses what a chat cannot do, before anything is typed
            self._checks[:0] = agent.checks
            # /check may come later, and needs a workspace.
            agent = agent.permitting(workspace=agent.permissions.workspace or ".")
        else:
            state = await self._runtime.state(run)
            if state.started.kind != "agent":
                raise SetupError(f"Run {state.run} is no conversation. Use `untildone resume`.")
            agent = LiveAgent.load(state.run, state.spec(AgentSpec))
            agent = replace(agent, permissions=state.permissions)
            self._checks = self._checks or list(restore_checks(state.conversation.checks, ()))
            self._run = state.run
        self._live = replace(agent, checks=())

    def _obeyed(self, line: str) -> bool:
        """Whether the line was one of our commands. A path such as /etc/hosts is none."""
        command, _, rest = line.partition(" ")
        match command:
            case "/until" | "/check" | "/tests" | "/clear":
                if command == "/clear":
                    self._checks.clear()
                elif rest.strip():
                    self._checks.append(_KINDS[command](rest.strip()))
                names = "; ".join(check.spec.name for check in self._checks)
                console().print(plain(f"Done means: {names or 'any answer'}"), style="dim")
            case "/new":
                self._run = None
            case _ if command[:1] == "/" and command[1:].isalpha() and command != "/resume":
                console().print(HELP)
            case _:
                return False
        return True

    async def _turn(self, message: str | None) -> Handle:
        if self._run is None:
            if message is None:
                raise SetupError("There is nothing to resume yet. Type a task.")
            job = self._live.job(message, self._checks, self._budget)
            handle = await self._runtime.start(job)
            self._run = handle.run
            return handle
        # The limit on steps holds for each turn, and the others for the whole conversation.
        used = (await self._runtime.journal.summary(self._run)).usage.steps
        steps = DEFAULT_BUDGET.updated(self._live.budget).updated(self._budget).steps or 0
        budget = self._budget.updated(Budget(steps=used + steps))
        return await self._runtime.resume(self._run, self._restore, message, budget=budget)

    def _restore(self, state: RunState) -> Restored:
        return restore(state, Policy([Offer(self._live)], until=self._checks))


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        super().store_string(secrets.redact(string))


def _reader() -> Callable[[], Awaitable[str]]:
    if not can_prompt():
        return lambda: threads.in_thread(input)
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    session: PromptSession[str] = PromptSession(
        history=_History(data_folder() / "chat-history"),
        key_bindings=keys,
        output=create_output(sys.stderr),
    )
    console().print("Type a task. /help lists the commands.", style="dim")
    return lambda: session.prompt_async("> ")
