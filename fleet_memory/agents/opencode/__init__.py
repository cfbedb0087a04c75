"""OpenCode. The hook loads this module, so import nothing more at its top."""

from fleet_memory.agents.agent import Agent, HookDialect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.opencode.reader import OpenCodeReader


class _Plugin(HookDialect):
    """It runs the hook program, and speaks the usual dialect to it."""

    owns_file = True

    def file_text(self, handlers: "dict[str, dict[str, Any]]") -> str:
        import json
        from importlib.resources import files

        text = files(__name__).joinpath("plugin.js").read_text()
        return text.replace("HANDLERS = {}", f"HANDLERS = {json.dumps(handlers, indent=2)}")


class OpenCode(Agent):
    """The open-source coding agent."""

    name = "opencode"
    title = "OpenCode"
    home = "~/.config/opencode"
    home_variable = "OPENCODE_CONFIG_DIR"
    transcript_folders = ()
    settings_file = "plugins/harness-policy.js"
    database = r"opencode(-[\w.-]+)?\.db"
    program = r"\.?opencode(\.exe)?"
    after_install = "Restart OpenCode, which loads its plugins when it starts."
    hook = _Plugin()

    def reader(self) -> "type[OpenCodeReader]":
        from fleet_memory.agents.opencode.reader import OpenCodeReader

        return OpenCodeReader

    def folder(self) -> "Path":
        import os

        from fleet_memory.agents.folders import xdg_folder

        return super().folder() if os.environ.get(self.home_variable) else xdg_folder("CONFIG") / "opencode"

    def sources(self) -> "list[Path]":
        """A build that is no release keeps a database of its own."""
        from fleet_memory.agents.folders import xdg_folder

        folder = xdg_folder("DATA") / "opencode"
        return [folder / "opencode.db", *sorted(folder.glob("opencode-*.db"))]

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        from fleet_memory.agents.opencode.messages import remarks_in

        return remarks_in(line)
