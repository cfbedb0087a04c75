"""Claude Code. The hook loads this module, so import nothing more at its top."""

from fleet_memory.agents.agent import Agent, HookDialect, OneShotCommand

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from fleet_memory.agents.claude_code.reader import ClaudeCodeReader
    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.hook_settings import InstalledHook, Obstacle


class _Hook(HookDialect):
    project_variable = "CLAUDE_PROJECT_DIR"

    def is_foreign(self, given: "dict[str, Any]") -> bool:
        """Cursor names itself, and others give a time. Should it add one, its transcript still tells."""
        if "cursor_version" in given or ("conversation_id" in given and "generation_id" in given):
            return True
        path = str(given.get("transcript_path"))
        is_own = "/projects/" in path and path.endswith(f"/{given.get('session_id')}.jsonl")
        return "timestamp" in given and not is_own

    def refusal(self, event: str, for_model: str, for_user: str, halts: bool) -> dict[str, object]:
        answer = super().refusal(event, for_model, for_user, halts)
        if answer and halts and event != "UserPromptSubmit":
            answer |= {"continue": False, "stopReason": for_user}
        return answer

    def failing_closed(self, handler: "dict[str, Any]") -> "dict[str, Any]":
        return handler | {"onFailure": "block"}

    def objection(self, event: str, answer: dict[str, str]) -> dict[str, object]:
        if answer["level"] != "ask":
            return super().objection(event, answer)
        # Where nobody can be asked, as with `-p`, the model gets this reason.
        question = {"permissionDecision": "ask", "permissionDecisionReason": answer["for_model"]}
        advice = {"additionalContext": answer["briefing"]} if answer.get("briefing") else {}
        return {"hookSpecificOutput": {"hookEventName": event, **question, **advice}}


class _OneShot(OneShotCommand):
    example_model = "sonnet"

    def words(self, mcp_server: str, *, reads_files: bool) -> tuple[str, ...]:
        return (
            *("claude", "-p"),
            *("--model", "{model}"),
            *("--max-budget-usd", "{max_cost_usd}"),
            *("--mcp-config", "{mcp_config}", "--strict-mcp-config"),
            *("--tools", "Read,Grep,Glob" if reads_files else ""),
            # `-p` asks for no trust, and would run the hooks that a checkout's own settings name.
            *("--setting-sources", "user"),
            *("--allowedTools", f"mcp__{mcp_server}"),
            *("--permission-mode", "dontAsk"),
            "--no-session-persistence",
        )


class ClaudeCode(Agent):
    """Anthropic's coding agent."""

    name = "claude-code"
    title = "Claude Code"
    home = "~/.claude"
    home_variable = "CLAUDE_CONFIG_DIR"
    transcript_folders = ("projects",)
    settings_file = "settings.json"
    managed_file = "/etc/claude-code/managed-settings.json"
    managed_file_on_mac = "/Library/Application Support/ClaudeCode/managed-settings.json"
    side_files = ("history", "subagents/.*/journal")
    program = r"claude(\.exe)?|claude/versions/[^/]+|claude-code/cli\.m?js"
    after_install = "Restart Claude Code sessions that are open, to be sure that they use it."
    hook = _Hook()
    one_shot = _OneShot()

    def reader(self) -> "type[ClaudeCodeReader]":
        from fleet_memory.agents.claude_code.reader import ClaudeCodeReader

        return ClaudeCodeReader

    def managed_files(self) -> "list[Path]":
        (main,) = super().managed_files()
        return [main, *sorted(main.with_suffix(".d").glob("*.json"))]

    def hook_obstacles(self, hooks: "list[InstalledHook]", projects: "list[Path]") -> "list[Obstacle]":
        from fleet_memory.agents.claude_code.settings import obstacles

        return list(obstacles(self.folder() / self.settings_file, self.managed_files(), hooks, projects))

    def subagent_transcripts(self, transcript: "Path", subagent: str = "") -> "list[Path]":
        top = transcript.with_suffix("") / "subagents"
        folders = top, *sorted(top.glob("workflows/*"))
        if subagent:
            return [folder / f"agent-{subagent}.jsonl" for folder in folders]
        return [path for folder in folders for path in folder.glob("agent-*.jsonl")]

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        from fleet_memory.agents.claude_code.conversation import remarks_in

        return remarks_in(line)

    def model_in(self, line: object) -> str | None:
        match line:
            case {"type": "assistant", "message": {"model": str(model)}} if model != "<synthetic>":
                return model
        return None

    def version_in(self, line: object) -> str | None:
        match line:
            case {"sessionId": _, "version": str(version)}:
                return version
        return None
