import os

import pytest


def need(found, reason):
    """Users may lack a server or a browser. CI must not."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found
