"""Copilot CLI. The hook loads this module, so import nothing at its top that the hook does not."""

import os

from fleet_memory.agents.agent import OUR_WORDS, Agent, HookDialect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.copilot_cli.reader import CopilotCliReader
    from fleet_memory.agents.hook_settings import InstalledHook, Obstacle

_KEYS = {
    "sessionId": "session_id",
    "toolName": "tool_name",
    "toolArgs": "tool_input",
    "agentId": "agent_id",
    "parentAgentId": "parent_agent_id",
    "transcriptPath": "transcript_path",
}
_EVENT_OF_KEY = {
    "toolName": "PreToolUse",
    "stopReason": "Stop",
    "prompt": "UserPromptSubmit",
    "source": "SessionStart",
}
"""Its own form of input names no event."""
_OWN_TOOLS = {
    "Bash": "bash",
    "Read": "view",
    "Write": "create",
    "Edit": "edit",
    "Grep": "grep",
    "Glob": "glob",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search",
    "AskUserQuestion": "ask_user",
    "TodoWrite": "update_todo",
    "Agent": "task",
}
"""By the names that it gives to a hook from another agent's settings."""


class _Hook(HookDialect):
    """It cannot halt a turn. Text for the person goes on a line of its own."""

    events = {
        "SessionStart": "sessionStart",
        "UserPromptSubmit": "userPromptSubmitted",
        "PreToolUse": "preToolUse",
        "Stop": "agentStop",
    }
    owns_file = refuses_on_any_failure = True
    project_variable = "COPILOT_PROJECT_DIR"

    def handler(self, command: str, seconds: int) -> "dict[str, Any]":
        return {"type": "command", "command": command, "timeoutSec": seconds}

    def file_text(self, handlers: "dict[str, dict[str, Any]]") -> str:
        import json

        hooks = {event: [handler] for event, handler in handlers.items()}
        return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"

    def claims(self, given: "dict[str, Any]") -> bool:
        """The variable alone may be inherited. It names its transcript only at a turn's end."""
        path = str(given.get("transcript_path", "/events.jsonl"))
        return "COPILOT_CLI" in os.environ and "session_id" in given and path.endswith("/events.jsonl")

    def shared_input(self, given: "dict[str, Any]") -> "dict[str, Any]":
        shared = {_KEYS.get(key, key): value for key, value in given.items()}
        if "sessionId" in given:
            shared["hook_event_name"] = next((e for key, e in _EVENT_OF_KEY.items() if key in given), "")
        elif isinstance(tool := given.get("tool_name"), str):
            shared["tool_name"] = _OWN_TOOLS.get(tool, tool)
        if shared.get("hook_event_name") == "UserPromptSubmit" and (
            shared.get("agent_id") or str(shared.get("prompt")).startswith(OUR_WORDS)
        ):
            return {"hook_event_name": ""}  # A subagent's task, or the agent was sent back.
        if isinstance(text := shared.get("tool_input"), str):
            shared["tool_input"] = {"input": text}
        session = shared["session_id"] = shared.get("parent_agent_id") or shared.get("session_id")
        if isinstance(session, str) and "/" not in session:
            home = os.path.expanduser(os.environ.get(CopilotCli.home_variable) or CopilotCli.home)  # noqa: PTH111
            shared.setdefault("transcript_path", f"{home}/session-state/{session}/events.jsonl")
        return shared

    def printed(self, answer: dict[str, object]) -> list[dict[str, object]]:
        rest = {key: value for key, value in answer.items() if key != "systemMessage"}
        note = answer.get("systemMessage")
        return [{"type": "progress", "message": note}, rest] if note else [rest]

    def refusal(self, event: str, for_model: str, for_user: str, halts: bool) -> dict[str, object]:
        if event != "PreToolUse":
            return super().refusal(event, for_model, for_user, halts)
        return {"permissionDecision": "deny", "permissionDecisionReason": for_model, **self.warning(for_user)}

    def objection(self, event: str, answer: dict[str, str]) -> dict[str, object]:
        """Where nobody can be asked, it denies."""
        if answer["level"] != "ask":
            return super().objection(event, answer)
        advice = self.briefing(event, answer["briefing"]) if answer.get("briefing") else {}
        return {"permissionDecision": "ask", "permissionDecisionReason": answer["for_model"], **advice}

    def briefing(self, event: str, text: str) -> dict[str, object]:
        return {"additionalContext": text}


class CopilotCli(Agent):
    """GitHub's coding agent."""

    name = "copilot-cli"
    title = "Copilot CLI"
    home = "~/.copilot"
    home_variable = "COPILOT_HOME"
    transcript_folders = ("session-state",)
    settings_file = "hooks/harness-policy.json"
    other_files = r"/session-state/(\.session-|[0-9a-f-]{36}/(?!events\.jsonl))"
    program = r"copilot|@github/copilot/(index|npm-loader)\.js"
    after_install = "Restart Copilot CLI sessions that are open."
    hook = _Hook()

    def reader(self) -> "type[CopilotCliReader]":
        from fleet_memory.agents.copilot_cli.reader import CopilotCliReader

        return CopilotCliReader

    def hook_obstacles(self, hooks: "list[InstalledHook]", projects: "list[Path]") -> "list[Obstacle]":
        from fleet_memory.agents.hook_settings import Obstacle, settings_in

        files = [self.settings_path(), self.folder() / "settings.json"]
        files += [each / f".github/copilot/settings{end}.json" for each in projects for end in ("", ".local")]
        return [
            Obstacle(f"{file} has disableAllHooks, so Copilot CLI does not call the hook", "remove that key")
            for file in files
            if settings_in(file).get("disableAllHooks") is True
        ]

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        from fleet_memory.agents.copilot_cli.lines import remarks_in

        return remarks_in(line)

    def model_in(self, line: object) -> str | None:
        match line:
            case {"type": "assistant.message", "data": {"model": str(model)}, **rest} if (
                "agentId" not in rest
            ):
                return model
        return None

    def version_in(self, line: object) -> str | None:
        match line:
            case {"type": "session.start", "data": {"copilotVersion": str(version)}}:
                return version
        return None
