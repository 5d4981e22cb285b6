import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.react.toolbox import TOOLS
from untildone import Tool
from untildone.models.react import Action, Finish, Retry, parse

CASES = list(map(json.loads, Path(__file__).with_name("cases.jsonl").read_text().splitlines()))
LENGTH = "Action: get_text_length\nAction Input: "
ADD = "Action: add\nAction Input: "
PYTHON = "Action: run_python\nAction Input:"


def reading(text):
    match parse(text, TOOLS):
        case Action(tool, arguments):
            return {"action": tool, "args": arguments}
        case Finish(answer):
            return {"final": answer}
        case Retry(cause):
            return {"retry": cause}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_recorded_replies_read_as_labelled(case):
    assert reading(case["text"]) == case["expect"]


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("'it's fine'", "it's fine"),
        ('"say "hi" twice"', 'say "hi" twice'),
        ('"a" or "b"', '"a" or "b"'),
        ("'tis the season", "'tis the season"),
        ("\"'walnut'\"", "'walnut'"),
        ("\u201cwalnut\u201d", "walnut"),
        ("`walnut`", "walnut"),
        ("```walnut```", "walnut"),
        ('"tab\\there"', "tab\there"),
        ('"walnut".', "walnut"),
        ('"walnut"\nNow I wait.', "walnut"),
        ('""', ""),
        ("walnut\nObservation", "walnut"),
        ("walnut\n**Observation:** 6", "walnut"),
        ("walnut\nThought: it has 6\nFinal Answer: 6", "walnut"),
        ("my Observation: none", "my Observation: none"),
        ("007", "007"),
        ("true", "true"),
        ("None", "None"),
        ("[1, 2]", "[1, 2]"),
        ("time: noon", "time: noon"),
        ("2*3*", "2*3*"),
        ('{"text": 1.50}', "1.50"),
        ("{text: 'walnut',}", "walnut"),
        (
            '{"text": "a\\nObservation: b\\nFinal Answer: c}"}',
            "a\nObservation: b\nFinal Answer: c}",
        ),
        ('{"text": "a\nObservation: b"}', "a\nObservation: b"),
        ('{"text": "<think>hm</think>"}', "<think>hm</think>"),
        ('{"text": "\\ud83d\\ude00"}', "\U0001f600"),
        ('{"arguments": {"text": "walnut"}}', "walnut"),
        ('"{\\"text\\": \\"walnut\\"}"', "walnut"),
        ('text="walnut"', "walnut"),
        ('get_text_length("a) b")', "a) b"),
        ("get_text_length(1.50)", "1.50"),
        ('\n```\n{"text": "walnut"}\n```\nObservation: 6', "walnut"),
        ('`{"text": "walnut"}`', "walnut"),
    ],
)
def test_text_arrives_with_exactly_its_own_characters(written, text):
    assert reading(LENGTH + written) == {"action": "get_text_length", "args": {"text": text}}


