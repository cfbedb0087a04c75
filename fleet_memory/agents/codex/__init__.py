"""Codex. The hook loads this module, so import nothing more at its top."""

from fleet_memory.agents.agent import Agent, HookDialect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from fleet_memory.agents.codex.reader import CodexReader
    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.hook_settings import InstalledHook, Obstacle


class _Hook(HookDialect):
    """It cannot halt: Codex takes `continue` and `stopReason` for a failed hook, and runs the call."""

    script_tool, script_part = "exec", "exec-"

    def as_transcribed(self, tool: str, arguments: "dict[str, Any]") -> "tuple[str, dict[str, Any]]":
        if tool == "apply_patch":
            return tool, {"input": arguments.get("command") or arguments.get("input")}
        return "exec_command" if tool == "Bash" else tool, arguments


class Codex(Agent):
    """OpenAI's coding agent."""

    name = "codex"
    title = "Codex"
    home = "~/.codex"
    home_variable = "CODEX_HOME"
    transcript_folders = ("sessions", "archived_sessions")
    settings_file = "hooks.json"
    managed_file = "/etc/codex/requirements.toml"
    side_files = ("history", "session_index")
    program = r"codex(\.js|-(x86_64|aarch64)-[\w-]+)?"
    after_install = "Codex skips a new or changed hook until you trust it: run /hooks in Codex."
    hook = _Hook()

    def reader(self) -> "type[CodexReader]":
        from fleet_memory.agents.codex.reader import CodexReader

        return CodexReader

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        from fleet_memory.agents.codex.conversation import remarks_in

        return remarks_in(line)

    def hook_obstacles(self, hooks: "list[InstalledHook]", projects: "list[Path]") -> "list[Obstacle]":
        from fleet_memory.agents.codex.settings import obstacles

        return list(obstacles(self.folder() / "config.toml", self.managed_files()[0], hooks))

    def model_in(self, line: object) -> str | None:
        match line:
            case {"type": "turn_context", "payload": {"model": str(model)}}:
                return model
        return None

    def version_in(self, line: object) -> str | None:
        match line:
            case {"type": "session_meta", "payload": {"cli_version": str(version)}}:
                return version
        return None
