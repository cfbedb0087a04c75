"""Gemini CLI. The hook loads this module, so import nothing more at its top."""

from fleet_memory.agents.agent import AFTER_CALL, OUR_WORDS, Agent, HookDialect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.gemini_cli.reader import GeminiCliReader
    from fleet_memory.agents.hook_settings import InstalledHook, Obstacle


class _Hook(HookDialect):
    """Its `ask` is not used: the hook cannot tell whether anybody is there to answer."""

    events = {
        "SessionStart": "SessionStart",
        "UserPromptSubmit": "BeforeAgent",
        "PreToolUse": "BeforeTool",
        AFTER_CALL: "AfterTool",
        "Stop": "AfterAgent",
    }
    refuses_on_any_failure = True
    project_variable = "GEMINI_PROJECT_DIR"

    def handler(self, command: str, seconds: int) -> "dict[str, Any]":
        return {"name": "harness-policy", "type": "command", "command": command, "timeout": seconds * 1000}

    def shared_input(self, given: "dict[str, Any]") -> "dict[str, Any]":
        match given:
            case {"hook_event_name": "BeforeAgent", "prompt": str(prompt)} if prompt.startswith(OUR_WORDS):
                return {"hook_event_name": ""}  # It was sent back, so the turn is the same.
            case {"hook_event_name": "AfterTool"}:
                return {"hook_event_name": AFTER_CALL, "session_id": given.get("session_id")}
            case {"mcp_context": {"server_name": str(server), "tool_name": str(tool)}}:
                # The rest of that context is the server's command line.
                given = given | {"tool_name": f"mcp__{server}__{tool}", "mcp_context": None}
        return super().shared_input(given)

    def refusal(self, event: str, for_model: str, for_user: str, halts: bool) -> dict[str, object]:
        if event != "PreToolUse":
            return super().refusal(event, for_model, for_user, halts)
        denial: dict[str, object] = {"decision": "deny", "reason": for_model}
        # The reason for a halt becomes the call's result, which the model reads.
        return (
            denial | {"continue": False, "stopReason": for_model} | self.warning(for_user)
            if halts
            else denial
        )

    def briefing(self, event: str, text: str) -> dict[str, object]:
        return super().briefing(self.events[event], text)


class GeminiCli(Agent):
    """Google's coding agent."""

    name = "gemini-cli"
    title = "Gemini CLI"
    home = "~/.gemini"
    home_variable = "GEMINI_CLI_HOME"
    transcript_folders = ("tmp",)
    settings_file = "settings.json"
    other_files = r"/\.gemini/tmp/[^/]+/(?!chats(/|$))"
    document = r"chats/session-[^/]*\.json"
    program = r"gemini|gemini-cli/(bundle/gemini|dist/index)\.js"
    after_install = (
        "Restart Gemini CLI sessions that are open. It runs no hook in a folder that you distrust."
    )
    hook = _Hook()

    def reader(self) -> "type[GeminiCliReader]":
        from fleet_memory.agents.gemini_cli.reader import GeminiCliReader

        return GeminiCliReader

    def folder(self) -> "Path":
        """Its variable stands for the user's home."""
        import os

        return super().folder() / ".gemini" if os.environ.get(self.home_variable) else super().folder()

    def hook_obstacles(self, hooks: "list[InstalledHook]", projects: "list[Path]") -> "list[Obstacle]":
        from fleet_memory.agents.hook_settings import Obstacle, settings_in, table

        found = []
        for file in dict.fromkeys(
            [self.settings_path(), *(each / ".gemini/settings.json" for each in projects)]
        ):
            switches = table(settings_in(file), "hooksConfig")
            if switches.get("enabled") is False:
                found.append(
                    Obstacle(f"{file} switches Gemini CLI's hooks off", "remove hooksConfig.enabled")
                )
            elif isinstance(names := switches.get("disabled"), list) and "harness-policy" in names:
                found.append(Obstacle(f"{file} disables the hook", "take it out of hooksConfig.disabled"))
        return found

    def subagent_transcripts(self, transcript: "Path", subagent: str = "") -> "list[Path]":
        """They lie in a folder named for the session, whose first eight characters end its file's name."""
        from glob import escape

        return sorted(transcript.parent.glob(f"{escape(transcript.stem[-8:])}*/*.jsonl"))

    def document_lines(self, document: object) -> "Iterable[object]":
        from fleet_memory.agents.gemini_cli.lines import document_lines

        return document_lines(document)

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        from fleet_memory.agents.gemini_cli.lines import remarks_in

        return remarks_in(line)

    def model_in(self, line: object) -> str | None:
        match line:
            case {"type": "gemini", "model": str(model)}:
                return model
        return None
