"""A worker that speaks the Agent Client Protocol."""

import asyncio
import contextlib
import time
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import msgspec
from acp import RequestError
from acp.connection import Connection

from untildone.core import events as ev
from untildone.core.conversation import USER_SAYS
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError
from untildone.core.messages import Json, UserMessage
from untildone.core.text import as_data, as_json, cut
from untildone.workers.process import LONGEST_LINE, Process
from untildone.workers.turns import POLL_SECONDS, OutsideWorker, WorkerError, cancel
from untildone.workers.updates import Call, Tokens, Transcript, Update

PROTOCOL = 1
START_SECONDS = 120
CANCEL_SECONDS = 10
CONTINUE = "Your work was interrupted. Find out what your last call did, and finish the task."
APPROVED = "The user has now approved this call. Make exactly this call again: {call}"
DENIED = "The user denied this call, so it was not run."
_AUTH_REQUIRED = -32000
_NOT_NOW = {"outcome": {"outcome": "cancelled"}}


class Option(msgspec.Struct, rename="camel"):
    option_id: str
    kind: str


class Permission(msgspec.Struct, rename="camel"):
    tool_call: Update
    options: list[Option]

    def reply(self, *, allow: bool) -> Json:
        """Never "always": that would outlast the run, in the agent's own settings."""
        kind = "allow_once" if allow else "reject_once"
        for option in (each for each in self.options if each.kind == kind):
            return {"outcome": {"outcome": "selected", "optionId": option.option_id}}
        return _NOT_NOW


class Asked(msgspec.Struct):
    """A request for permission that ended the run as waiting."""

    key: str
    pending: ev.Pending


