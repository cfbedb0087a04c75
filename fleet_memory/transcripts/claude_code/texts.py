"""What the fixed wordings in Claude Code's results and prompts mean."""

import re

from fleet_memory.transcripts.base import Reply
from fleet_memory.transcripts.claude_code.lines import Block, Details, Line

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
