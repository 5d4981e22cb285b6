import socket
import threading
from urllib.parse import urlsplit

import pytest

from tests.web.serving import TOKEN, Held
from untildone.checks import as_checks
from untildone.core import feed
from untildone.runtime import Runtime
from untildone.testing import call
from untildone.web import sse


def test_tokens_come_as_they_are_written_and_only_stored_events_have_an_id(serve):
    held = Held("One ", "two.")
    api = serve([held])
    run = api.start()
    assert held.reached.wait(60)
    seen = []
    for pair in api.events(run):
        seen.append(pair)
        held.released.set()
    assert (None, "two.") in [(id, event.get("text")) for id, event in seen]
    stored = [(id, event["type"]) for id, event in seen if event["type"] != "delta"]
    assert stored == [("1", "run_started"), ("2", "configured"), ("3", "replied"), ("4", "outcome")]


def test_a_listener_goes_on_after_its_last_event_id_until_there_is_nothing_more(serve):
    api = serve(["Done."])
    api.rested(run := api.start())
    assert [id for id, _ in api.events(run, headers={"Last-Event-ID": "2"})] == ["3", "4"]
    assert [id for id, _ in api.events(run, params={"after": 3})] == ["4"]
    assert api.get(f"/api/runs/{run}/events", headers={"Last-Event-ID": "4"}).status_code == 204
    assert api.get(f"/api/runs/{run}/events", headers={"Last-Event-ID": "x"}).status_code == 422


def test_a_listener_that_leaves_is_forgotten_and_does_not_stop_the_run(serve, monkeypatch):
    closed = threading.Event()
    follow = Runtime.follow

    async def noting_its_end(runtime, run, after):
        try:
            async for event in follow(runtime, run, after):
                yield event
        finally:
            closed.set()

    monkeypatch.setattr(Runtime, "follow", noting_its_end)
    held = Held("One ", "two.")
    api = serve([held])
    events = api.events(run := api.start())
    next(events)
    events.close()
    assert closed.wait(60)
    held.released.set()
    assert api.rested(run)["answer"] == "One two."


def test_a_silent_stream_is_kept_open_with_comments(serve, monkeypatch):
    monkeypatch.setattr(sse, "PING_SECONDS", 0.01)
    api = serve([Held("One ")])
    with api.get(f"/api/runs/{api.start()}/events", stream=True) as response:
        assert b": ping" in response.iter_lines(chunk_size=None)


@pytest.mark.slow
def test_a_listener_that_reads_nothing_holds_up_no_run_and_later_gets_every_event(
    serve, monkeypatch
):
    monkeypatch.setattr(feed, "BACKLOG", 8)

    def pad(number: int) -> str:
        """Far more in all than a socket's buffers hold."""
        return f"{number:>29000}"

    held = Held("Ready.")
    steps = [[call("pad", number=100 * step + n) for n in range(50)] for step in range(8)]
    checks = as_checks(lambda attempt: attempt.answer == "Done.")
    api = serve([held, *steps, "Done."], [pad], checks=checks)
    run = api.start()
    with socket.create_connection(("127.0.0.1", urlsplit(api.url).port)) as slow:
        head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        slow.sendall(f"GET /api/runs/{run}/events HTTP/1.0\r\n{head}\r\n".encode())
        assert slow.recv(12) == b"HTTP/1.1 200"
        held.released.set()
        assert api.rested(run)["status"] == "passed"
        ids = [line[4:-1].decode() for line in slow.makefile("rb") if line.startswith(b"id: ")]
    assert ids == [id for id, _ in api.events(run)]
    assert len(ids) > 800
