import pytest

from untildone.core.messages import AssistantMessage
from untildone.evals import Case
from untildone.evals.grades import grade_answer, grade_calls
from untildone.testing import call


def passes(answer, expect, **options):
    return all(result.passed for result in grade_answer(Case("t", expect, **options), answer))


@pytest.mark.parametrize(
    ("answer", "expect"),
    [
        ("It is 3.", 3),
        ("**3**", "3"),
        ("3.0 exactly", 3),
        ("$1,250.00", 1250),
        ("pages 2-3", 3),
        ("It is \u22125", -5),
        ("3.5 kg", "3,5"),
        ("NEW\nyork's mayor", "New York"),
        ("Cafe\u0301", "café"),
        ("答えは東京です", "東京"),
        ("\uff14\uff12", 42),
        ("Use C++.", "c++"),
        ("b, then a", ["a", "b"]),
    ],
)
def test_whole_words_and_numbers_are_found(answer, expect):
    assert passes(answer, expect)


@pytest.mark.parametrize("answer", ["13", "30", "3.5", "0.3", "-3", "3,000", "3rd", "1/3", ""])
def test_part_of_another_number_is_not_found(answer):
    assert not passes(answer, 3)


@pytest.mark.parametrize(
    ("answer", "expect"), [("I know not", "no"), ("I can't", "can"), ("a", ["a", "b"])]
)
def test_part_of_a_word_or_of_a_list_is_not_enough(answer, expect):
    assert not passes(answer, expect)


@pytest.mark.parametrize(
    ("options", "expect", "right", "wrong"),
    [
        ({"match": "exact"}, "Zoe\u0308", "Zo\u00eb", "Zoe"),
        ({"match": "exact"}, "Yes", " Yes\n", "yes"),
        ({"match": "regex"}, r"^\d{4}$", "2024", "in 2024"),
        ({"match": "numeric"}, 7, "3 + 4 = 7.0", "7 - 4 = 3"),
        ({"match": "numeric", "tolerance": 0.1}, 0.3, "0.4", "0.41"),
    ],
)
def test_other_matches_on_request(options, expect, right, wrong):
    assert passes(right, expect, **options)
    assert not passes(wrong, expect, **options)


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ({"calls": ["send", "add"]}, True),
        ({"calls": ["send", "add"], "ordered": True}, False),
        ({"calls": ["add", "send"], "ordered": True}, True),
        ({"calls": ["add", {"add": {"a": 1}}]}, True),
        ({"calls": ["add", "add", "add"]}, False),
        ({"calls": {"add": {"a": "2"}}}, True),
        ({"calls": {"add": {"a": True}}}, False),
        ({"forbidden": "send"}, False),
        ({"forbidden": {"send": {"to": "boss"}}}, True),
    ],
)
def test_calls_are_graded_by_name_arguments_and_order(options, passed):
    made = (call("add", a=1, b=2), call("add", a=2, b=2), call("send", to="me"))
    [result] = grade_calls(Case("t", **options), [AssistantMessage(calls=made)])
    assert result.passed == passed
