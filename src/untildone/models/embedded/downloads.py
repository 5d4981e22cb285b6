"""Gets a model from the Hugging Face hub, once, however many processes ask for it."""

import io
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
from huggingface_hub import RepoFile, hf_hub_download, list_repo_tree
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

from untildone.core.errors import ModelError
from untildone.core.events import Progress
from untildone.models.embedded.sources import HubModel

Report = Callable[[Progress], None]
Sizes = dict[str, int]  # a repository's files, in bytes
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


def _served_files(model: HubModel) -> Sizes:
    try:
        tree = list_repo_tree(model.repo, recursive=True)
        return {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
    except HfHubHTTPError as error:
        if error.response.status_code in _NOT_SERVED:
            return {}
        raise


def _fetch_once(model: HubModel, files: Sizes, report: Report) -> Path:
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
        if names := model.choose(list(files)):
            _announce(model, sum(files[name] for name in names), 0, staging, report)
            parts = [_download(model, name, staging, report) for name in names]
        else:
            parts = [_converted(model, files, staging, report)]
        # A model counts as there once its first part is, and a cut file gives no useful error.
        for part in reversed(parts):
            with part.open("rb") as file:
                os.fsync(file.fileno())
            part.replace(model.folder / part.name)
        shutil.rmtree(staging)
        return model.folder / parts[0].name
    finally:
        lock.release()


def _announce(
    model: HubModel, download: int, converted: int, staging: Path, report: Report
) -> None:
    """Say the size before the download starts, or refuse it if the disk is too small."""
    begun = sum(path.stat().st_size for path in staging.rglob("*") if path.is_file())
    needed, free = download + converted - begun, shutil.disk_usage(model.folder).free
    if needed > free:
        raise ModelError(
            f"{model.repo} needs {_size(needed)} in {model.folder.parent}, where {_size(free)} "
            "is free. Make room, or pass --model with a smaller or a hosted model."
        )
    kept = f", of which {_size(converted)} stays after conversion" if converted else ""
    report(Progress(f"Getting {model.repo}, once: a download of {_size(download)}{kept}."))


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _converted(model: HubModel, files: Sizes, staging: Path, report: Report) -> Path:
    from untildone.models.embedded import conversion

    if offered := [name for name in files if name.endswith(".gguf")]:
        raise ModelError(
            f"{model.repo} has no {model.quant or 'usual'} file. Name the quantisation of one of "
            f"these, as in local:{model.repo}:Q5_K_M: {', '.join(offered[:30])}."
        )
    shards = list(filter(conversion.WEIGHTS.fullmatch, files))
    family = None
    if shards and files.keys() >= set(conversion.DESCRIPTIONS):
        for name in files.keys() & {*conversion.DESCRIPTIONS, conversion.TEMPLATE}:
            _download(model, name, staging, report)
        family = conversion.family_of(staging)
    if family is None:
        raise ModelError(
            f"{model.repo} has no GGUF file, and only SmolLM2 and SmolLM3 models can be converted. "
            "Name a repository of GGUF files; such names tend to end in -GGUF."
        )
    if (model.quant or family.quant).upper() != family.quant:
        raise ModelError(
            f"{model.repo} can be converted only to {family.quant}. Leave out :{model.quant}."
        )
    weights = sum(files[name] for name in shards)
    _announce(model, weights, conversion.converted_size(family, weights), staging, report)
    for name in shards:
        _download(model, name, staging, report)
    name = model.repo.partition("/")[2]
    target, label = staging / f"{name}-{family.quant}.gguf", f"Converting {name}"
    conversion.convert(staging, family, target, lambda *counts: report(Progress(label, *counts)))
    return target


def _download(model: HubModel, name: str, staging: Path, report: Report) -> Path:
    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            options |= {"file": io.StringIO(), "disable": False}
            super().__init__(**options)  # type: ignore[no-untyped-call]

        def display(self, *_: Any, **__: Any) -> None:
            if (self.total or 0) >= _WORTH_A_BAR:
                label = f"Downloading {model.repo} ({_size(self.total)})"
                report(Progress(label, int(self.n), int(self.total)))

        # Without these two, the hub's client would open a second bar for bytes on the wire.
        def update_transfer(self, *_: Any, **__: Any) -> None:
            pass

        set_transfer_postfix_str = update_transfer

    return Path(hf_hub_download(model.repo, name, local_dir=staging, tqdm_class=Bar))
