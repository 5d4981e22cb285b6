import ast
import gc

import pytest

from untildone.core.syntax import parse_python


@pytest.mark.parametrize("mode", ["exec", "eval"])
def test_a_parse_survives_another_that_the_garbage_collector_starts(mode):
    source, interruptions = str([[0]] * 5_000), []

    def parse_once(phase, info):
        if not interruptions:
            interruptions.append(ast.parse("1"))

    gc.collect()
    gc.callbacks.append(parse_once)
    try:
        tree = parse_python(source, mode)
    finally:
        gc.callbacks.remove(parse_once)
    assert interruptions
    assert ast.unparse(tree) == source


@pytest.mark.parametrize(
    "source", ["x = \0", "-" * 100_000 + "1", "a" + ".b" * 100_000, "\ud800"], ids=range(4)
)
def test_whatever_python_cannot_read_is_a_syntax_error(source):
    with pytest.raises(SyntaxError):
        parse_python(source, "exec")
