"""The scripts that a command runs. Whoever can change those decides its exit code."""

import posixpath
import re
from collections.abc import Callable

_RUNS = re.compile(
    r"""(?:^|[;&|(\n]|":\s*")\s*[@-]?(?:\w+=\S*\s+)*(?P<program>[\w./-]*/[\w.-]+)"""
    r"|(?:\b(?:(?:ba|z|da)?sh|python[\d.]*|node|ruby|perl|php|tsx|bats|source|include)|(?<!\S)\.)"
    r"""(?:\s+-[\w-]+)*\s+["']?(?P<script>[\w./-]+)"""
    r"""|(?<!\S)(?:-c|-f|-p|-r|--config|--require|--import)[ =]["']?(?P<setting>[\w./-]+)"""
    r"""|(?:setupFiles\w*|globalSetup)\W+(?:rootDir>/)?(?P<setup>[\w./-]+)"""
)
_IMPLIED = {
    r"\bg?make\b": ("Makefile", "makefile", "GNUmakefile"),
    r"\b(npm|yarn|pnpm|jest)\b": ("package.json",),
    r"\b(jest|vitest)\b": tuple(
        f"{n}.config.{e}" for n in ("jest", "vitest") for e in ("js", "ts", "mjs", "cjs")
    ),
}
# Further down, a program that is run may well be the very one under test.
_HELPER = re.compile(r"\.(sh|mk|ini|cfg|toml|json)$|test|check|setup|config|run", re.I)


def scripts_of(command: str, read: Callable[[str], str]) -> set[str]:
    """Paths from the workspace. `read` gives a file's text, or nothing if it is not there."""
    found: set[str] = set()
    waiting = [command]
    while waiting:
        text = waiting.pop()
        names = [name for match in _RUNS.finditer(text) for name in match.groups() if name]
        names = [name for name in names if text is command or _HELPER.search(name)]
        names += [
            file for word, files in _IMPLIED.items() if re.search(word, text) for file in files
        ]
        folders = ["", *re.findall(r"(?:\bcd|\s-C)\s+([\w./-]+)", text)]
        for name in names:
            for path in (
                posixpath.normpath(posixpath.join(f, name + end))
                for f in folders
                for end in ("", ".py")
            ):
                if path not in found and (script := read(path)):
                    found.add(path)
                    waiting += [] if path.endswith(".py") else [script]
    return found
