"""Events as JSON, and the cleaning that each gets before it is stored."""

import json
from typing import TypeVar, cast

import msgspec

from untildone.core import secrets
from untildone.core.events import Event, Live, Stored

_E = TypeVar("_E", bound=Event)
_decoder: msgspec.json.Decoder[Stored | Live] = msgspec.json.Decoder(Stored | Live)

encode = msgspec.json.Encoder().encode


def decode(body: bytes | str) -> Event:
    return _decoder.decode(body)


def cleaned(event: _E) -> _E:
    """The event without model keys, and without lone surrogates, which UTF-8 cannot hold."""
    try:
        text = encode(event).decode()
        if not secrets.found_in(text):
            return event
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(event), ensure_ascii=False)
    return cast(_E, decode(secrets.redact(text).encode(errors="replace")))
