"""What went wrong with one request, read from any provider's way of saying it."""

import json
import re
from typing import Any, Literal, TypeAlias

from untildone.core import secrets
from untildone.core.errors import ModelError

Kind: TypeAlias = Literal[
    "passing", "unreachable", "overflow", "no_tools", "bad_reply", "key", "not_found", "refused"
]

_LONGEST_MESSAGE = 400
_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|exceed_context_size|context_window_exceeded|request_too_large"
    r"|(prompt|input) is too long|maximum (context|prompt) length|maximum model length"
    r"|exceeds? (the )?(\w+ ){0,2}context|input token count.*exceeds|reduce the length of the"
    r"|greater than the context length|longer than the model's context|context length of only",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(
    r"(not|n't) support (the )?['\"`]?(tools|tool[ _](use|call|choice)|function[ _]call)"
    r"|\b(tools|tool[ _](use|call(s|ing))|function[ _]call(s|ing))['\"`]?( param\w*)? "
    r"((is|are) )?(currently )?(not (currently )?(supported|enabled|available)|unsupported)"
    r"|(unsupported|unknown|unrecognized) (request )?(param\w*|field|argument)( supplied)?:? "
    r"['\"`]?tools\b(?![\[.])"
    r"|no endpoints found that support tool|enable-auto-tool-choice|requires --jinja",
    re.IGNORECASE,
)
_BAD_REPLY = re.compile(
    r"tool_use_failed|json_validate_failed|output_parse_failed|error parsing tool call"
    r"|failed to parse tool call",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(invalid|incorrect|valid) api.key|api.key (is )?not valid", re.IGNORECASE)
# An error inside a stream has no status of its own.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}


class NoTools(ModelError):
    """The server says that this model cannot call tools."""


class Fault(Exception):
    """One failed try. Without a status, it is taken to pass."""

    def __init__(self, said: str, *, status: int | None = None, code: str = "") -> None:
        line = " ".join(secrets.redact(said).split())
        super().__init__("".join(filter(str.isprintable, line[:_LONGEST_MESSAGE])))
        self.status = status
        self.code = code
        self.retry_after: float | None = None

    @classmethod
    def read(cls, body: str, status: int | None = None) -> "Fault":
        """From an error's body, be it JSON, a proxy's page or plain text."""
        try:
            return cls.of(json.loads(body), status)
        except (ValueError, RecursionError):
            title = re.search(r"<title>([^<]*)", body, re.IGNORECASE)
            return cls(title[1] if title else body, status=status)

    @classmethod
    def of(cls, error: Any, status: int | None = None) -> "Fault":
        if isinstance(error, list) and error:  # Gemini
            error = error[0]
        if isinstance(error, dict) and isinstance(error.get("error"), dict):
            error = error["error"]
        if not isinstance(error, dict):
            return cls(str(error), status=status)
        said = str(error.get("message") or error.get("detail") or error.get("error") or error)
        if isinstance(more := error.get("metadata"), dict) and more.get("raw"):  # OpenRouter
            said += f": {more['raw']}"
        codes = [str(error.get(name) or "") for name in ("status_code", "code", "type", "param")]
        statuses = (
            int(code) if re.fullmatch("[45][0-9][0-9]", code) else _STATUS_OF_CODE.get(code)
            for code in codes
        )
        return cls(said, status=status or next(filter(None, statuses), None), code=" ".join(codes))

    @property
    def kind(self) -> Kind:
        said, status = f"{self.code} {self}", self.status
        if self.code == "unreachable":
            return "unreachable"
        if "insufficient_quota" in said:
            return "refused"
        if status == 429:
            return "passing"
        if status == 401 or _BAD_KEY.search(said):
            return "key"
        if _BAD_REPLY.search(said):
            return "bad_reply"
        if status == 413 or _OVERFLOW.search(said):
            return "overflow"
        if _NO_TOOLS.search(said):
            return "no_tools"
        if status in (404, 405) or "model_not_found" in said:
            return "not_found"
        return "passing" if status in (None, 408) or (status or 0) >= 500 else "refused"

    @property
    def told(self) -> str:
        said = str(self).removesuffix(".")
        return f"The server said ({self.status}): {said}." if self.status else f"{said}."

    def blames(self, words: str) -> bool:
        """Whether the server refuses the request, in words that match this pattern."""
        # llama.cpp answers 500 when a chat template refuses a request.
        refused = self.status in (400, 404, 422, 500) and self.kind not in ("overflow", "no_tools")
        return refused and re.search(words, f"{self.code} {self}", re.IGNORECASE) is not None
