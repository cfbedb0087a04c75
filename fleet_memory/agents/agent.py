"""What the product needs to know of a coding agent.

The hook loads this module, the table and its agent's `__init__.py` before every tool call. So they import
nothing at their top but one another, not even `typing`, and an agent imports its reader only when asked.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from pathlib import Path
    from typing import Any

    from fleet_memory.agents.base import BaseReader
    from fleet_memory.agents.conversation import Remark
    from fleet_memory.agents.hook_settings import InstalledHook, Obstacle

HOOK_EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop")
"""The events by their shared names, which all code outside an agent's folder uses."""
AFTER_CALL = "PostToolUse"
"""An event for an agent that takes no advice before a call. Its hook keeps the advice until then."""
OUR_WORDS = "The harness-policy rule "
"""How all that a rule tells an agent begins."""
CLOSING_SHELL = ("trap '' TERM; ", " || exit 2")
"""Around a command, it makes any failure a refusal. A stop must not end the shell before the answer."""


class HookDialect:
    """How an agent's hook speaks. An agent overrides what it does otherwise."""

    events: "Mapping[str, str]" = dict(zip(HOOK_EVENTS, HOOK_EVENTS, strict=True))
    """Those that it has, each with its own name for it."""
    is_grouped = True
    """Whether its settings list an event's handlers in groups, `{"hooks": [handler]}`, and not directly."""
    owns_file = False
    """Whether the settings file is ours alone, such as a plugin. `file_text` then gives it."""
    refuses_on_any_failure = False
    """Whether it takes any exit code but 0 for a refusal, such as that for a missing program."""
    project_variable = ""
    """The variable, if any, in which a hook gets the folder where the session began."""
    script_tool = script_part = ""
    """A tool that runs a script as one call, and how the ids begin under which its parts reach the hook."""

    def handler(self, command: str, seconds: int) -> "dict[str, Any]":
        """The entry of its settings that runs a shell command."""
        return {"type": "command", "command": command, "timeout": seconds}

    def file_text(self, handlers: "dict[str, dict[str, Any]]") -> str:
        """For handlers by its own event names. It holds those names, and each command as a JSON string."""
        raise NotImplementedError

    def shared_input(self, given: "dict[str, Any]") -> "dict[str, Any]":
        """What it gave the hook, with the keys of `HookInput` and the event's shared name.

        Input that has those already, as a trial's has, must keep its meaning. An empty event is not judged.
        """
        for shared, own in self.events.items():
            if own != shared and own == given.get("hook_event_name"):
                return given | {"hook_event_name": shared}
        return given

    def is_foreign(self, given: "dict[str, Any]") -> bool:
        """Whether this comes from another program, which runs the hooks of this agent's settings."""
        return False

    def claims(self, given: "dict[str, Any]") -> bool:
        """Whether this agent sent what came through another's settings."""
        return False

    def printed(self, answer: dict[str, object]) -> list[dict[str, object]]:
        """The lines that give an answer."""
        return [answer]

    def refusal(self, event: str, for_model: str, for_user: str, halts: bool) -> dict[str, object]:
        """What to print, or nothing to refuse by exit code. `halts` asks to end the turn too, if it can."""
        if event == "PreToolUse":
            denial = {"permissionDecision": "deny", "permissionDecisionReason": for_model}
            return {"hookSpecificOutput": {"hookEventName": event, **denial}}
        if event == "Stop":
            return {"decision": "block", "reason": for_model}
        if event == "UserPromptSubmit":
            return {"decision": "block", "reason": for_user}
        return self.warning(for_user) if event == "SessionStart" else {}

    def objection(self, event: str, answer: dict[str, str]) -> dict[str, object]:
        """What to print for the service's answer at the level `ask` or `deny`. The session goes on.

        Here `ask` is a denial too, which is right for an agent that cannot ask.
        """
        refusal = self.refusal(event, answer["for_model"], "", halts=False)
        return refusal | self.warning(answer["for_user"]) if answer.get("for_user") else refusal

    def failing_closed(self, handler: "dict[str, Any]") -> "dict[str, Any]":
        """The entry of its settings, changed so that it also refuses when the program cannot be run."""
        return handler | {"command": handler["command"].join(CLOSING_SHELL)}

    def briefing(self, event: str, text: str) -> dict[str, object]:
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    def warning(self, text: str) -> dict[str, object]:
        return {"systemMessage": text}

    def as_transcribed(self, tool: str, arguments: "dict[str, Any]") -> "tuple[str, dict[str, Any]]":
        """A hooked call's tool and arguments, as the agent's transcript will give them."""
        return tool, arguments