@pytest.mark.parametrize(
    "text",
    [
        ADD + '{"a": "3", "b": 4.0}',
        ADD + "{'a': 3, 'b': 4}",
        ADD + "a=3, b=4",
        ADD + "3, 4",
        ADD + "[3, 4]",
        ADD + "\na: 3\nb: 4",
        ADD + '```json {"a": 3, "b": 4}```',
        ADD + '\n~~~JSON\n{"a": 3, "b": 4}\n~~~',
        'Action: `add`\nAction Input: {"a": 3, "b": 4}',
        'Action: "ADD".\nACTION INPUT: {"a": 3, "b": 4}',
        'Action: [functions.add]\nAction_Input: {"a": 3, "b": 4}',
        'Action:\nadd\nAction Input: {"a": 3, "b": 4}',
        'Action: add (to sum them)\nAction Input: {"a": 3, "b": 4}',
        'Action: add Action Input: {"a": 3, "b": 4}',
        'Action: add {"a": 3, "b": 4}',
        'Action: add({"a": 3, "b": 4})',
        "Action: add(3, b=4)\nObservation: 8",
        "Action: add[3, 4]",
        '**Action**: add\n**Action Input**: {"a": 3, "b": 4}',
        '**Action: add**\n**Action Input: {"a": 3, "b": 4}**',
        '### Action 1: add\n- Action Input 1: {"a": 3, "b": 4}',
        'Action:\n```json\n{"action": "add", "action_input": {"a": 3, "b": 4}}\n```',
        'Thought: Sum. Action: add\nAction Input: {"a": 3, "b": 4}\nFinal Answer: 8',
        'Thought: Action: now is no use.\nAction: add\nAction Input: {"a": 3, "b": 4}',
        "Sure:\n```text\nAction: add\nAction Input: 3, 4\n```\nThen I will see.",
        "\ufeff<think></think>Action: add(3, 4)",
        "Maybe\nFinal Answer: 8\n</think>\nAction: add(3, 4)",
        "Thought: hm\n<thinking>\nFinal Answer: 8\n</thinking>\nAction: add(3, 4)",
        "Action: None\nThought: Or rather:\nAction: add(3, 4)",
    ],
)
def test_every_spelling_of_a_call_is_the_same_call(text):
    assert reading(text) == {"action": "add", "args": {"a": 3, "b": 4}}


@pytest.mark.parametrize(
    ("written", "code"),
    [
        (' n = """\nObservation: x\n"""\nObservation: 1', 'n = """\nObservation: x\n"""'),
        ("\n    if x:\n        y()", "if x:\n    y()"),
        (" class A:\n    action: str\nprint(A)", "class A:\n    action: str\nprint(A)"),
        (' "abc".upper()', '"abc".upper()'),
        (" code = 5\nprint(code)", "code = 5\nprint(code)"),
        (" run_python(print(1))", "print(1)"),
        ('\n````python\nprint("""\n```\n""")\n````', 'print("""\n```\n""")'),
        ("\n```python\n{x for x in 'ab'}\n```", "{x for x in 'ab'}"),
    ],
)  # fmt: skip
def test_code_keeps_its_lines(written, code):
    assert reading(PYTHON + written) == {"action": "run_python", "args": {"code": code}}


@pytest.mark.parametrize("given", ["", "{}", "None", "N/A", '""', "no input needed"])
def test_a_tool_without_parameters_needs_no_input(given):
    assert reading(f"Action: now\nAction Input: {given}") == {"action": "now", "args": {}}


