"""Where untildone keeps things on this machine."""

import os
from pathlib import Path


def data_folder() -> Path:
    """Holds the journal and the workspaces' snapshots."""
    if home := os.environ.get("UNTILDONE_HOME"):
        return Path(home).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("untildone").resolve()


def cache_folder() -> Path:
    """Holds model files, and whatever else can be made again."""
    import platformdirs

    return platformdirs.user_cache_path("untildone")
