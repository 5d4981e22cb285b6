import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.react.test_parser import CASES, replies
from tests.models.react.toolbox import TOOLS
from untildone.core.events import Delta, Voided
from untildone.models.react import parse
from untildone.models.react.transcript import Narrator


def told(chunks, close=True):
    """The thought and the answer that a listener is shown."""
    events = []
    narrator = Narrator(events.append)
    for chunk in chunks:
        narrator(Delta(chunk))
    if close:
        narrator.close()
    return tuple("".join(e.text for e in events if e.thought is kind) for kind in (True, False))


@pytest.mark.parametrize(
    "case", [c for c in CASES if "final" in c["expect"]], ids=lambda c: c["id"]
)
def test_what_is_streamed_is_what_is_read(case):
    finish = parse(case["text"], TOOLS)
    assert told(case["text"]) == (finish.thought, finish.answer)


def test_words_are_passed_on_before_their_line_ends():
    assert told(["Thought: I cou"], close=False) == ("I cou", "")
    assert told(["Thought: x\nFinal Ans", "wer: It i"], close=False) == ("x", "It i")
    assert told(["Hello th"], close=False) == ("", "Hello th")


def test_an_action_and_what_is_invented_after_it_are_not_shown():
    text = "```\nThought: Sum.\nAction: add\nAction Input: 1, 2\nObservation: 4\nFinal Answer: 4"
    assert told(text) == ("Sum.", "")


def test_a_think_block_is_thought_whatever_it_holds():
    text = "<think>\nFinal Answer: 1 < 2\n</think>\nFinal Answer: 3"
    assert told(text) == ("Final Answer: 1 < 2", "3")


def test_an_answer_that_looks_like_a_keyword_at_first_is_shown():
    assert told("Act") == ("", "Act")


def test_a_voided_reply_is_forgotten():
    events = []
    narrator = Narrator(events.append)
    for event in (Delta("Action: no"), Voided("broken"), Delta("Final Answer: 3")):
        narrator(event)
    assert events == [Voided("broken"), Delta("3")]


@settings(max_examples=400)
@given(replies | st.sampled_from([case["text"] for case in CASES]), st.data())
def test_the_stream_does_not_depend_on_where_chunks_break(text, data):
    breaks = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *breaks, len(text)])]
    assert told(chunks) == told([text]) == told(text)
