import asyncio
import subprocess
import sys

import pytest

from untildone.sandbox import monty


def test_endless_code_is_stopped_and_the_next_runs():
    _, error = monty.evaluate("while True: pass", seconds=0.05)
    assert "TimeoutError" in monty.explain(error)
    assert monty.evaluate("print('a'); 1 + 1") == ("a\n", 2)


def test_flood_of_output_is_stopped_and_harms_no_later_code():
    for code in ("while True: print('x' * 1000)", "print('x' * 1_000_001)"):
        printed, _ = monty.evaluate(code, seconds=100)
        assert 10**6 < len(printed) < 2 * 10**6
        assert monty.evaluate("1 + 1") == ("", 2)


def test_killed_workers_are_not_blamed_on_the_code(kill_sandboxes):
    kill_sandboxes(monty.MOST_KILLED)
    assert monty.evaluate("1 + 1") == ("", 2)


async def test_more_tasks_than_workers_all_get_their_turn():
    def square(n):
        return monty.in_session(lambda session: session.feed_run(f"{n} ** 2"), limits={})

    assert await asyncio.gather(*map(square, range(50))) == [n * n for n in range(50)]


@pytest.mark.parametrize("slow_exit", [False, True])
def test_process_exits_cleanly_even_while_code_runs(slow_exit):
    script = (
        "import atexit, threading, time; from untildone.sandbox import monty\n"
        "spin = lambda: monty.evaluate('while True: pass', seconds=100)\n"
        "spinning = threading.Thread(target=spin, daemon=True)\n"
        f"if {slow_exit}: atexit.register(spinning.join)\n"  # gives it the time to try again
        "spinning.start()\n"
        "while not monty._busy: time.sleep(0.01)\n"
        "print(monty.evaluate('2'))"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "('', 2)\n", "")
