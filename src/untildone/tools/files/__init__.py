"""Reading and changing the files of the workspace.

A small model reads each token of a tool's description on every task, so its tools are terse and
have few arguments. A capable model gets tools of the same names that do more.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from untildone.core.arguments import unquoted
from untildone.core.errors import ToolError
from untildone.core.events import Noted, Told
from untildone.core.messages import Json
from untildone.core.permissions import Permissions
from untildone.core.run import Run as Run
from untildone.core.text import digest
from untildone.core.threads import in_thread
from untildone.core.tool import Tool, ToolSetContext, tool
from untildone.core.tool import ToolSetSpec as ToolSetSpec
from untildone.tools.files.editor import Editor, SmallEditor
from untildone.tools.files.reader import Reader, SmallReader
from untildone.tools.files.text import Files
from untildone.tools.shell import output_folder
from untildone.workspace import Folder

NEEDS_WORKSPACE = True
_EDITING = {"write_file": True, "append_file": False, "edit_file": False, "copy_file": True}


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    run, small = context.run, context.small_model
    workspace = cast(Folder, context.workspace)
    files = Files(workspace, run.state.permissions, partial(output_folder, run))
    reader = SmallReader(files) if small else Reader(files)
    kind = SmallEditor if small else Editor
    editor, drafts = kind(files), kind(files, dry=True)

    def reading(name: str) -> Tool:
        shape = _shape(SmallReader if small else Reader, name)
        return replace(shape, function=getattr(reader, name), safe_to_repeat=True)

    def editing(name: str) -> Tool:
        return replace(
            _shape(kind, name),
            function=getattr(editor, name),
            safe_to_repeat=_EDITING[name],
            exclusive=True,
            preview=partial(_preview, getattr(drafts, name)),
        )

    if isinstance(reader, SmallReader):
        await _show_named_files(run, reader)
    yield [
        reading("read_file"),
        *map(editing, _EDITING),
        reading("list_files"),
        reading("search_files"),
    ]


def current_preview(
    permissions: Permissions, root_run: str, name: str, arguments: Json
) -> str | None:
    """The diff that a waiting call would make now. None if it is no call of ours. Blocks."""
    if name not in _EDITING or permissions.workspace is None:
        return None
    shape = _shape(Editor, name)
    try:
        arguments = shape.validate(unquoted(arguments, shape.parameters))
    except ToolError:  # a user's tool of the same name
        return None
    drafts = Editor(Files(Folder(permissions, root_run), permissions), dry=True)
    return _preview(getattr(drafts, name), arguments)


async def _show_named_files(run: Run, reader: SmallReader) -> None:
    """A small model tends to edit a file that it has never read."""
    talk = run.state.conversation
    key = digest(talk.task.text, len(talk.history))
    if talk.messages[-1] is not talk.task or key in run.state.notes.get("files", {}):
        return
    if shown := await in_thread(lambda: reader.named_in(talk.task.text)):
        await run.record(Noted("files", key), Told(shown))


@cache
def _shape(kind: type, name: str) -> Tool:
    """A schema takes milliseconds to make, and is the same for every run."""
    return tool(getattr(kind, name).__get__(kind))


def _preview(draft: Callable[..., Any], arguments: Json) -> str:
    try:
        return str(draft(**arguments))
    except ToolError as error:
        return f"This call will fail: {error}"
