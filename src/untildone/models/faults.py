"""What went wrong with one request, read from any provider's way of saying it."""

import json
import re
from typing import Any, Literal, TypeAlias

from untildone.core import secrets
from untildone.core.errors import ModelError

Kind: TypeAlias = (
    Literal["passing", "unreachable"]  # these are tried again
    | Literal["overflow", "no_tools", "bad_reply", "key", "not_found", "spent", "refused"]
)

_LONGEST_MESSAGE = 400
_OVERFLOW = re.compile(
    r"exceed_context_size|request_too_large|(prompt|input|conversation) (is )?too (long|large)"
    r"|context.?(window|size|length).?(has been |is )?exceed|context overflow|token limit exceeded"
    r"|(max|maximum|configured) (context|prompt|model) (length|size|window)|prompt exceeds max"
    r"|exceed(s|ed)? (the )?([\w']+ ){0,3}(context|token limit|input length)"
    r"|(input|prompt) (token count|tokens|length).{0,40}exceed|range of input length"
    r"|(greater|longer|larger) than the ([\w']+ ){0,2}context|context length of only"
    r"|reduce the length of the|too many (\w+ )?tokens(?!, please wait| per)"
    r"|tokens.{0,40}must be <= \d|must have less than \d+ tokens",
    re.IGNORECASE,
)
# A minute's allowance that one request exceeds alone is a limit of size, and no wait helps.
_NEVER_FITS = re.compile(r"request too large for|tokens must be reduced", re.IGNORECASE)
_SPENT = re.compile(
    r"insufficient.(quota|balance|credits|funds)|credit balance|exceeded_current_quota"
    r"|billing_(hard_limit|not_active|error)|spend(ing)?.limit|all available credits"
    r"|(daily|weekly|monthly|session) (\w+ )?(usage|quota|limit)|api usage limit"
    r"|usage.limit.(has been )?reached|quota (has been|is) (exhausted|used up)"
    r"|budget.(has been )?exceeded|PerDay|-per-day|\blimit: 0\b",
    re.IGNORECASE,
)
_BUSY = re.compile(r"overloaded|rate.limit|unavailable|capacity", re.IGNORECASE)
_DELAY = re.compile(
    r"(?:(?:try again|retry) (?:in|after) |retry_?(?:delay|after)(?:_seconds)?\W+)"
    r"((?:\d+(?:\.\d+)? ?(?:ms|milli|d|h|m|s)?){1,3})",
    re.IGNORECASE,
)
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "": 1, "ms": 0.001, "milli": 0.001}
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
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}


GARBLED = "garbled"  # the code for a reply that breaks the protocol, which is no outage


class NoTools(ModelError):
    """The server says that this model cannot call tools."""


class Fault(Exception):
    """One failed try. Without a status, it is taken to pass."""

    def __init__(
        self, said: str, *, status: int | None = None, code: str = "", details: str = ""
    ) -> None:
        line = " ".join(secrets.redact(said).split())
        super().__init__("".join(filter(str.isprintable, line[:_LONGEST_MESSAGE])))
        self.status = status
        self.code = code
        self.is_final = False  # the server says that no retry will help
        self._said = f"{code} {line[: 5 * _LONGEST_MESSAGE]}"
        self._details = f"{self._said} {details[: 10 * _LONGEST_MESSAGE]}"
        self.retry_after = max(map(_seconds, _DELAY.findall(self._details)), default=None)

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
        status = status or next(filter(None, map(_status_of, codes)), None)
        details = {name: value for name, value in error.items() if name != "message"}
        return cls(said, status=status, code=" ".join(codes), details=str(details))

    @property
    def kind(self) -> Kind:
        said, status = self._said, self.status
        if self.code == "unreachable":
            return "unreachable"
        if status == 402 or (status in (None, 400, 403, 429) and _SPENT.search(self._details)):
            return "spent"
        # Gemini says this of a minute's quota too, but then names a delay.
        if "exceeded your current quota" in said and self.retry_after is None:
            return "spent"
        if status == 429 and not self.is_final:
            return "overflow" if _NEVER_FITS.search(said) else "passing"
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
        may_pass = status is None or status == 408 or (status >= 500 and status not in (501, 505))
        return "passing" if may_pass and not self.is_final else "refused"

    @property
    def is_outage(self) -> bool:
        """Whether the server says that it is busy, which it may do in the middle of a reply."""
        return self.status in (429, 503, 529) or _BUSY.search(self._said) is not None

    @property
    def told(self) -> str:
        said = str(self).removesuffix(".")
        return f"The server said ({self.status}): {said}." if self.status else f"{said}."

    def blames(self, words: str) -> bool:
        """Whether the server refuses the request, in words that match this pattern."""
        # llama.cpp answers 500 when a chat template refuses a request.
        refused = self.status in (400, 404, 415, 422, 500, 501)
        other = self.kind in ("overflow", "no_tools", "spent", "key")
        return refused and not other and re.search(words, self._said, re.IGNORECASE) is not None


def _status_of(code: str) -> int | None:
    if re.fullmatch("[45][0-9][0-9]", code):
        return int(code)
    return 400 if re.search("invalid|unsupported|image|policy", code) else _STATUS_OF_CODE.get(code)


def _seconds(delay: str) -> float:
    """Of a delay such as `48s`, `7m12.5s` or `20ms`."""
    amounts = re.findall(r"(\d+(?:\.\d+)?) ?([a-z]*)", delay.lower())
    return sum(float(number) * _UNITS[unit] for number, unit in amounts)
