"""An eval as a test, on the model in UNTILDONE_MODEL: pytest examples/evals/test_shop.py"""

from pathlib import Path

from untildone import Agent
from untildone.evals import evaluate_sync

HERE = Path(__file__).parent


def test_shop_agent_passes_most_cases() -> None:
    agent = Agent(tools=[HERE / "shop.py"])
    results = evaluate_sync(agent, HERE / "cases.yaml", min_pass=0.6)
    assert results.status == "passed", results
