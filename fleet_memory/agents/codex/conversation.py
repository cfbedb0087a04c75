"""The prompts, replies, calls and results on a line of Codex's."""

from collections.abc import Iterator

from msgspec import Struct

from fleet_memory.agents.codex.lines import Line, Payload, Text, is_sent_back, read_output, texts_of
from fleet_memory.agents.codex.requests import command_text, request_of
from fleet_memory.agents.conversation import Remark, call_remark
from fleet_memory.agents.decoding import LineDecoder


class _Words(Struct):
    message: str = ""
    content: list[Text] = []
    item: "_Words | None" = None


class _Said(Struct):
    payload: _Words | None = None


_LINES, _SAID = LineDecoder(Line), LineDecoder(_Said)


def remarks_in(data: bytes) -> Iterator[Remark]:
    """A message of the role `user` also carries what Codex itself adds, so prompts come from its events."""
    for line, said in zip(_LINES.decode(data), _SAID.decode(data), strict=True):
        if not line.payload or not said.payload:
            continue
        payload, words = line.payload, said.payload.item or said.payload
        text = words.message or "\n".join(part.text for part in words.content)
        if (payload.item or payload).type in ("user_message", "UserMessage"):
            yield Remark("person", text)
        elif payload.type == "message" and payload.role == "assistant":
            yield Remark("agent", text)
        elif payload.type == "message" and is_sent_back(payload):
            yield Remark("hook", text)
        elif payload.type in ("function_call", "custom_tool_call", "local_shell_call"):
            yield _call(payload)
        elif payload.type in ("function_call_output", "custom_tool_call_output"):
            output = read_output("\n".join(texts_of(payload)))
            yield Remark("error" if output.denied or output.exit_code else "result", output.text)


def _call(payload: Payload) -> Remark:
    request = request_of(payload)
    given = request.arguments if isinstance(request.arguments, dict) else {}
    main = command_text(given.get("cmd") or given.get("command") or given.get("input"))
    return call_remark(request.tool, given, main)
