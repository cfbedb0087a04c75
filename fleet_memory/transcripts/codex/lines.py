"""The parts of a Codex line that matter. Everything else is skipped while decoding."""

from typing import Any

from msgspec import Struct


class Git(Struct, gc=False):
    branch: str | None = None
    repository_url: str | None = None


class Spawn(Struct, gc=False):
    parent_thread_id: str = ""


class Subagent(Struct, gc=False):
    thread_spawn: Spawn | None = None


class Source(Struct, gc=False):
    subagent: Subagent | str | None = None


class Usage(Struct, gc=False):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0


class Info(Struct, gc=False):
    total_token_usage: Usage | None = None
    last_token_usage: Usage | None = None


class Text(Struct, gc=False):
    text: str = ""


class Action(Struct, gc=False):
    """What a `local_shell_call` runs."""

    command: list[str] = []
    working_directory: str | None = None


class Report(Struct, gc=False):
    """How a command, a patch or an MCP call ended: an `…_end` event, or a paginated file's item."""

    type: str = ""
    id: str | None = None
    status: str | None = None
    command: list[str] | str = []
    cwd: str | None = None
    exit_code: int | None = None
    aggregated_output: str | None = None
    success: bool | None = None
    changes: dict[str, Any] = {}
    result: Any = None


class Payload(Report, gc=False):
    session_id: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    source: Source | str | None = None
    history_mode: str | None = None
    git: Git | None = None
    turn_id: str | None = None
    error: Any = None
    info: Info | None = None
    item: Report | None = None
    call_id: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: str | dict[str, Any] = ""
    input: str = ""
    action: Action | None = None
    output: str | list[Text] | dict[str, Any] | None = None


class Line(Struct, gc=False):
    timestamp: str = ""
    type: str = ""
    payload: Payload | None = None