def test_bare_input_fills_the_only_required_parameter_in_its_type():
    assert reading("Action: square\nAction Input: '2.5'")["args"] == {"number": 2.5}
    assert reading("Action: square(2, exact=true)")["args"] == {"number": 2, "exact": True}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("It is 7.", "It is 7."),
        ("<think>\nAction: now\n</think>\n\nIt is 7.", "It is 7."),
        ("Use this:\n```yaml\naction: deploy\n```", "Use this:\n```yaml\naction: deploy\n```"),
        ('{\n  "action": "add"\n}', '{\n  "action": "add"\n}'),
        ("```\nprint(1)\n```", "```\nprint(1)\n```"),
        ("Thought: I know. Final Answer: 7", "7"),
        ("**Final Answer: 7**", "7"),
        ("FINAL ANSWER: **7**", "**7**"),
        ('Final Answer: "7"', '"7"'),
        ("```\nFinal Answer: Run\n```\nls\n```\n```", "Run\n```\nls\n```"),
        (
            "Final Answer: Log\nObservation: rain\nAction: none",
            "Log\nObservation: rain\nAction: none",
        ),
        ("Final Answer: Close it with </think>\nand go on.", "Close it with </think>\nand go on."),
        ("Action: Final Answer\nAction Input: 7", "7"),
        ("Action: N/A\nAction Input: N/A\nObservation: N/A\nFinal Answer: 7", "7"),
        ("Action:\nFinal Answer: 7", "7"),
    ],
)
def test_answers_are_kept_as_written(text, answer):
    assert reading(text) == {"final": answer}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ADD + '{"a": 3, "b": 4', "cut"),
        (ADD + '{"a": 3, "b": 4\nObservation: 7\nFinal Answer: 7', "cut"),
        (LENGTH + '{"text": "wal', "cut"),
        (LENGTH + "{'text': 'wal}", "bad_arguments"),
        (LENGTH + '"wal', "cut"),
        (PYTHON + "\n```python\nprint(1)", "cut"),
        (PYTHON + ' note = """\nfirst', "cut"),
        ("Action: add(3, 4", "cut"),
        (LENGTH, "bad_arguments"),
        (LENGTH + '{"word": "walnut"}', "bad_arguments"),
        (LENGTH + '{"text": "\\ud83d"}', "bad_arguments"),
        (ADD + '{"a": true, "b": 4}', "bad_arguments"),
        (ADD + '{"a": 3.5, "b": 4}', "bad_arguments"),
        (ADD + "add(1, 2, 3)", "bad_arguments"),
        (ADD + "add(__import__('os').getpid(), 2)", "bad_arguments"),
        (ADD + "[" * 5000, "bad_arguments"),
        ('Action: square\nAction Input: {"number": NaN}', "bad_arguments"),
        ("Action: multiply\nAction Input: 3, 4\nFinal Answer: 12", "unknown_tool"),
        ("Observation: 7", "no_action"),
        ("<think>Nothing more.</think>", "empty"),
    ],
)
def test_nothing_is_guessed_from_a_faulty_reply(text, cause):
    assert reading(text) == {"retry": cause}


def test_the_model_is_told_what_to_mend():
    assert "Did you mean add?" in parse("Action: adds(1, 2)", TOOLS).message
    assert "lacks b" in (message := parse(ADD + '{"a": 1}', TOOLS).message)
    assert "add(a: integer, b: integer)" in message


def test_the_thought_is_kept_apart():
    assert parse("Thought: One.\nTwo.\nAction: now", TOOLS) == Action("now", {}, "One.\nTwo.")


def test_a_schema_that_refers_to_itself_is_read():
    schema = {"properties": {"tree": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"$ref": "#/$defs/a"}}}
    walk = Tool("walk", "", schema, print)
    assert parse("Action: walk(tree=[1])", [walk]) == Action("walk", {"tree": [1]})


PIECES = [
    *("Thought:", "Action:", "Action Input:", "Observation:", "Final Answer:", "**Action:**"),
    *("add", "now", "get_text_length", "run_python", "square", "None", "text", "a", "b"),
    *("<think>", "</think>", "```", "```json", '"""', "\r\n", "\n", "\n", "\n", " "),
    *("3", "1e999", "\x00", "\ud800"),
    *"{}[]()\"'`*\\:,=.-",
    *(LENGTH, ADD, "\nAction: add", "\nAction: square\nAction Input: ", "\nFinal Answer"),
]  # fmt: skip
replies = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)


@settings(max_examples=500)
@given(replies)
def test_any_reply_is_read_and_can_be_stored(text):
    assert msgspec.json.encode(parse(text, TOOLS))


@given(st.sampled_from([case["text"] for case in CASES]), st.data())
def test_a_damaged_reply_is_read(text, data):
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.sampled_from(PIECES)) + text[at + 1 :]
    assert isinstance(parse(damaged, TOOLS), Action | Finish | Retry)


@given(replies.map(lambda text: text.encode(errors="replace").decode()), st.data())
def test_any_text_survives_as_json_and_no_cut_of_it_is_a_call(text, data):
    written = json.dumps({"text": text}, ensure_ascii=False)
    assert parse(LENGTH + written, TOOLS) == Action("get_text_length", {"text": text})
    kept = data.draw(st.integers(1, len(written) - 1))
    assert isinstance(parse(LENGTH + written[:kept], TOOLS), Retry)
