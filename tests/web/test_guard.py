import pytest

from tests.web.serving import TOKEN, Client
from untildone.web.schemas import LARGEST_BODY


@pytest.fixture
def api(serve):
    return serve(["Done."], names=["agent.example"])


def without_token(api):
    visitor = Client(api.url)
    del visitor.headers["Authorization"]
    return visitor


def test_every_route_of_the_spec_needs_the_token(api):
    visitor, mistaken = without_token(api), Client(api.url, "not-the-token")
    paths = visitor.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) == 18
    for method, path in [*routes, ("get", "/"), ("get", "/runs"), ("get", "/runs/a/live")]:
        for client in (visitor, mistaken):
            assert client.request(method, path).status_code == 401, path
    assert visitor.get(f"/api/runs?token={TOKEN}").status_code == 401


def test_the_link_is_exchanged_for_a_cookie_that_does_not_hold_the_token(api):
    visitor = without_token(api)
    assert visitor.get("/?token=wrong").status_code == 401
    response = visitor.get(f"/runs?token={TOKEN}")
    cookie = response.history[0].headers["Set-Cookie"]
    assert (response.status_code, response.url) == (200, f"{api.url}/runs")
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert visitor.get("/api/runs").status_code == 200


def test_only_the_servers_own_host_names_and_origin_are_answered(api):
    def status(**headers):
        return api.get("/api/runs", headers=headers).status_code

    assert [status(Host=host) for host in ("localhost:1", "Agent.example", "[::1]")] == [200] * 3
    others = ("other.example", "localhost.other.example", "a@localhost", "localhost:x", "192.0.2.1")
    assert {status(Host=host) for host in others} == {403}
    assert status(Origin=api.url) == 200
    origins = ("null", "https://other.example", "http://127.0.0.1:1")
    assert {status(Origin=origin) for origin in origins} == {403}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_gets_413(api, chunked):
    body = b'{"task": "' + b"a" * LARGEST_BODY + b'"}'
    headers = {"Content-Type": "application/json"}
    response = api.post("/api/runs", data=iter([body]) if chunked else body, headers=headers)
    assert response.status_code == 413
    assert "1,048,576 bytes" in response.json()["detail"]


def test_every_answer_forbids_inline_script_remote_content_and_framing(api):
    for path in ("/", "/runs/nothing", "/api/runs", "/static/page.js"):
        policy = api.get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and "http" not in policy
