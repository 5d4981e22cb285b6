"""The file tools that change nothing."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from untildone.core.errors import NotFound, ToolError
from untildone.core.media import as_part
from untildone.core.messages import File, Image
from untildone.core.tool import ToolContext
from untildone.tools.files.search import Match, Search, below, existing, glob_filter
from untildone.tools.files.text import UNREADABLE, Files, Text
from untildone.tools.pages import split
from untildone.tools.pdf import read_pdf
from untildone.workspace.disk import shown
from untildone.workspace.scan import MOST_FILES

MOST_LISTED = 200
SMALL_FILE = 1_500  # in bytes; a small model reads some 25 tokens a second
_MOST_AROUND = 50
_LONGEST_MATCH = 200
_ROOM_FOR_NOTES = 200
_LARGEST_ATTACHED = 3_500_000  # in base64, just under the 5 MB that providers take
_MOST_PAGES_ATTACHED = 20
_NAME = re.compile(r"""[`"']([^`"'\n]+)[`"']|([\w./@+-]*\w)""")

Read = str | list[str | Image | File]


class _Reader:
    def __init__(self, files: Files) -> None:
        self._files = files

    def _read(self, path: str, page: Callable[[list[str], bool], str], *, whole_pdf: bool) -> Read:
        """`page` is given the lines, and whether the last of them has a line end."""
        place = self._files.locate(path)
        content = place.read()
        part = as_part(content, shown(place.path.rpartition("/")[2]))
        fits = len(content) <= _LARGEST_ATTACHED
        if isinstance(part, Image) and Text.of(content) is None:
            if not fits:
                raise ToolError(f"{path} is a picture of over 3.5 MB. Make a smaller copy of it.")
            return [f"{path} is a picture.", part]
        if isinstance(part, File):
            whole, pages = read_pdf(content, path)
            result = page(whole.split("\n"), False) if whole else f"{path} has no text: a scan?"
            return (
                [result, part] if whole_pdf and fits and pages <= _MOST_PAGES_ATTACHED else result
            )
        text = place.text(content)
        if not (whole := text.shown):
            return "(The file is empty.)"
        result = page(whole.removesuffix("\n").split("\n"), whole.endswith("\n"))
        if text.is_unicode:
            return result
        self._files.showed_unreadable = True
        return f"{result}\n[It is not saved as UTF-8, so some letters show as {UNREADABLE}.]"

    def _list(self, path: str, glob: str, longest: int) -> str:
        start = existing(self._files, path)
        wanted = glob_filter(glob, start)
        found = itertools.islice(below(self._files, start), 10 * MOST_FILES if glob else MOST_FILES)
        entries = {each: is_folder for each, is_folder in found if not (glob and is_folder)}
        # The shallowest first, so that one large folder does not crowd out the rest.
        nearest = sorted(filter(wanted, entries), key=lambda each: (each.count("/"), each))
        names = [shown(each) + "/" * entries[each] for each in nearest[:MOST_LISTED]]
        listed = sorted(_fitting(names, longest))
        if len(listed) < len(nearest):
            listed.append("[There are more. List one of these folders to see them.]")
        return "\n".join(listed) or "(There are no files.)"

    def _search(self, search: Search, path: str, glob: str, around: int, longest: int) -> str:
        text = search.text = search.text.strip("\r\n")
        if not text.strip() or "\n" in text or "\0" in text or len(text) > 10_000:
            raise ToolError("Give a word or a part of one line as the text.")
        matches = search.matches(existing(self._files, path), glob)
        lines = list(_with_context(matches, min(around, _MOST_AROUND)))
        listed = _fitting(lines, longest)
        if not search.complete or len(listed) < len(lines):
            listed.append("[There may be more. Give a longer text, or a path.]")
        return "\n".join(listed)


class Reader(_Reader):
    def read_file(
        self,
        path: str,
        context: ToolContext,
        from_line: int = 1,
        to_line: int | None = None,
        from_column: int = 1,
    ) -> Read:
        """Read a text file, a picture or a PDF.

        Each line comes after its number and a tab, which are not part of the file.

        Args:
            path: From the workspace, wherever the shell is.
            to_line: The last line to read.
            from_column: Where to start in the first line, if that is very long.
        """
        first, skipped = max(from_line, 1), max(from_column, 1) - 1

        def page(lines: list[str], _: bool) -> str:
            _require_line(path, first, lines)
            if not (wanted := lines[first - 1 : None if to_line in (None, -1) else to_line]):
                raise ToolError("to_line is before from_line. Give a higher one, or none.")
            length, wanted[0] = len(wanted[0]), wanted[0][skipped:]
            if len(wanted[0]) > (room := max(context.longest - 2 * _ROOM_FOR_NOTES, 1)):
                return (
                    f"{first}\t{wanted[0][:room]}\n[Line {first} has {length:,} characters. "
                    f"Next: from_line={first}, from_column={skipped + room + 1}]"
                )
            numbered = (f"{number}\t{line}" for number, line in enumerate(wanted, first))
            return _page(_fitting(numbered, context.longest), first, len(lines))

        return self._read(path, page, whole_pdf=(first, to_line, skipped) == (1, None, 0))

    def list_files(self, context: ToolContext, path: str = ".", glob: str = "") -> str:
        """List the files in a folder and below it, without those that git ignores.

        Args:
            glob: Only the files that match, such as *.py or src/**/*.{ts,tsx}
        """
        return self._list(path, glob, context.longest)

    def search_files(
        self,
        text: str,
        context: ToolContext,
        path: str = ".",
        regex: bool = False,
        glob: str = "",
        context_lines: int = 0,
        match_case: bool = False,
    ) -> str:
        """Find the lines that contain a text, in the files that git does not ignore.

        Args:
            path: A folder or a file.
            regex: Read the text as a regular expression.
            glob: Only in the files that match, such as *.py, or that do not, such as !*.md
            context_lines: How many lines to show before and after each match.
        """
        search = Search(self._files, text, regex, match_case)
        nothing = "No line matches." if regex else "No line contains it. For a pattern, set regex."
        return self._search(search, path, glob, context_lines, context.longest) or nothing


class SmallReader(_Reader):
    def read_file(self, path: str, context: ToolContext, from_line: int = 1) -> Read:
        """Read a file."""
        first, room = max(from_line, 1), max(context.longest - _ROOM_FOR_NOTES - 1, 1)

        def page(lines: list[str], is_ended: bool) -> str:
            # A line that is longer than a page counts as several.
            lines = [piece for line in lines for piece in split(line, room)]
            _require_line(path, first, lines)
            fitting = _fitting(lines[first - 1 :], context.longest)
            is_last = first - 1 + len(fitting) == len(lines)
            return _page(fitting, first, len(lines)) + "\n" * (is_last and is_ended)

        return self._read(path, page, whole_pdf=False)

    def list_files(self, context: ToolContext, path: str = ".") -> str:
        """List the files in a folder."""
        return self._list(path, "", context.longest)

    def search_files(self, text: str, context: ToolContext, path: str = ".") -> str:
        """Find the lines that contain a text."""
        found = self._search(Search(self._files, text), path, "", 0, context.longest)
        return found or "No line contains it. The text is not a pattern."

    def named_in(self, task: str) -> str:
        """What the small files that a task names hold."""
        names = ((quoted, *quoted.split(), word) for quoted, word in _NAME.findall(task))
        parts: dict[str, str] = {}
        for name in itertools.islice(dict.fromkeys(itertools.chain(*names)), 300):
            with contextlib.suppress(ToolError, OSError, ValueError):
                place = self._files.locate(name)
                if len(parts) < 3 and (place.root / place.path).is_file():
                    text = place.text(place.read(SMALL_FILE))
                    if text.is_unicode and sum(map(len, parts.values())) < SMALL_FILE:
                        parts[place.path] = quoted_file(place.path, text)
        return "\n\n".join(parts.values())


def quoted_file(path: str, text: Text) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text.shown))])
    return "\n".join([f"{path} holds:", fence, text.shown.removesuffix("\n"), fence])


