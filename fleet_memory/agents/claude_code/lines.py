"""The parts of a Claude Code line that matter, and what its fixed wordings mean."""

import re
from typing import Any

from msgspec import Struct

from fleet_memory.agents.limits import clipped, token_count
from fleet_memory.agents.prices import Used
from fleet_memory.agents.state import Reply

_NEVER_RAN = re.compile(
    r"""(?:<tool_use_error>)?(?:Error:\ )?(?:
        The\ user\ doesn't\ want\ to | User\ rejected | Tool\ use\ (?:was\ )?rejected
      | \[Request\ interrupted\ by\ user | Sibling\ tool\ call\ errored | Cancelled: | Blocked:
      | InputValidationError | No\ such\ tool\ available
      | Permission\ (?:to\ use|for\ this) | Claude\ requested\ permissions | This\ command\ requires\ approval
      | This\ Bash\ command\ contains\ multiple\ operations
      | \[Tool\ call\ skipped | The\ harness-policy\ rule\b
      | (?:Hook\ )?PreToolUse: | (?:\S+\ operation\ b|B)locked\ by\ (?:\S+\ )?hook
    )""",
    re.VERBOSE,
)
# "…to take this action right now" is said of the calls that an interrupt cancels.
_REFUSED = re.compile(
    r"(?:<tool_use_error>)?(?:Error: )?(?:The user doesn't want to(?! take this action)|User rejected"
    r"|Tool use (?:was )?rejected|Permission for this tool use was denied)"
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (-?\d{1,9})\b")
_INTERRUPTED = "[Request interrupted by user"
_IN_BACKGROUND = ("Command running in background", "Command was manually backgrounded")
_COMMANDS = ("<command-name", "<command-message", "<bash-input")
_SENT_BACK = "Stop hook feedback:"
_NOT_TYPED = (
    *_COMMANDS, "<local-command-", "<task-notification", "<bash-stdout", "<bash-stderr", "<ide",
    "<system-reminder", _INTERRUPTED, _SENT_BACK,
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


class CacheWrites(Struct, gc=False):
    """The cache writes that are kept longer, and cost more."""

    ephemeral_1h_input_tokens: int | None = None


class ServerTools(Struct, gc=False):
    """What the model's provider ran for it."""

    web_search_requests: int | None = None


class Usage(Struct, gc=False):
    """The tokens of one message, or of one of the model calls behind it."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation: CacheWrites | None = None
    server_tool_use: ServerTools | None = None
    model: str | None = None
    iterations: "list[Usage] | None" = None

    def used(self) -> Used:
        written = token_count(self.cache_creation_input_tokens)
        lasting = token_count(self.cache_creation.ephemeral_1h_input_tokens) if self.cache_creation else 0
        lasting = min(lasting, written)
        return Used(
            token_count(self.input_tokens),
            written - lasting,
            lasting,
            token_count(self.cache_read_input_tokens),
            token_count(self.output_tokens),
            token_count(self.server_tool_use.web_search_requests) if self.server_tool_use else 0,
        )


class Message(Struct, gc=False):
    """The `message` of a `user` or `assistant` line."""

    id: str = ""
    model: str = ""
    content: str | list[Block] = ""
    stop_reason: str | None = None
    usage: Usage | None = None


class Details(Struct, rename="camel", gc=False):
    """The `toolUseResult` of a shell call."""

    stdout: str | None = None
    stderr: str = ""
    interrupted: bool = False
    background_task_id: str | None = None


class Nested(Struct, rename="camel", gc=False):
    """A subagent's line, as a `progress` line of its parent repeats it."""

    type: str = ""
    timestamp: str = ""
    uuid: str = ""
    message: Message | None = None
    tool_use_result: Details | str | list[Any] | None = None
    tool_denial_kind: str | None = None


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
    content: str | list[Block] = ""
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

    type: str = ""
    session_id: str = ""
    leaf_uuid: str = ""
    message_id: str = ""


def model_of(message: Message) -> str:
    return "" if message.model == "<synthetic>" else clipped(message.model)


def model_calls(usage: Usage, model: str) -> list[tuple[str, Used]]:
    """The calls behind one message, each with its model. Its totals leave out an advisor's."""
    whole = usage.used()
    if not usage.iterations:
        return [(model, whole)]
    calls = [(clipped(each.model or model), each.used()) for each in usage.iterations]
    if sum(used.tokens for _, used in calls) < whole.tokens:
        return [(model, whole)]
    return [*calls, (model, Used(web_searches=whole.web_searches))]


def in_background(call: Block) -> bool:
    return call.name == "Monitor" or (call.name == "Bash" and call.input.get("run_in_background") is True)


def output_of(block: Block) -> str:
    content = block.content or ""
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


def reply_of(block: Block, output: str, line: Nested, at: int) -> Reply:
    """A command that was interrupted, or goes on in the background, has no exit code."""
    if block.is_error:
        found = _EXIT_CODE.match(output)
        if _NEVER_RAN.match(output) or (line.tool_denial_kind and not found):
            return Reply(at, denied=True, refused=bool(_REFUSED.match(output)))
        return Reply(at) if _was_cut_short(output) else Reply(at, int(found[1]) if found else 1)
    details = line.tool_use_result
    unfinished = isinstance(details, Details) and (details.interrupted or details.background_task_id)
    return Reply(at, None if unfinished or output.startswith(_IN_BACKGROUND) else 0)


def printed_nothing(line: Nested, reply: Reply, output: str) -> bool:
    """The model is then given a few words in place of the output, which differ between versions."""
    details = line.tool_use_result
    is_empty = isinstance(details, Details) and details.stdout == details.stderr == ""
    return is_empty and reply.exit_code == 0 and len(output) < 40 and not any(map(str.isdigit, output))


def _was_cut_short(output: str) -> bool:
    start = found.end() if (found := _EXIT_CODE.match(output)) else 0
    return output[start : start + 40].lstrip().startswith(_INTERRUPTED)


def cancels_siblings(refusal: str) -> bool:
    """A refusal without a reason stops the turn, and the message's other calls get the same words."""
    return "the user said" not in refusal and "Permission for this" not in refusal


def _begins(content: str | list[Block], prefixes: str | tuple[str, ...]) -> bool:
    if isinstance(content, str):
        return content.startswith(prefixes)
    if len(content) == 1:
        return content[0].text.startswith(prefixes)
    return any(block.text.startswith(prefixes) for block in content)


def is_interrupt(content: str | list[Block]) -> bool:
    if _begins(content, _INTERRUPTED):
        return True
    return not isinstance(content, str) and any(
        block.is_error and _was_cut_short(output_of(block)) for block in content
    )


def is_sent_back(content: str | list[Block]) -> bool:
    """Whether a Stop hook wrote this, to keep the agent going."""
    return _begins(content, _SENT_BACK)


def is_command(line: Line, content: str | list[Block]) -> bool:
    """Whether a person gave a slash command, or a shell command after `!`."""
    return _is_human(line) and _begins(content, _COMMANDS)


def _is_human(line: Line) -> bool:
    return line.origin is None or line.origin.kind in ("", "human")


def is_typed(line: Line, content: str | list[Block]) -> bool:
    """Whether a person wrote this `user` line. An editor may put blocks of its own before their text."""
    if not _is_human(line):
        return False
    if isinstance(content, str):
        return not content.startswith(_NOT_TYPED)
    return any(not block.text.startswith(_NOT_TYPED) for block in content)
