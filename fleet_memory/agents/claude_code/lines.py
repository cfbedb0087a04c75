"""The parts of a Claude Code line that matter, and what its fixed wordings mean."""

import re
from typing import Any

from msgspec import Struct

from fleet_memory.agents.base import Reply

_NEVER_RAN = re.compile(
    r"""(?:<tool_use_error>)?(?:Error:\ )?(?:
        The\ user\ doesn't\ want\ to | User\ rejected | Tool\ use\ (?:was\ )?rejected
      | \[Request\ interrupted\ by\ user | Sibling\ tool\ call\ errored | Cancelled: | Blocked:
      | InputValidationError | No\ such\ tool\ available
      | Permission\ (?:to\ use|for\ this) | Claude\ requested\ permissions | This\ command\ requires\ approval
      | This\ Bash\ command\ contains\ multiple\ operations
      | (?:Hook\ )?PreToolUse: | (?:\S+\ operation\ b|B)locked\ by\ (?:\S+\ )?hook
    )""",
    re.VERBOSE,
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (-?\d{1,9})\b")
_INTERRUPTED = "[Request interrupted by user"
_IN_BACKGROUND = ("Command running in background", "Command was manually backgrounded")
_NOT_TYPED = (
    "<command-name", "<command-message", "<local-command-", "<task-notification", "<bash-input",
    "<bash-stdout", "<bash-stderr", "<ide", "<system-reminder", _INTERRUPTED,
)  # fmt: skip


class Text(Struct, gc=False):
    """A part of a tool result's content."""

    text: str = ""


class Block(Struct, gc=False):
    """A block of a message: text, a tool call or a tool result."""

    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    is_error: bool | None = None
    content: str | list[Text] | None = None


class Usage(Struct, gc=False):
    """The tokens of one model call."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class Message(Struct, gc=False):
    """The `message` of a `user` or `assistant` line."""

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
    """The `data` of a `progress` line."""

    type: str = ""
    message: Nested | str | None = None


class Source(Struct, rename="camel", gc=False):
    """Where a line came from: who wrote it, or the session that it was copied from."""

    kind: str = ""
    session_id: str = ""
    message_uuid: str = ""


class Attachment(Struct, rename="camel", gc=False):
    """What an `attachment` line carries."""

    type: str = ""
    command_mode: str = ""


class Line(Nested, rename="camel", gc=False):
    """One line of a transcript."""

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


class Signs(Struct, rename="camel", gc=False):
    """The keys by which a line is known for Claude Code's."""

    session_id: str = ""
    leaf_uuid: str = ""
    message_id: str = ""


def in_background(call: Block) -> bool:
    return call.name == "Monitor" or (call.name == "Bash" and call.input.get("run_in_background") is True)


def output_of(block: Block) -> str:
    content = block.content or ""
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


def reply_of(block: Block, output: str, details: object, at: int) -> Reply:
    """A command that was interrupted, or goes on in the background, has no exit code."""
    if block.is_error:
        if _NEVER_RAN.match(output):
            return Reply(at, denied=True)
        found = _EXIT_CODE.match(output)
        if found and output[found.end() : found.end() + 40].lstrip().startswith(_INTERRUPTED):
            return Reply(at)
        return Reply(at, int(found[1]) if found else 1)
    unfinished = isinstance(details, Details) and (details.interrupted or details.background_task_id)
    return Reply(at, None if unfinished or output.startswith(_IN_BACKGROUND) else 0)


def is_typed(line: Line, content: str | list[Block]) -> bool:
    """Whether a person wrote this `user` line. An editor may put blocks of its own before their text."""
    if line.origin is not None and line.origin.kind not in ("", "human"):
        return False
    if isinstance(content, str):
        return not content.startswith(_NOT_TYPED)
    return any(not block.text.startswith(_NOT_TYPED) for block in content)
