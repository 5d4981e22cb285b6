"""Saying once what an install lacks. It goes without what has no wheel for the machine."""

import contextlib
import sys
from importlib.util import find_spec

_LOST_WITHOUT = {
    "nono_py": "This install has no nono-py, so commands are sandboxed only if bubblewrap works.",
    "xllamacpp": "This install has no embedded model, so a run needs --model or --worker.",
}


def say_what_is_missing() -> None:
    for module, loss in _LOST_WITHOUT.items():
        if find_spec(module):
            continue
        from untildone.home import data_folder

        with contextlib.suppress(OSError):  # the command itself reports a folder that it needs
            said = data_folder() / f"without-{module}"
            if not said.exists():
                print(f"untildone: {loss}", file=sys.stderr)
                said.parent.mkdir(0o700, parents=True, exist_ok=True)
                said.touch()
