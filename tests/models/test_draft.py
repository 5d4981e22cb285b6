"""Properties of the stream readers."""

import json
import math
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.kit import SPECS, read
from tests.support.server import Say, stream_of
from untildone.core.messages import ToolCall
from untildone.testing import call

LINES = Path(__file__).with_name("streams.jsonl").read_text().splitlines()
SAID = Say("Caf\u00e9 \U0001f600\u2028two", [call("add", a=2, b=3), call("now")], "Hm.", (9, 4))
STREAMS = [("chat", json.loads(line)["body"].encode()) for line in LINES]
STREAMS += [(name, "".join(stream_of(SAID, name)).encode()) for name in SPECS]

texts = st.text(st.characters(codec="utf-8", exclude_characters="<["), max_size=20)
scalars = st.none() | st.booleans() | st.integers(-9, 2**70) | st.text(max_size=4)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(texts, v, max_size=2), max_leaves=4
)


def broken(body, points):
    edges = [0, *sorted(point % (len(body) + 1) for point in points), len(body)]
    return [body[start:end] for start, end in pairwise(edges)]


@given(st.sampled_from(STREAMS), st.lists(st.integers(0, 10_000), max_size=30))
def test_the_reading_does_not_depend_on_where_chunks_break(stream, points):
    protocol, body = stream
    assert read(broken(body, points), protocol) == read([body], protocol)


def test_every_stream_reads_the_same_a_byte_at_a_time():
    for protocol, body in STREAMS:
        body = body.replace(b"\n", b"\r\n")
        assert read(broken(body, range(len(body))), protocol) == read([body], protocol)


@settings(max_examples=60)
@given(
    st.sampled_from(list(SPECS)),
    texts,
    texts,
    st.lists(st.dictionaries(texts, values, max_size=2), max_size=3),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.tuples(*[st.booleans()] * 5),
    st.lists(st.integers(0, 10_000), max_size=10),
)
def test_any_legal_framing_gives_what_was_said(
    protocol, text, thought, arguments, end, ways, points
):
    bom, tight, folded, noisy, unended = ways
    calls = tuple(ToolCall(f"c{n}", "add", each) for n, each in enumerate(arguments))
    lines = []
    for event in stream_of(Say(text, calls, thought, (9, 4)), protocol):
        data = event.partition("data: ")[2].strip()
        if data != "[DONE]":
            data = json.dumps(json.loads(data), ensure_ascii=False, indent=1 if folded else None)
        lines += [f"data:{'' if tight else ' '}{line}" for line in data.split("\n")]
        lines += (
            [": hello", "id: 7", "retry: 10", "", "event: ping", "data: 1", "", "data", "", ""]
            if noisy
            else [""]
        )
    body = "\ufeff" * bom + end.join(lines) + end
    reply, deltas = read(
        broken((body.rstrip("\r\n") if unended else body).encode(), points), protocol
    )
    assert (reply.message.text, reply.message.thought, reply.message.calls) == (
        text,
        thought,
        calls,
    )
    assert "".join(delta.text for delta in deltas if not delta.thought) == text
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (9, 4)


@pytest.mark.parametrize("protocol", SPECS)
def test_a_stream_cut_anywhere_is_tried_again_or_is_whole(protocol):
    body = "".join(stream_of(SAID, protocol)).encode()
    whole = read([body], protocol)[0].message
    readings = [read([body[:length]], protocol)[0] for length in range(0, len(body), 3)]
    assert all(each == "passing" or each.message == whole for each in readings)
    assert readings.count("passing") > len(readings) * 0.8


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@pytest.mark.parametrize("protocol", SPECS)
@settings(max_examples=60)
@given(where=st.integers(0, 10_000), value=values | st.sampled_from(["\ud83d", math.nan]))
def test_a_field_of_any_shape_gives_a_fault_or_a_reply_that_can_be_stored(protocol, where, value):
    data = [event.partition("data: ")[2] for event in stream_of(SAID, protocol)]
    events = [json.loads(each) for each in data if "[DONE]" not in each]
    found = list(places(events))
    holder, key = found[where % len(found)]
    holder[key] = value
    reply, deltas = read([f"data: {json.dumps(event)}\n\n" for event in events], protocol)
    assert msgspec.json.decode(msgspec.json.encode(reply), type=type(reply)) == reply
    assert all(isinstance(delta.text, str) for delta in deltas)


@given(st.sampled_from(STREAMS), st.integers(0, 10_000), st.integers(0, 40), st.binary(max_size=40))
def test_damaged_bytes_give_a_fault_or_a_reply_that_can_be_stored(stream, start, length, noise):
    protocol, body = stream
    start %= len(body)
    reply, _ = read([body[:start], noise, body[start + length :]], protocol)
    assert msgspec.json.decode(msgspec.json.encode(reply), type=type(reply)) == reply
