"""Server-sent events, from bytes that may break anywhere."""

import codecs

from untildone.models.faults import Fault

LONGEST_STREAM = 256 * 2**20


class EventStream:
    """Gives each event as its name and its data."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._name = ""
        self._after_cr = False
        self.size = 0

    def feed(self, chunk: bytes) -> list[tuple[str, str]]:
        if not chunk:
            return []
        self.size += len(chunk)
        if self.size > LONGEST_STREAM:
            raise Fault(f"The reply is over {LONGEST_STREAM // 2**20} MB.", status=400)
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = b"".join((*self._line, lines[0]))
            self._line.clear()
        self._line.append(rest)
        return list(filter(None, map(self._read, lines)))

    def close(self) -> list[tuple[str, str]]:
        """The last event, if no blank line followed it. It may be cut."""
        return self.feed(b"\n\n\n")

    def _read(self, line: bytes) -> tuple[str, str] | None:
        if not line:
            name, data = self._name, b"\n".join(self._data).decode(errors="replace")
            self._name, self._data = "", []
            return (name, data) if data.strip() else None
        field, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"event":
            self._name = value.strip().decode(errors="replace")
        elif field == b"error":  # no part of the standard, but llama.cpp has sent it
            return "error", value.decode(errors="replace")
        return None
