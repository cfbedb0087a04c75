"""Crush. The hook loads this module, so import nothing more at its top."""

from fleet_memory.agents.agent import Agent, HookDialect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.crush.reader import CrushReader


class _NoHook(HookDialect):
    events = {}


class Crush(Agent):
    """Charm's coding agent. It is read, and has no hook of ours."""

    name = "crush"
    title = "Crush"
    home = "~/.local/share/crush"
    home_variable = "CRUSH_GLOBAL_DATA"
    transcript_folders = ()
    settings_file = ""
    database = r"crush\.db"
    program = "crush"
    hook = _NoHook()

    def reader(self) -> "type[CrushReader]":
        from fleet_memory.agents.crush.reader import CrushReader

        return CrushReader

    def folder(self) -> "Path":
        return self.sources()[0].parent

    def sources(self) -> "list[Path]":
        from fleet_memory.agents.crush.projects import list_file

        return [list_file()]

    def databases_listed_in(self, file: "Path") -> "list[Path] | None":
        from fleet_memory.agents.crush.projects import projects_in

        projects = projects_in(file)
        return None if projects is None else [*projects]

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        from fleet_memory.agents.crush.messages import remarks_in

        return remarks_in(line)
