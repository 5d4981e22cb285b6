"""The running models of this process: one server for each, shared by every agent and thread."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from untildone.core.errors import ModelError, missing_extra
from untildone.core.events import Progress
from untildone.core.protocols import Emit
from untildone.core.threads import in_thread
from untildone.models.embedded.server import Server
from untildone.models.embedded.slots import Slots
from untildone.models.embedded.sources import Source, news, on_disk
from untildone.models.embedded.special import identity, special_tokens

_PAUSE = 0.05


class Engine:
    def __init__(self, model: Path, context: int, workers: int) -> None:
        self.model = model
        self.identity = identity(model)
        self.special = special_tokens(model)
        self.server = Server(model, context, workers + 1)
        self.slots = Slots(workers, context)


_engines: dict[tuple[Path, int, int], Engine] = {}
_starting = threading.Lock()


async def engine_for(source: Source, context: int, workers: int, emit: Emit) -> Engine:
    """The running engine. It is fetched and started first if need be, or started again."""
    report = from_thread(emit)

    def start() -> Engine:
        try:
            if not all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub"))):
                missing = missing_extra("embedded", "The embedded model")
                raise ModelError(f"{missing} Or name another model with --model.")
            model = on_disk(source) or _fetch(source, report)
            if notice := news(source, model):
                report(Progress(notice))
            report(Progress(f"Loading the local model {model.stem}"))
            engine = _engines[model.resolve(), context, workers] = Engine(model, context, workers)
            return engine
        except OSError as error:
            raise ModelError(f"The local model cannot start: {error}.") from error
        finally:
            _starting.release()  # only now, even if the caller has been cancelled long since

    while not _starting.acquire(blocking=False):
        await asyncio.sleep(_PAUSE)
    model = on_disk(source)
    engine = model and _engines.get((model.resolve(), context, workers))
    if engine and engine.server.running:
        _starting.release()
        return engine
    started: Engine = await in_thread(start)
    return started


def from_thread(emit: Emit) -> Callable[[Progress], None]:
    loop = asyncio.get_running_loop()

    def report(event: Progress) -> None:
        with contextlib.suppress(RuntimeError):  # the run was interrupted, and its loop is gone
            loop.call_soon_threadsafe(emit, event)

    return report


def stop_all() -> None:
    """Free the memory now. Otherwise the servers end with this process."""
    with _starting:
        while _engines:
            _engines.popitem()[1].server.stop()


def _fetch(source: Source, report: Callable[[Progress], None]) -> Path:
    from untildone.models.embedded.downloads import fetch  # the hub's client is slow to import

    assert not isinstance(source, Path)
    return fetch(source, report)
