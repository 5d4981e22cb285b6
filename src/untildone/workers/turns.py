"""What all outside workers share: a step is one whole turn, from our message to their answer."""

import abc
import asyncio
import contextlib
import math
import os
import time
from typing import TYPE_CHECKING

from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError, UntildoneError
from untildone.core.messages import AssistantMessage, UserMessage
from untildone.core.run import Run
from untildone.core.settings import ModelSettings
from untildone.core.text import as_json, cut
from untildone.workers.process import LONGEST_LINE, Process, started
from untildone.workers.programs import Program
from untildone.workspace import Folder

if TYPE_CHECKING:
    from untildone.core.output import OutputType

POLL_SECONDS = 0.3
CALL_PATIENCE_SECONDS = 30  # how long a message from the user waits for a call under way
SILENCE_SECONDS = 1800
LONGEST_TEXT = 30_000
LONGEST_ANSWER = 1_000_000
OUTPUT = "Your final answer must be only JSON that fits this schema: {schema}"
DIFF = "The work has begun. These changes are in the files already:\n\n{diff}"


class WorkerError(UntildoneError):
    """The outside agent cannot start, has died or does not respond."""


class OutsideWorker(abc.ABC):
    def __init__(
        self,
        program: Program,
        run: Run,
        workspace: Folder,
        instructions: str | None,
        output: "OutputType | None",
    ) -> None:
        self.program = program
        self.run = run
        self.workspace = workspace
        self.output = output
        self.silence = _silence()
        self.running = contextlib.AsyncExitStack()  # holds the process
        schema = OUTPUT.format(schema=as_json(output.schema)) if output else None
        self._instructions = "\n\n".join(filter(None, (instructions, schema)))
        self._told_at: float | None = None

    @abc.abstractmethod
    async def turn(self) -> None:
        """Work until there is an answer or a reason to stop, and leave nothing running."""

    async def step(self, run: Run) -> None:
        if run.state.conversation.setup is None:
            settings = ModelSettings(self.program.name.strip("`"))
            await run.record(ev.Configured(settings, self._instructions))
        await self.require_budget()
        self._told_at = None
        async with self.workspace.recording():
            try:
                await self.turn()
            except BaseException:
                await self.aclose()
                raise

    async def pause(self) -> None:  # noqa: B027
        """Nothing runs between turns."""

    async def aclose(self) -> None:
        await self.running.aclose()

    async def start(self) -> Process:
        process = started(self.program.command, self.run.state.permissions, self.workspace)
        return await self.running.enter_async_context(process)

    async def require_budget(self) -> None:
        for each in (*self.run.state.started.lineage, self.run.id):
            summary = await self.run.journal.summary(each)
            if limit := summary.budget.reached(summary.usage):
                raise Halt(Ending.at_limit(limit))

    async def must_listen(self, *, busy: bool) -> bool:
        """Whether to cut the turn short, for a message from the user or a move to another node."""
        run = self.run
        if self._told_at is None:
            if not (run.leaving or await run.journal.inbox(run.id, run.state.told)):
                return False
            self._told_at = time.monotonic()
        return not busy or time.monotonic() - self._told_at >= CALL_PATIENCE_SECONDS

    def unread(self) -> list[UserMessage]:
        """All that was said since the worker last replied."""
        history = self.run.state.conversation.history
        replies = (n for n, each in enumerate(history, 1) if isinstance(each, AssistantMessage))
        return [m for m in history[max(replies, default=0) :] if isinstance(m, UserMessage)]

    async def recap(self) -> list[UserMessage]:
        """For a worker that remembers nothing: the user's words, the diff and the last feedback."""
        said = [m for m in self.run.state.conversation.history if isinstance(m, UserMessage)]
        feedback = [m for m in said if m.origin in ("feedback", "correction")]
        recap = [m for m in said if m.origin in ("user", "notice") or m is feedback[-1]]
        if patch := await self.workspace.diff():
            recap.insert(1, UserMessage(DIFF.format(diff=cut(patch, LONGEST_TEXT))))
        return [UserMessage(self._instructions), *recap] if self._instructions else recap

    def answer(self, message: AssistantMessage, usage: Usage, seconds: float) -> ev.Replied:
        judged = self.output and not self.run.state.conversation.gives_up(message.text)
        problem = self.output.problem(message.text) if self.output and judged else None
        return ev.Replied(message, usage, problem, seconds=round(seconds, 3))

    def require_life(self, process: Process, seconds: float) -> None:
        if time.monotonic() - process.heard > seconds:
            raise WorkerError(
                f"{self.program.name} has not responded for {seconds:g} s, so it was stopped. "
                "Check that it works in a terminal, or raise UNTILDONE_WORKER_TIMEOUT. "
                f"Then resume the run.{process.last_words}"
            )

    def death(self, process: Process, code: int | None) -> WorkerError:
        what = "closed its output" if code is None else f"exited with {code}"
        advice = (
            "Install it, or correct the command in a new run."
            if code in (126, 127)
            else "Check that it works in a terminal and is logged in. Then resume the run."
        )
        return WorkerError(
            f"{self.program.name} {what} before it had answered. {advice}{process.last_words}"
        )


class CommandWorker(OutsideWorker):
    """Any program. It reads the task on standard input, and its output is the answer."""

    async def turn(self) -> None:
        recap, began = await self.recap(), time.monotonic()
        if any(each.images or each.files for each in recap):
            raise SetupError(f"{self.program.name} takes only text. Name the file in the task.")
        process = await self.start()
        process.stdin.write("\n\n".join(each.content for each in recap).encode() + b"\n")
        process.stdin.close()
        reading = asyncio.ensure_future(self._read(process))
        self.running.push_async_callback(cancel, reading)
        while not (await asyncio.wait([reading], timeout=POLL_SECONDS))[0]:
            self.require_life(process, self.silence)
            if await self.must_listen(busy=True):
                return await self.aclose()
        text = reading.result()
        await self.aclose()
        seconds = time.monotonic() - began
        await self.run.record(self.answer(AssistantMessage(text), Usage(steps=1), seconds))

    async def _read(self, process: Process) -> str:
        output = bytearray()
        while data := await process.stdout.read(1 << 16):
            process.heard = time.monotonic()
            output += data
            if len(output) > LONGEST_LINE:
                raise WorkerError(
                    f"{self.program.name} wrote over {LONGEST_LINE // 10**6} MB, so it was "
                    "stopped. Its standard output should be only its answer."
                )
        if code := await process.exit_code(None):
            process.log(bytes(output))
            raise self.death(process, code)
        return cut(output.decode(errors="replace").strip(), LONGEST_ANSWER)


async def cancel(task: "asyncio.Future[object] | asyncio.Future[str]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def _silence() -> float:
    given = os.environ.get("UNTILDONE_WORKER_TIMEOUT", "").strip()
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(given or SILENCE_SECONDS)) < math.inf:
            return seconds
    raise SetupError(f"UNTILDONE_WORKER_TIMEOUT is {given!r}. Give seconds, such as 3600.")
