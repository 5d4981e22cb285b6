"""The base install's dependencies, without those that would need a compiler here.

An environment marker cannot tell musl (Alpine) from glibc, so that is decided when untildone is
built. The lists are in pyproject.toml.
"""

import os
import sys
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags
from packaging.requirements import Requirement


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        compiled = list(self.config["sandbox"])
        if os.environ.get("UNTILDONE_EMBEDDED") != "0":
            compiled += metadata["optional-dependencies"]["embedded"]
        if sys.platform == "linux" and not any("manylinux" in tag for tag in tags.platform_tags()):
            compiled = []
        metadata["dependencies"] = [*self.config["everywhere"], *map(self._marked, compiled)]

    def _marked(self, line: str) -> str:
        joint = " and" if Requirement(line).marker else ";"
        return f"{line}{joint} {self.config['with-wheels']}"
