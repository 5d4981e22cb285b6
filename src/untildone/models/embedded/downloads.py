"""Gets a model from the Hugging Face hub, once, however many processes ask for it."""

import io
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
from huggingface_hub import hf_hub_download, list_repo_files
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

from untildone.core.errors import ModelError
from untildone.core.events import Progress
from untildone.models.embedded.sources import HubModel

Report = Callable[[Progress], None]
_NOT_SERVED = (401, 403, 404)
_WORTH_A_BAR = 20_000_000


def fetch(candidates: Sequence[HubModel], report: Report) -> Path:
    """The file of the first candidate that the hub serves."""
    for model in candidates:
        try:
            if files := _served_files(model):
                return _fetch_once(model, files, report)
        except ModelError:
            raise
        except Exception as error:  # the hub's client lets its HTTP library's errors through
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"Could not get {model.repo}: {cause}. The first run needs the network and room "
                f"in {model.folder.parent}. Try again, or pass --model local:FILE.gguf."
            ) from error
        if model is not candidates[-1]:
            report(Progress(f"The hub does not serve {model.repo}, so the next choice is taken."))
    raise ModelError(
        f"The hub does not serve {' or '.join(model.repo for model in candidates)}. Check the "
        "name, set HF_TOKEN if the model is gated, or pass --model local:FILE.gguf."
    )


def _served_files(model: HubModel) -> list[str]:
    try:
        return list_repo_files(model.repo)
    except HfHubHTTPError as error:
        if error.response.status_code in _NOT_SERVED:
            return []
        raise


def _fetch_once(model: HubModel, files: list[str], report: Report) -> Path:
    model.folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(model.folder / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        report(Progress(f"Waiting for another process that is getting {model.repo}"))
        lock.acquire()
    try:
        if path := model.on_disk():
            return path
        staging = model.folder / "incomplete"
        parts = [_download(model, name, staging, report) for name in model.choose(files)]
        parts = parts or [_converted(model, files, staging, report)]
        # A model counts as there once its first part is, and a cut file gives no useful error.
        for part in reversed(parts):
            with part.open("rb") as file:
                os.fsync(file.fileno())
            part.replace(model.folder / part.name)
        shutil.rmtree(staging)
        return model.folder / parts[0].name
    finally:
        lock.release()


def _converted(model: HubModel, files: list[str], staging: Path, report: Report) -> Path:
    from untildone.models.embedded.conversion import DESCRIPTIONS, WEIGHTS, convert, convertible

    if offered := [name for name in files if name.endswith(".gguf")]:
        raise ModelError(
            f"{model.repo} has no {model.quant or 'usual'} file. Name the quantisation of one of "
            f"these, as in local:{model.repo}:Q5_K_M: {', '.join(offered[:30])}."
        )
    complete = {*DESCRIPTIONS, WEIGHTS} <= set(files)
    for name in DESCRIPTIONS if complete else ():
        _download(model, name, staging, report)
    if not complete or not convertible(staging):
        raise ModelError(
            f"{model.repo} has no GGUF file, and only SmolLM2 models can be converted. "
            "Name a repository of GGUF files; such names tend to end in -GGUF."
        )
    if (model.quant or "Q8_0").upper() != "Q8_0":
        raise ModelError(f"{model.repo} can be converted only to Q8_0. Leave out :{model.quant}.")
    _download(model, WEIGHTS, staging, report)
    name = model.repo.partition("/")[2]
    target = staging / f"{name}-Q8_0.gguf"
    convert(
        staging, target, lambda done, total: report(Progress(f"Converting {name}", done, total))
    )
    return target


def _download(model: HubModel, name: str, staging: Path, report: Report) -> Path:
    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            options |= {"file": io.StringIO(), "disable": False}
            super().__init__(**options)  # type: ignore[no-untyped-call]

        def display(self, *_: Any, **__: Any) -> None:
            if (self.total or 0) >= _WORTH_A_BAR:
                label = f"Downloading {model.repo} ({self.total / 1e9:.1f} GB)"
                report(Progress(label, int(self.n), int(self.total)))

        # Without these two, the hub's client would open a second bar for bytes on the wire.
        def update_transfer(self, *_: Any, **__: Any) -> None:
            pass

        set_transfer_postfix_str = update_transfer

    return Path(hf_hub_download(model.repo, name, local_dir=staging, tqdm_class=Bar))
