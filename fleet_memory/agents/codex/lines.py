"""The parts of a Codex line that matter, and what the text of a tool's output says."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

_STATUS = re.compile(
    r"^(?:(?:Process exited with code|Exit code:) (?P<code>-?\d{1,10})"
    r"|Process running with session ID (?P<process>\d{1,18})"
    r"|Script running with cell ID (?P<cell>\S{1,40})"
    r"|Script (?P<script>completed|failed|terminated))\b",
    re.MULTILINE,
)
_NEVER_RAN = re.compile(
    r"(?:exec command |patch |exec |command )?rejected\b|failed to parse function arguments|unsupported "
    r"|(?:Wall time: [^\n]*\n)?aborted(?: by user|$)"
    r"|user (?:rejected|cancelled)|approval policy is|(?:Command|Tool call) blocked by"
    r"|(?:exec_command failed|execution error).*(?:Rejected\(|rejected by|CreateProcess)",
    re.DOTALL,
)
_BY_HOOK = re.compile(r"(?:Command|Tool call) blocked by")
_BY_PERSON = re.compile(r"rejected by user(?! approval)|^user rejected")
_SANDBOX_CODE = re.compile(r"exit[ _]code: (-?\d{1,10})")
_FAILED = (
    "apply_patch verification failed", "failed in sandbox", "execution error", "error:",
    "exec_command failed", "command timed out",
)  # fmt: skip
_MAX_DEPTH = 4


class Git(Struct, gc=False):
    """The checkout in which a session began."""

    branch: str | None = None
    repository_url: str | None = None


class Spawn(Struct, gc=False):
    """Names the thread that started a subagent."""

    parent_thread_id: str = ""


class Subagent(Struct, gc=False):
    """How a subagent was started."""

    thread_spawn: Spawn | None = None


class Source(Struct, gc=False):
    """What started a session."""

    subagent: Subagent | str | None = None


class Usage(Struct, gc=False):
    """Token counts."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0


class Info(Struct, gc=False):
    """The counts of a `token_count` event."""

    total_token_usage: Usage | None = None
    last_token_usage: Usage | None = None


class Settings(Struct, gc=False):
    """What a thread is set to use."""

    service_tier: str | None = None


class Text(Struct, gc=False):
    """A part of a tool's output."""

    text: str = ""


class Action(Struct, gc=False):
    """What a `local_shell_call` runs."""

    command: list[str] = []
    working_directory: str | None = None


class EndReport(Struct, gc=False):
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


class Payload(EndReport, gc=False):
    """The `payload` of a line of any type."""

    session_id: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    source: Source | str | None = None
    history_mode: str | None = None
    git: Git | None = None
    turn_id: str | None = None
    model: str | None = None
    thread_settings: Settings | None = None
    reason: str | None = None
    role: str = ""
    content: msgspec.Raw = msgspec.Raw()
    error: Any = None
    info: Info | None = None
    item: EndReport | None = None
    call_id: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: str | dict[str, Any] = ""
    input: str = ""
    action: Action | None = None
    output: str | list[Text] | dict[str, Any] | None = None


class Line(Struct, gc=False):
    """One line of a rollout."""

    timestamp: str = ""
    type: str = ""
    payload: Payload | None = None


class Signs(Struct, gc=False):
    """The keys by which a line is known for Codex's."""

    type: str = ""
    timestamp: str = ""
    payload: msgspec.Raw = msgspec.Raw()


class Output(msgspec.Struct, gc=False):
    """A tool's output, with what its header says."""

    text: str = ""
    exit_code: int | None = None
    process: str = ""
    """The number under which a command goes on running."""
    cell: str = ""
    """The same for a script."""
    denied: bool = False
    refused: bool = False
    """By the person."""


def texts_of(payload: Payload) -> list[str]:
    output = payload.output
    if isinstance(output, list):
        return [part.text for part in output] or [""]
    return [str(output.get("content", "")) if isinstance(output, dict) else output or ""]


def read_output(text: str) -> Output:
    """Status lines count only in the header: what follows is the command's, and may say anything."""
    if text.startswith('{"output"'):
        found = _json(text)
        if isinstance(found, dict) and isinstance(found.get("metadata"), dict):
            return Output(str(found["output"]), _integer(found["metadata"].get("exit_code")))
    if _NEVER_RAN.match(text, 0, 20_000):
        return Output(text, denied=True, refused=not _BY_HOOK.match(text) and bool(_BY_PERSON.search(text)))
    if text.startswith(_FAILED):
        stated = _SANDBOX_CODE.search(text)
        return Output(text, int(stated[1]) if stated else 1)
    # The header may open with the command itself, so its last status line is the true one.
    start = text.find("\nChunk ID: ") if text.startswith("Command: ") else 0
    end = text.find("\nOutput:\n", max(start, 0))
    header, body = (text, "") if end < 0 else (text[:end], text[end + len("\nOutput:\n") :])
    statuses = list(_STATUS.finditer(header))
    if not statuses:
        return Output(text)
    status = statuses[-1]
    code = int(status["code"]) if status["code"] else {"completed": 0, "failed": 1}.get(status["script"])
    return Output(body, code, status["process"] or "", status["cell"] or "")


def denial_in(texts: list[str]) -> Output | None:
    """The error of a script that failed because one of its calls was not allowed to run."""
    _, found, error = texts[-1].rpartition("Script error:\n")
    return read_output(error) if found and _NEVER_RAN.match(error, 0, 20_000) else None


def is_sent_back(message: Payload) -> bool:
    """Whether a Stop hook wrote this message, to keep the agent going."""
    return message.role == "user" and b'"<hook_prompt ' in bytes(memoryview(message.content)[:80])


def is_answer(text: str) -> bool:
    """Whether the output of `request_user_input` has something that the person chose or wrote."""
    found = _json(text)
    return isinstance(found, dict) and bool(found.get("answers"))


def inner_outputs(text: str) -> list[Output]:
    """The results of commands, where a script printed them whole and not just their text."""
    if not text.startswith(("{", "[")) or '"output"' not in text:
        return []
    return list(_results(_json(text), _MAX_DEPTH))


def _results(value: Any, depth: int) -> Iterator[Output]:
    if isinstance(value, dict) and isinstance(value.get("output"), str):
        code, process = _integer(value.get("exit_code")), _integer(value.get("session_id"))
        yield Output(value["output"], code, str(process) if code is None and process is not None else "")
    elif depth and isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _results(part, depth - 1)


def reported_code(report: EndReport) -> int | None:
    """The exit code of a command, or 0 or 1 for a patch or an MCP call."""
    if report.exit_code is not None:
        return _integer(report.exit_code)
    if isinstance(report.result, dict):
        answer = report.result.get("Ok", report.result)
        return int("Err" in report.result or (isinstance(answer, dict) and answer.get("isError") is True))
    if report.success is not None:
        return int(not report.success)
    return {"completed": 0, "failed": 1}.get(report.status or "")


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None


def _integer(value: object) -> int | None:
    return value if type(value) is int and abs(value) < 2**63 else None
