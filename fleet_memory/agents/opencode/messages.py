"""The shape of OpenCode's messages, and what is said and done in one."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from fleet_memory.agents.conversation import Remark, call_remark
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.limits import token_count
from fleet_memory.agents.prices import Used

# The plugin writes these three.
BLOCKED = "Blocked by a hook: "
_ADVICE = "\n\n<harness-policy>\n"
_SENT_BACK = "Stop hook feedback: "


class Times(Struct, frozen=True, gc=False):
    """In milliseconds. A message has the first two, and a call the others."""

    created: int = 0
    completed: int = 0
    start: int = 0
    end: int = 0


class _Cache(Struct, frozen=True, gc=False):
    read: int = 0
    write: int = 0


class _Tokens(Struct, frozen=True, gc=False):
    total: int = 0
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: _Cache = _Cache()

    def used(self) -> Used:
        """Some versions count reasoning in `output` too, which the total shows."""
        given, written, read = map(token_count, (self.input, self.cache.write, self.cache.read))
        output, reasoning = token_count(self.output), token_count(self.reasoning)
        is_included = self.total == given + written + read + output
        return Used(given, written, 0, read, output if is_included else output + reasoning)


class _Error(Struct, gc=False):
    name: str = ""


class Info(Struct, gc=False):
    """A row of `message`."""

    role: str = ""
    time: Times = Times()
    model_id: str = field(default="", name="modelID")
    mode: str = ""
    tokens: _Tokens = _Tokens()
    cost: float = 0.0
    finish: str = ""
    error: _Error | None = None


class _Metadata(Struct, frozen=True, gc=False):
    exit: int | None = None
    interrupted: bool = False


class Progress(Struct, gc=False):
    """The `state` of a call."""

    status: str = ""
    input: dict[str, Any] = {}
    output: str = ""
    error: str = ""
    metadata: _Metadata = _Metadata()
    time: Times = Times()

    @property
    def printed(self) -> str:
        text = self.error or self.output.partition(_ADVICE)[0]
        return "" if text == "(no output)" else text


class Part(Struct, gc=False):
    """The `data` of a row of `part`."""

    type: str = ""
    text: str = ""
    synthetic: bool = False
    tool: str = ""
    call_id: str = field(default="", name="callID")
    state: Progress = field(default_factory=Progress)


class StoredPart(Struct, gc=False):
    """A row of `part`."""

    id: str = ""
    created: int = 0
    data: Part = field(default_factory=Part)


class Message(Struct, gc=False):
    """A message with its parts, as the reader's query joins them."""

    version: str = ""
    in_subagent: int = 0
    is_last: int = 0
    info: Info = field(default_factory=Info)
    parts: list[StoredPart] = []


MESSAGES = LineDecoder(Message)


def remarks_in(line: bytes) -> Iterator[Remark]:
    for message in MESSAGES.decode(line):
        for part in (each.data for each in message.parts):
            if part.type == "tool":
                state = part.state
                main = state.input.get("command") or state.input.get("filePath") or ""
                yield call_remark(part.tool, state.input, str(main))
                if state.status in ("completed", "error"):
                    yield Remark("error" if state.error or state.metadata.exit else "result", state.printed)
            elif part.type != "text":
                continue
            elif message.info.role == "assistant":
                yield Remark("agent", part.text)
            elif not part.synthetic:
                yield Remark("task" if message.in_subagent else "person", part.text)
            elif part.text.startswith(_SENT_BACK):
                yield Remark("hook", part.text)