class Peer:
    """The SDK's transport, which sets noise aside, and a queue of what the agent has sent."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.session = ""
        self.loads = False  # whether it can load a conversation again
        self.takes: Json = {}
        self.queue: asyncio.Queue[Update | tuple[Permission, asyncio.Future[Json]] | None]
        self.queue = asyncio.Queue()
        self.connection = Connection(self._handle, self)

    async def send(self, message: Json) -> None:
        if not self.process.stdin.is_closing():
            self.process.stdin.write(msgspec.json.encode(message) + b"\n")

    async def receive(self) -> Json | None:
        try:
            while line := await self.process.stdout.readline():
                with contextlib.suppress(ValueError, RecursionError):
                    message = msgspec.json.decode(line, type=Json)
                    if "jsonrpc" in message:
                        self.process.heard = time.monotonic()
                        return message
                self.process.log(line)
                await asyncio.sleep(0)
        except ValueError:
            self.process.log(b"\n(a line of over %d MB)" % (LONGEST_LINE // 10**6))
        return None

    async def close(self) -> None:
        self.process.stdin.close()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        try:
            if method == "session/update":
                self.queue.put_nowait(msgspec.convert(params["update"], Update))
            elif method == "session/request_permission":
                reply = asyncio.get_running_loop().create_future()
                self.queue.put_nowait((msgspec.convert(params, Permission), reply))
                return dict(await reply)
            elif not is_notification:
                raise RequestError.method_not_found(method)
        except (msgspec.ValidationError, LookupError, TypeError):
            if not is_notification:
                raise RequestError.invalid_params() from None
        return None


class AcpWorker(OutsideWorker):
    _peer: Peer | None = None

    @property
    def _notes(self) -> Json:
        return self.run.state.notes.get("worker", {})

    async def turn(self) -> None:
        news = self.unread()
        decision = await self._decision(superseded=any(m.origin == "user" for m in news))
        peer = self._peer or await self._connect()
        peer.process.thaw()
        if not (peer.session or await self._load(peer)):
            await self._begin(peer)
            news = await self.recap()
        elif not self._notes.get("begun"):
            news = await self.recap()
        blocks = self._blocks(peer, [*news, *decision] or [UserMessage(CONTINUE)])
        transcript = Transcript(self.run)
        try:
            result, halt = await self._prompt(peer, blocks, transcript)
        except BaseException:
            await self._abandon(transcript)
            raise
        if peer.loads or halt:
            await peer.close()  # it may still have to save the conversation
            await peer.process.exit_code()
            await self.aclose()
        else:
            peer.process.freeze()  # its conversation would end with its process
        await self._conclude(transcript, result, halt)

    async def aclose(self) -> None:
        self._peer = None
        await super().aclose()

    async def _connect(self) -> Peer:
        peer = self._peer = Peer(await self.start())
        self.running.push_async_callback(peer.connection.close)
        hello = await self._request(
            peer, "initialize", protocolVersion=PROTOCOL, clientCapabilities={}
        )
        if (version := hello.get("protocolVersion")) != PROTOCOL:
            raise WorkerError(
                f"{self.program.name} speaks version {version} of the Agent Client Protocol, and "
                f"untildone version {PROTOCOL}. Upgrade the older one, or use --worker cmd:COMMAND."
            )
        abilities = hello.get("agentCapabilities") or {}
        peer.loads = bool(abilities.get("loadSession"))
        peer.takes = abilities.get("promptCapabilities") or {}
        return peer

    async def _load(self, peer: Peer) -> bool:
        session = self._notes.get("session")
        if not (session and peer.loads):
            return False
        try:
            await self._request(peer, "session/load", sessionId=session, **_place(peer))
        except WorkerError as error:
            if not isinstance(error.__cause__, RequestError):
                raise
            return False
        peer.session = session
        return True

    async def _begin(self, peer: Peer) -> None:
        if "session" in self._notes:
            self.workspace.caution(
                f"{self.program.name} could not load its conversation, so it began a new one."
            )
        made = await self._request(peer, "session/new", **_place(peer))
        peer.session = str(made.get("sessionId"))
        facts = {"session": peer.session, "begun": False, "cost": 0}
        await self.run.record(*(ev.Noted("worker", *each) for each in facts.items()), durable=True)

    async def _request(self, peer: Peer, method: str, **params: Any) -> Json:
        """One that comes before the work. Updates meanwhile only replay the conversation."""
        sent = self._send(peer, method, params)
        while not (await asyncio.wait([sent], timeout=POLL_SECONDS))[0]:
            self.require_life(peer.process, min(self.silence, START_SECONDS))
        peer.queue = asyncio.Queue()
        return await self._result(peer, sent)

    def _send(self, peer: Peer, method: str, params: Json) -> "asyncio.Future[Any]":
        sent = asyncio.ensure_future(peer.connection.send_request(method, params))
        self.running.push_async_callback(cancel, sent)
        return sent

    async def _result(self, peer: Peer, sent: "asyncio.Future[Any]") -> Json:
        name = self.program.name
        try:
            return result if isinstance(result := sent.result(), dict) else {}
        except ConnectionError:
            raise self.death(peer.process, await peer.process.exit_code()) from None
        except RequestError as error:
            said = cut(f"{error} {as_json(error.data) if error.data else ''}".strip(), 1_000)
            if error.code == _AUTH_REQUIRED:
                advice = f"{self.program.login}. Then resume the run."
                raise WorkerError(f"{name} is not logged in. {advice} It said: {said}") from error
            raise WorkerError(self._failure(said)) from error

    def _failure(self, said: str) -> str:
        return f"{self.program.name} failed. Fix the cause, then resume the run. It said: {said}"

    def _blocks(self, peer: Peer, messages: Sequence[UserMessage]) -> list[Json]:
        blocks: list[Json] = [{"type": "text", "text": "\n\n".join(m.content for m in messages)}]
        for image in (each for message in messages for each in message.images):
            data = b64encode(image.data).decode()
            blocks.append({"type": "image", "data": data, "mimeType": image.media_type})
        if any(m.files or (m.images and not peer.takes.get("image")) for m in messages):
            raise SetupError(
                f"{self.program.name} cannot be given this attachment. Name the file in the task."
            )
        return blocks

    async def _prompt(
        self, peer: Peer, blocks: list[Json], transcript: Transcript
    ) -> tuple[Json, Halt | None]:
        """The turn's result, and why the run must end if it must."""
        sent = self._send(peer, "session/prompt", {"sessionId": peer.session, "prompt": blocks})
        sent.add_done_callback(lambda _: peer.queue.put_nowait(None))
        halt, cancelled, polled = None, 0.0, time.monotonic()
        while not (sent.done() and peer.queue.empty()):
            stop = False
            try:
                await self._take(peer, transcript, stopping=bool(cancelled))
            except Halt as raised:
                halt, stop = halt or raised, True
            if (now := time.monotonic()) - polled >= POLL_SECONDS and not sent.done():
                polled = now
                self.require_life(peer.process, self.silence)
                stop = stop or await self.must_listen(busy=bool(transcript.calls))
                if cancelled and now - cancelled > CANCEL_SECONDS:
                    peer.loads = True  # so that it is ended, and not kept with a turn under way
                    return {"stopReason": "cancelled"}, halt
            if stop and not cancelled:
                cancelled = now
                with contextlib.suppress(ConnectionError):
                    session = {"sessionId": peer.session}
                    await peer.connection.send_notification("session/cancel", session)
        if cancelled and sent.exception():  # some agents report a cancel as an error
            peer.loads = True
            return {"stopReason": "cancelled"}, halt
        result = await self._result(peer, sent)
        if result.get("stopReason") == "cancelled" and not cancelled:
            raise WorkerError(self._failure("The turn was cancelled."))
        return result, halt

    async def _take(self, peer: Peer, transcript: Transcript, *, stopping: bool) -> None:
        try:
            async with asyncio.timeout(POLL_SECONDS):
                item = await peer.queue.get()
        except TimeoutError:
            return
        if isinstance(item, Update):
            if await transcript.take(item):
                await self._note_begun()
                await self.require_budget()
        elif item:
            (request, reply), choice = item, _NOT_NOW
            call = transcript.call(request.tool_call)
            try:
                if not stopping:
                    choice = request.reply(allow=await self._allows(call))
            finally:
                if choice is _NOT_NOW:
                    call.refusal = call.refusal or "This call waits for approval, and was not run."
                if not reply.done():
                    reply.set_result(choice)

    async def _note_begun(self) -> None:
        """From now on, its conversation surely holds the task."""
        if not self._notes.get("begun"):
            await self.run.record(ev.Noted("worker", "begun", True))

    def _asked(self) -> Asked | None:
        return msgspec.convert(self._notes.get("asked"), Asked | None)

    async def _decision(self, *, superseded: bool) -> list[UserMessage]:
        """What to say of the call that the run has waited for.

        A waiting run holds no process, so the request itself is gone. The agent is told to make
        the call again, and only the very same call is then let through.
        """
        state, asked = self.run.state, self._asked()
        if asked is None:
            return []
        call = f"{asked.pending.tool} {as_json(asked.pending.arguments)}"
        decided = state.decisions.get(asked.pending.id)
        if decided and not decided.allow:
            return [UserMessage(f"{_denial(decided)}\nThe call: {call}")]
        if decided or state.permissions.approve_all:
            return [UserMessage(APPROVED.format(call=call))]
        if not superseded:
            raise Halt(Ending.waiting_for(asked.pending))
        await self.run.record(ev.Noted("worker", "asked"))
        return []

    async def _allows(self, call: Call) -> bool:
        state, asked = self.run.state, self._asked()
        if asked and asked.key == call.key and (decided := state.decisions.get(asked.pending.id)):
            if decided.allow:
                await self.run.record(ev.Noted("worker", "asked"), durable=True)
            else:
                call.refusal = _denial(decided)
            return decided.allow
        if state.permissions.approve_all or call.name in state.always_allowed:
            return True
        pending = ev.Pending(
            f"ask{state.seq}", "approval", call.name, call.arguments, preview=call.content
        )
        await self._note_begun()
        await self.run.record(ev.Noted("worker", "asked", as_data(Asked(call.key, pending))))
        raise Halt(Ending.waiting_for(pending))

    async def _abandon(self, transcript: Transcript, tokens: Tokens | None = None) -> None:
        """Record what a turn without an answer has done and spent."""
        await transcript.close_calls()
        usage, notes = transcript.charge(0, tokens)
        if usage.tokens or notes:
            await self.run.record(ev.Abandoned(usage), *notes)

    async def _conclude(self, transcript: Transcript, result: Json, halt: Halt | None) -> None:
        tokens, why = None, result.get("stopReason")
        with contextlib.suppress(msgspec.ValidationError):
            tokens = msgspec.convert(result.get("usage"), Tokens)
        waits = halt and halt.ending.status == "waiting"
        if waits or why in ("cancelled", "refusal") or transcript.broken:
            said = "" if halt else transcript.message()[0].text
            await self._abandon(transcript, tokens)
            if halt:
                raise halt
            if why != "cancelled":
                raise WorkerError(self._failure(cut(said, 1_000) or "Its model refused."))
            return
        message, seconds = transcript.message()
        await transcript.close_calls()
        await self._note_begun()
        usage, notes = transcript.charge(1, tokens)
        notes += [ev.Noted("worker", "asked")] if self._asked() else []
        await self.run.record(self.answer(message, usage, seconds), *notes)
        for each in (*self.run.state.started.lineage, self.run.id):
            budget = (await self.run.journal.summary(each)).budget
            self.program.require_reports(budget, transcript.reported)


def _place(peer: Peer) -> Json:
    return {"cwd": str(peer.process.folder), "mcpServers": []}


def _denial(decided: ev.Decided) -> str:
    return f"{DENIED} {USER_SAYS} {decided.reason}" if decided.reason else DENIED
