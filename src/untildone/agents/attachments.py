"""Pictures and PDFs that a user gives with a task."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from untildone.core.errors import SetupError
from untildone.core.media import as_part
from untildone.core.messages import File, Image

Attachment: TypeAlias = str | os.PathLike[str] | bytes | Image | File

MOST_BYTES = 20_000_000  # of all together; providers take about 30 MB of base64


def read_attachments(given: Iterable[Attachment]) -> list[Image | File]:
    alone = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    parts = [_read(each) for each in ([given] if alone else given)]  # type: ignore[arg-type]
    if sum(len(part.data) for part in parts) > MOST_BYTES:
        raise SetupError(f"The attachments are over {MOST_BYTES // 10**6} MB. Give smaller ones.")
    return parts


def _read(given: Attachment) -> Image | File:
    if isinstance(given, Image | File):
        return given
    if isinstance(given, bytes):
        part, name = as_part(given), "An attachment"
    else:
        path, name = Path(given).expanduser(), os.fspath(given)
        try:
            with path.open("rb") as file:
                part = as_part(file.read(MOST_BYTES + 1), path.name)
        except OSError as error:
            raise SetupError(
                f"{name} cannot be attached: {error.strerror}. Check the path."
            ) from None
    if part is None:
        raise SetupError(
            f"{name} is no PNG, JPEG, GIF, WebP or PDF. Convert it, or name it in the task "
            "for the worker to read."
        )
    return part
