"""Runs that were stored before the index existed are found through its migration."""

import pytest

from tests.released.test_journals import dump, runs, shop  # noqa: F401
from untildone.journal import open_journal

pytestmark = pytest.mark.xdist_group("cluster")


async def test_stored_runs_are_found_by_task_answer_reply_and_follow_up(shop, runs):  # noqa: F811
    journal = open_journal(shop.journal)
    wanted = {"TEA buy": "approval", "welcome": "chat", "thanks two": "chat", "green": "answered"}
    for words, name in wanted.items():
        assert [found.run for found in await journal.runs(search=words)] == [runs[name]]
