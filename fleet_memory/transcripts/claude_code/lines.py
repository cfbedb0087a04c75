"""The parts of a Claude Code line that matter. Everything else is skipped while decoding."""

from typing import Any

from msgspec import Struct


class Text(Struct, gc=False):
    text: str = ""


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    is_error: bool | None = None
    content: str | list[Text] | None = None


class Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class Message(Struct, gc=False):
    id: str = ""
    content: str | list[Block] = ""
    stop_reason: str | None = None
    usage: Usage | None = None


class Details(Struct, rename="camel", gc=False):
    """The `toolUseResult` of a shell call."""

    interrupted: bool = False
    background_task_id: str | None = None


class Nested(Struct, rename="camel", gc=False):
    """A subagent's line, as a `progress` line of its parent repeats it."""

    type: str = ""
    timestamp: str = ""
    uuid: str = ""
    message: Message | None = None
    tool_use_result: Details | str | list[Any] | None = None


class Progress(Struct, gc=False):
    type: str = ""
    message: Nested | str | None = None


class Source(Struct, rename="camel", gc=False):
    kind: str = ""
    session_id: str = ""
    message_uuid: str = ""


class Attachment(Struct, rename="camel", gc=False):
    type: str = ""
    command_mode: str = ""


class Line(Nested, rename="camel", gc=False):
    subtype: str = ""
    session_id: str = ""
    cwd: str = ""
    git_branch: str | None = None
    is_sidechain: bool = False
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    origin: Source | None = None
    forked_from: Source | None = None
    data: Progress | None = None
    attachment: Attachment | None = None