class OneShotCommand:
    """A ready-made `command` for a one-shot, with its placeholders. The prompt is on standard input."""

    example_model: str

    def words(self, mcp_server: str, *, reads_files: bool) -> tuple[str, ...]:
        """It may use the tools of that MCP server, and no others but those that read files."""
        raise NotImplementedError


class Agent:
    """One coding agent: its names, its files, its process, and the way to its reader."""

    name: str
    """As commands take it, and events give it in `adapter`."""
    title: str
    """As people write it."""
    home: str
    home_variable: str
    """Its own folder, and the variable that moves it."""
    transcript_folders: tuple[str, ...]
    settings_file: str
    """Both lie in its own folder. The hook is installed in that file."""
    managed_file = managed_file_on_mac = ""
    """Where whoever manages the machine can put hooks that no user or project can switch off."""
    side_files: tuple[str, ...] = ()
    """Patterns for the `.jsonl` files, less that ending, that it keeps beside its transcripts."""
    other_files: str = ""
    """A pattern for the paths in those folders that are no sessions, such as copies of the user's files."""
    database: str = ""
    """A pattern for the end of the path of a SQLite file with its sessions, for a `DatabaseReader`."""
    document: str = ""
    """The same for a session that is one JSON document, written anew at each change."""
    program: str
    """A pattern for the end of the path of its executable or script."""
    after_install: str
    """What the user must do before the hook takes effect."""
    hook = HookDialect()
    one_shot: OneShotCommand | None = None

    def reader(self) -> "type[BaseReader[Any, Any]]":
        raise NotImplementedError

    def folder(self) -> "Path":
        import os
        from pathlib import Path

        return Path(os.environ.get(self.home_variable) or self.home).expanduser()

    def sources(self) -> "list[Path]":
        """The folders and files to read or follow for all its sessions. They need not exist."""
        return [self.folder() / name for name in self.transcript_folders]

    def databases_listed_in(self, file: "Path") -> "list[Path] | None":
        """None unless the file is its list of them. It may raise OSError or ValueError."""
        return None

    def document_lines(self, document: object) -> "Iterable[object]":
        """A decoded `document` as the lines that its reader takes. It may raise ValueError.

        Reading goes on where it stopped if the earlier lines are as they were, and else from the top.
        """
        raise NotImplementedError

    def settings_path(self) -> "Path":
        return self.folder().absolute() / self.settings_file

    def managed_files(self) -> "list[Path]":
        """The main one first."""
        import sys
        from pathlib import Path

        file = (sys.platform == "darwin" and self.managed_file_on_mac) or self.managed_file
        return [Path(file)] if file else []

    def hook_obstacles(self, hooks: "list[InstalledHook]", projects: "list[Path]") -> "list[Obstacle]":
        """What in its settings, and in those of these projects, keeps it from calling our `hooks`."""
        return []

    def subagent_transcripts(self, transcript: "Path", subagent: str = "") -> "list[Path]":
        """Where a subagent's file may lie, if a hook gives only the session's. Unnamed, those of all."""
        return []

    def remarks_in(self, line: bytes) -> "Iterable[Remark]":
        """What is said and done on a line of its transcript. It may raise BadLineError."""
        return ()

    def model_in(self, line: object) -> str | None:
        """The model that a decoded line of its transcript names. What a model says does not count."""
        return None

    def version_in(self, line: object) -> str | None:
        """The version of its program that a decoded line of its transcript names."""
        return None
