"""Finding the failures in a command's output."""

import re

ROOM = 4_000
_FAILURE = re.compile(
    r"^\s*(not ok\b|E {2,}|--- FAIL|[✗✖×✕●] |Traceback \(|\d+\) )|\bFAIL(ED|URE)?\b|\bERROR\b"  # noqa: RUF001
    r"|\w(Error|Exception)\b|(?i:\b(error(\[\w+\]| TS\d+)?|fatal|panic|failure):|"
    r"panicked at|\bassertion failed)|(?<!\b0 )\bfailed\b|^\S+:\d+:\d+: "
)
_FINE = re.compile(r"^\s*(ok\b|[✓✔] |--- PASS|=== RUN)|\bPASSED\b|\.\.\. ok$")
_LINES_BEFORE, _LINES_AFTER = 1, 6
_LONGEST_LINE = 400


def failures_in(output: str, room: int = ROOM) -> str:
    """About `room` characters: the lines that report failures, and the end, where totals stand."""
    if len(output := output.strip()) <= room:
        return output
    lines = [line[:_LONGEST_LINE] for line in output.splitlines()]
    failing = [
        n for n, line in enumerate(lines) if _FAILURE.search(line) and not _FINE.search(line)
    ]
    kept: set[int] = set()

    def keep(numbers: list[int], room: int) -> int:
        for number in numbers:
            if 0 <= number < len(lines) and number not in kept:
                if len(lines[number]) >= room:
                    break
                kept.add(number)
                room -= len(lines[number]) + 1
        return room

    from_the_end = list(reversed(range(len(lines))))
    left = keep(failing, room // 2) + keep(from_the_end[:10], room // 4) + room // 4
    left = keep(
        [n + step for n in failing for step in range(-_LINES_BEFORE, _LINES_AFTER + 1)], left
    )
    keep(from_the_end, left if not failing else 0)
    return "\n".join(
        lines[n] if n - 1 in kept or n == 0 else f"[...]\n{lines[n]}" for n in sorted(kept)
    )
