"""schemathesis, against our own spec on our own server."""

import os
import re
import subprocess
import sys

import jsonschema
import pytest

from tests.web.serving import TOKEN
from untildone.testing import call, verdict

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)
# Most requests name a run that is there, or they would all end at its look-up.
CONFIG = """
[dictionaries.runs]
values = {runs}

[dictionaries.files]
values = ["a.txt"]

[parameters]
"path.path" = {{ dictionary = "files", probability = 0.5 }}
"path.run" = {{ dictionary = "runs", probability = 0.8 }}
"""


def test_every_event_fits_the_spec(serve, send):
    api = serve([call("send", text="a"), "Sent.", verdict(True, "Sent.")], [send])
    api.rested(run := api.start(until="It is sent"))
    api.post(f"/api/runs/{run}/decide", json={"allow": True})
    spec = api.get("/openapi.json").json() | {"$ref": "#/components/schemas/Event"}
    events = [event for _, event in api.events(run)]
    assert events[-1]["status"] == "passed"
    for event in events:
        jsonschema.Draft202012Validator(spec).validate(event)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_generated_request_gets_a_500_or_an_answer_outside_the_spec(serve, send, tmp_path):
    def model(request):
        if request.purpose == "judge":
            return verdict(True, "Done.")
        first = [call("write_file", path="a.txt", content="a"), call("send", text="a")]
        return first if request.messages[-1].text == "Wait" else "Done."

    (workspace := tmp_path / "workspace").mkdir()
    api = serve(model, ["files", send], workspace=workspace)
    runs = [api.rested(api.start(task))["run"] for task in ("Wait", "Wait", "Answer")]
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(runs=runs))
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--seed", "1"),
        *("--max-examples", "30", "--suppress-health-check", "all", "--no-color"),
    ]
    env = os.environ | {"NO_PROXY": "127.0.0.1"}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert int(re.search(r"(\d+) passed", result.stdout.partition("Test cases:")[2])[1]) > 500
