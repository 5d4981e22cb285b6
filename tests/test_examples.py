import runpy
from pathlib import Path

from untildone import models
from untildone.testing import ScriptedModel

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(example, script, monkeypatch, capsys):
    model = ScriptedModel(script)
    monkeypatch.setattr(models, "connect", lambda settings: model)
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return capsys.readouterr().out


def test_sort_mail_files_a_bill(monkeypatch, capsys):
    printed = output_of("sort_mail.py", ['{"kind": "bill"}'], monkeypatch, capsys)
    assert "filed under bills" in printed


def test_worker_evaluator_goes_round_until_the_draft_is_accepted(monkeypatch, capsys):
    script = [
        "Yum.",
        '{"feedback": "Name bread.", "good_enough": false}',
        "Bread, yum.",
        '{"feedback": "", "good_enough": true}',
    ]
    assert output_of("worker_evaluator.py", script, monkeypatch, capsys) == "Bread, yum.\n"
