import tracemalloc

from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from tests.models.kit import REQUEST, SPECS
from untildone.core.messages import AssistantMessage, Image, ToolCall, ToolMessage, UserMessage
from untildone.models import model
from untildone.models.encoding import transcript

MESSAGES = [
    UserMessage("And?"),
    AssistantMessage("Five."),
    AssistantMessage(calls=(ToolCall("c", "now", {}),)),
    ToolMessage("c", "now", "noon"),
    ToolMessage("c", "now", "", images=(Image(b"picture"),)),
]
changes = st.tuples(
    st.sampled_from([0, 0, 0, 1, 3]), st.lists(st.sampled_from(MESSAGES), max_size=3)
)


@given(st.sampled_from([*SPECS.values(), "mistral:test"]), st.lists(changes, max_size=6))
def test_however_a_conversation_grows_or_is_trimmed_its_body_is_that_of_a_fresh_one(spec, changes):
    native = model(spec, base_url="http://127.0.0.1/v1", protocol="native")
    task, rest = UserMessage("Go."), []
    for dropped, added in changes:
        rest = [*rest[: max(len(rest) - dropped, 0)], *added]
        kept, fresh = (
            structs.replace(REQUEST, messages=(m, *rest)) for m in (task, UserMessage("Go."))
        )
        assert native.body(kept) == native.body(fresh)


def test_a_message_is_encoded_once():
    rendered, messages = [], (UserMessage("Go."),)

    def render(new):
        rendered.extend(new)
        return [{} for _ in new]

    for _ in range(5):
        messages += (MESSAGES[2], MESSAGES[3])
        transcript(messages, "test", render)
        transcript(messages, "test", render)
    assert rendered == list(messages)


def test_the_encoding_is_freed_with_the_conversation():
    tracemalloc.start()
    messages = (UserMessage("Go."), AssistantMessage("x" * 10**6))
    transcript(messages, "test", lambda new: [{"text": each.text} for each in new])
    before, _ = tracemalloc.get_traced_memory()
    del messages
    after, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert before - after > 1.9 * 10**6
