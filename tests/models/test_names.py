"""The hosted models that the manual and the examples name are current."""

import re
from pathlib import Path
from typing import get_args

import pytest

from untildone.models.prices import _listing
from untildone.models.providers import PROVIDERS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").rglob("*.*")]
HOSTED = "|".join(kind for kind, provider in PROVIDERS.items() if provider.prices)
SPEC = re.compile(rf"\b(?:{HOSTED}):[a-z~][\w~./-]*\w")
NAMED = sorted(
    {
        (spec, page.name)
        for page in PAGES
        if page.suffix in (".md", ".py", ".toml", ".yaml", ".json")
        for spec in SPEC.findall(page.read_text())
    }
)


def test_each_is_in_the_price_table_and_not_deprecated():
    listed = {named: _listing(named[0], "") for named in NAMED}
    assert listed and not [named for named, row in listed.items() if not row or row[1].deprecated]


@pytest.mark.slow  # the SDKs take seconds to import
def test_each_is_current_by_its_makers_sdk():
    """The price table keeps retired models unmarked."""
    from anthropic.resources.messages.messages import DEPRECATED_MODELS
    from anthropic.types import Model
    from openai.types import ChatModel

    # OpenAI's SDK keeps them too, so only its newest generation counts.
    newest = max(re.findall(r"gpt-\d+", " ".join(get_args(ChatModel))), key=lambda n: int(n[4:]))
    current = {f"openai:{name}" for name in get_args(ChatModel) if name.startswith(newest)}
    claudes = set(get_args(get_args(Model)[0])) - DEPRECATED_MODELS.keys()
    current |= {f"anthropic:{on}{name}" for name in claudes for on in ("", "anthropic.")}
    made = [named for named in NAMED if named[0].startswith(("openai:", "anthropic:"))]
    assert made and not [named for named in made if named[0] not in current]