def _require_line(path: str, number: int, lines: list[str]) -> None:
    if number > len(lines):
        raise NotFound(f"{path} has only {len(lines)} lines. Give a lower from_line.")


def _page(lines: list[str], first: int, total: int) -> str:
    last = first - 1 + len(lines)
    more = f"\n[Lines {first}-{last} of {total}. Next: from_line={last + 1}]"
    return "\n".join(lines) + more * (last < total)


def _with_context(matches: list[Match], around: int) -> Iterator[str]:
    """As grep shows them: `:` after a match's number, and `-` after that of a line near it."""
    for path, found in itertools.groupby(matches, lambda match: match.path):
        by_line = {match.line: match for match in found}
        lines, latest = next(iter(by_line.values())).lines, None
        near = {at + step for at in by_line for step in range(-around, around + 1)} | set(by_line)
        for at in sorted(at for at in near if 0 <= at < len(lines)):
            if around > 0 and latest != at - 1 and (latest is not None or path != matches[0].path):
                yield "--"
            column = by_line[at].column if at in by_line and len(lines[at]) > _LONGEST_MATCH else 0
            start, mark, latest = max(0, column - _LONGEST_MATCH // 2), ":-"[at not in by_line], at
            piece = lines[at][start : start + _LONGEST_MATCH]
            piece = piece if around > 0 else piece.strip()
            where = f"[from column {start + 1}] " if start else ""
            yield f"{shown(path)}{mark}{at + 1}{mark} {where}{piece}"


def _fitting(lines: Iterable[str], longest: int) -> list[str]:
    """As many as the model will be shown, and at least one."""
    kept: list[str] = []
    room = longest - _ROOM_FOR_NOTES
    for line in lines:
        if (room := room - len(line) - 1) < 0 and kept:
            break
        kept.append(line)
    return kept
