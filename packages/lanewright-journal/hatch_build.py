"""Take the source from the main package. A source distribution has its own copy."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        if not Path(self.root, "lanewright_journal").exists():
            source = Path(self.root).parents[1] / "src" / "lanewright" / "journal"
            build_data["force_include"][str(source)] = "lanewright_journal"
