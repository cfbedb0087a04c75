"""A scripted model on loopback, which speaks Anthropic's Messages, OpenAI's Responses and Google's API."""

import json
import uuid
from contextlib import contextmanager
from dataclasses import replace

from tests.github import serving

LAST_WORDS = "That is all."


class ScriptedModel:
    """Makes the `calls`, each a tool's name and its arguments, one a turn. Then it says `LAST_WORDS`."""

    def __init__(self):
        self.url, self.calls, self.turns = "", [], []
        self.thinks = lambda: None

    @property
    def results(self):
        """What the agent has told it of its calls, as texts."""
        last = self.turns[-1]
        blocks = [b for m in last.get("messages", ()) if isinstance(m["content"], list) for b in m["content"]]
        found = [each["content"] for each in blocks if each["type"] == "tool_result"]
        found += [each["output"] for each in last.get("input", ()) if "output" in each]
        parts = [part for each in last.get("contents", ()) for part in each["parts"]]
        found += [json.dumps(each["functionResponse"]) for each in parts if "functionResponse" in each]
        return [
            each if isinstance(each, str) else "\n".join(part.get("text", "") for part in each)
            for each in found
        ]

    def answer(self, request):
        if request.path.startswith("/aside/"):  # For what is no turn, such as a title.
            return ScriptedModel().answer(replace(request, target=request.target.removeprefix("/aside")))
        speak = {"/v1/messages": _messages, "/v1/responses": _responses}.get(request.path)
        speak = _contents if request.path.endswith(":streamGenerateContent") else speak
        if not speak or request.method != "POST":
            return 404, {}
        self.turns.append(request.json)
        self.thinks()
        events = speak(self.calls.pop(0) if self.calls else None, uuid.uuid4().hex)
        stream = "".join(
            (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
            for each in events
        )
        return 200, stream.encode(), {"content-type": "text/event-stream"}


@contextmanager
def scripted_model():
    model = ScriptedModel()
    with serving(model.answer) as model.url:
        yield model


def _messages(call, key):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{key}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": 5}
    message = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def _responses(call, key):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
    if call:
        namespace, _, name = call[0].rpartition(".")
        item = {"call_id": f"call_{key}", "name": name} | ({"namespace": namespace} if namespace else {})
        if isinstance(call[1], str):
            item |= {"type": "custom_tool_call", "input": call[1]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call[1])}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return [
        {"type": "response.created", "response": {"id": key}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": key, "usage": usage}},
    ]


def _contents(call, key):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": LAST_WORDS}
    usage = {"promptTokenCount": 110, "cachedContentTokenCount": 100, "candidatesTokenCount": 5}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage, "responseId": key}]
