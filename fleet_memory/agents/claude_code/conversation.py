"""The prompts, replies, calls and results on a line of Claude Code's."""

from collections.abc import Iterator

from msgspec import Struct

from fleet_memory.agents.claude_code.lines import (
    Block,
    Line,
    Nested,
    is_command,
    is_interrupt,
    is_sent_back,
    is_typed,
    output_of,
)
from fleet_memory.agents.conversation import Remark, Speaker, call_remark
from fleet_memory.agents.decoding import LineDecoder


class _Queued(Struct):
    prompt: str | list[Block] = ""


class _Attached(Struct):
    attachment: _Queued | None = None


_LINES, _ATTACHED = LineDecoder(Line), LineDecoder(_Attached)


def remarks_in(data: bytes) -> Iterator[Remark]:
    for line in _LINES.decode(data):
        if line.data and isinstance(line.data.message, Nested):
            yield from _remarks(line.data.message, line, "task")
        elif line.attachment and line.attachment.command_mode == "prompt" and not line.is_sidechain:
            if queued := _ATTACHED.decode(data)[0].attachment:
                yield from (Remark("person", block.text) for block in _blocks(queued.prompt))
        elif line.type in ("user", "assistant") and not line.is_compact_summary:
            # Lines of other types may have a `message` too, as the copies of requests to the model do.
            yield from _remarks(line, line, "task" if line.is_sidechain else "person")


def _blocks(content: str | list[Block]) -> list[Block]:
    return [Block("text", content)] if isinstance(content, str) else content


def _remarks(said: Nested, line: Line, user: Speaker) -> Iterator[Remark]:
    for block in _blocks(said.message.content) if said.message else ():
        alone = [block]
        if block.type == "tool_use":
            main = block.input.get("command") or block.input.get("file_path") or ""
            yield call_remark(block.name, block.input, str(main))
        elif block.type == "tool_result":
            yield Remark("error" if block.is_error else "result", output_of(block))
        elif said.type == "assistant":
            yield Remark("agent", block.text)
        elif is_sent_back(alone):
            yield Remark("hook", block.text)
        elif not line.is_meta and (is_typed(line, alone) or is_command(line, alone) or is_interrupt(alone)):
            yield Remark(user, block.text)
