"""Which model a spec means, and where its file is kept."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.home import cache_folder

_HUB_SPEC = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>\w+))?", re.ASCII)
# llama.cpp is given the first part of a model that comes in several, and finds the others.
_LATER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
USUAL_QUANTS = ("Q4_K_M", "Q8_0")


@dataclass(frozen=True)
class HubModel:
    repo: str
    quant: str | None = None

    @property
    def folder(self) -> Path:
        return cache_folder() / "models" / self.repo.replace("/", "--")

    def on_disk(self) -> Path | None:
        names = self.choose([path.name for path in self.folder.glob("*.gguf")])
        return self.folder / names[0] if names else None

    def choose(self, files: list[str]) -> list[str]:
        """The GGUF file that is meant, followed by its other parts if it has any."""
        models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f.lower())
        firsts = [name for name in models if not _LATER_PART.search(name)]
        for quant in (self.quant,) if self.quant else (*USUAL_QUANTS, ""):
            named = re.compile(rf"(?:^|[-._/]){quant}(?:-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
            for first in firsts:
                if named.search(first) or (not quant and len(firsts) == 1):
                    stem = re.sub(r"-00001-of-\d{5}\.gguf$", "", first)
                    return [first, *(f for f in models if _LATER_PART.sub("", f) == stem != f)]
        return []


# The others were the defaults of earlier releases. Whoever has one on disk keeps it.
DEFAULTS = (
    HubModel("HuggingFaceTB/SmolLM3-3B"),
    HubModel("Qwen/Qwen3-4B-GGUF", "Q4_K_M"),
    HubModel("HuggingFaceTB/SmolLM2-1.7B-Instruct"),
)
Source = Path | tuple[HubModel, ...]  # a file, or models in order of preference


def source_of(spec: str) -> Source:
    name = spec.partition(":")[2].strip()
    if not name:
        return DEFAULTS
    if name.lower().endswith(".gguf"):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise SetupError(f"There is no model file {path}. Check the path after 'local:'.")
        return path
    if match := _HUB_SPEC.fullmatch(name):
        return (HubModel(match["repo"], match["quant"]),)
    raise SetupError(
        f"{spec!r} names no local model. Use local, local:FILE.gguf or local:OWNER/REPO[:QUANT]."
    )


def news(source: Source, model: Path) -> str | None:
    """Tells a user who has an earlier default of the present one, once."""
    best, told = DEFAULTS[0], model.with_name("told-of-new-default")
    if source != DEFAULTS or model.parent == best.folder or told.exists():
        return None
    with contextlib.suppress(OSError):  # the folder may be read-only
        told.touch()
    return (
        f"You keep {model.stem}, but the default is now {best.repo}, on which untildone is tuned. "
        f"To change to it for good, run once with --model local:{best.repo}."
    )


def on_disk(source: Source) -> Path | None:
    if isinstance(source, Path):
        return source
    return next(filter(None, (model.on_disk() for model in source)), None)
