"""The shape of Crush's messages, and what is said and done in one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from fleet_memory.agents.conversation import Remark, call_remark
from fleet_memory.agents.decoding import LineDecoder

_EXIT_CODE = re.compile(r"(?:^|\n)(?:Exit code (\d{1,4})|Command was aborted before completion)\Z")


class Content(Struct, gc=False):
    """The `data` of a part, of any type."""

    text: str = ""
    hidden: bool = False
    id: str = ""
    name: str = ""
    input: str = ""
    finished: bool = False
    tool_call_id: str = ""
    content: str = ""
    metadata: str = ""
    is_error: bool = False
    reason: str = ""
    message: str = ""
    time: int = 0

    @property
    def arguments(self) -> dict[str, Any]:
        return _object_in(self.input)

    def outcome(self) -> tuple[str, int | None]:
        """A result's output and exit code. A command that was aborted, or goes on, has none."""
        if self.is_error or self.name != "bash":
            return self.content, int(self.is_error)
        metadata = _object_in(self.metadata)
        output = metadata.get("output")
        if metadata.get("background") or not isinstance(output, str):
            return self.content, None
        if found := _EXIT_CODE.search(output, max(len(output) - 64, 0)):
            return output[: found.start()], int(found[1]) if found[1] else None
        return output, 0


class Part(Struct, gc=False):
    """An element of a message's `parts`."""

    type: str = ""
    data: Content = field(default_factory=Content)


class Message(Struct, gc=False):
    """A row of `messages`, as the reader's query gives it."""

    role: str = ""
    model: str = ""
    created: int = 0
    """In seconds."""
    is_summary: int = 0
    in_subagent: int = 0
    cost: float = 0.0
    """In dollars, that of its whole session with its subagents. Only the session's last message has it."""
    parts: list[Part] = []


MESSAGES = LineDecoder(Message)


def remarks_in(line: bytes) -> Iterator[Remark]:
    for message in MESSAGES.decode(line):
        for part in message.parts:
            data = part.data
            if part.type == "tool_call":
                main = data.arguments.get("command") or data.arguments.get("file_path") or ""
                yield call_remark(data.name, data.arguments, str(main))
            elif part.type == "tool_result":
                output, exit_code = data.outcome()
                yield Remark("error" if exit_code else "result", output)
            elif part.type == "text" and message.role == "assistant":
                yield Remark("agent", data.text)
            elif part.type == "text" and not data.hidden:
                yield Remark("task" if message.in_subagent else "person", data.text)


def _object_in(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text, type=dict[str, Any])
    return {}
