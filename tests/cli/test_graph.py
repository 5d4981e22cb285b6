from pathlib import Path
from xml.etree import ElementTree

from tests.support.cli import untildone

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_workflow_is_drawn_without_running_it(tmp_path):
    mermaid = untildone("graph", EXAMPLES / "sort_mail.py").stdout
    assert "classify" in mermaid and ".->" in mermaid
    untildone("graph", EXAMPLES / "worker_evaluator.py", "--out", tmp_path / "flow.svg")
    assert "rejected" in ElementTree.parse(tmp_path / "flow.svg").getroot().itertext()
    assert "No runs" in untildone("runs").stderr


def test_agent_file_is_drawn_as_its_loop():
    mermaid = untildone("graph", "--agent", EXAMPLES / "fix-tests.toml").stdout
    assert all(node in mermaid for node in ("worker", "tools", "checks"))
