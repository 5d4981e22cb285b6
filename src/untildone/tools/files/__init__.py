"""Reading and changing the files of the workspace.

The descriptions are terse because a small model reads each of their tokens on every task.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from untildone.core.errors import ToolError
from untildone.core.messages import Json
from untildone.core.run import Run as Run
from untildone.core.tool import Tool, ToolSetContext, tool
from untildone.core.tool import ToolSetSpec as ToolSetSpec
from untildone.tools.files.editor import Editor
from untildone.tools.files.reader import Reader
from untildone.workspace import Folder

NEEDS_WORKSPACE = True


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    workspace = cast(Folder, context.workspace)
    reader, editor, drafts = Reader(workspace), Editor(workspace), Editor(workspace, dry=True)

    def reading(name: str) -> Tool:
        return replace(_shape(Reader, name), function=getattr(reader, name), safe_to_repeat=True)

    def editing(name: str, *, safe_to_repeat: bool) -> Tool:
        return replace(
            _shape(Editor, name),
            function=getattr(editor, name),
            safe_to_repeat=safe_to_repeat,
            exclusive=True,
            preview=_preview(getattr(drafts, name)),
        )

    yield [
        reading("read_file"),
        editing("write_file", safe_to_repeat=True),
        editing("append_file", safe_to_repeat=False),
        editing("edit_file", safe_to_repeat=False),
        editing("copy_file", safe_to_repeat=True),
        reading("list_files"),
        reading("search_files"),
    ]


_shapes: dict[str, Tool] = {}


def _shape(kind: type, name: str) -> Tool:
    """A schema takes milliseconds to make, and is the same for every run."""
    if name not in _shapes:
        _shapes[name] = tool(getattr(kind, name).__get__(kind))
    return _shapes[name]


def _preview(draft: Callable[..., Any]) -> Callable[[Json], str]:
    def preview(arguments: Json) -> str:
        try:
            return str(draft(**arguments))
        except ToolError as error:
            return f"This call will fail: {error}"

    return preview
