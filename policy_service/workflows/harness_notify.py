"""From a message of Harness's notify hook to a `loop_stopped` event."""

import json

import msgspec

from fleet_memory.calls.call import digest_of
from harness_policy.errors import RefusedError
from policy_service.api.events import SendRequest, SendResult
from policy_service.api.groups import Api

MAX_MESSAGE_BYTES = 2**20


class _Message(msgspec.Struct):
    event: str
    harness: str = ""
    host: str = ""
    time: str = ""
    tool: str | None = None
    run_id: int | str | None = None


def pass_on(api: Api, raw: bytes) -> SendResult:
    """Any other event is ignored. So is `rule_fired`, which would feed the rules their own fires."""
    if len(raw) > MAX_MESSAGE_BYTES:
        raise RefusedError(f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
    try:
        message = msgspec.json.decode(raw.decode("utf-8-sig", "replace"), type=_Message)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RefusedError(f"standard input must hold the JSON of Harness's notify hook: {error}") from None
    if message.event != "loop_stopped":
        return SendResult(admitted=0, duplicates=0, rejected=0, problems=[])
    if not message.harness or not message.time:
        raise RefusedError('a loop_stopped message needs "harness" and "time"')
    run, tool = f"{message.harness}#{message.run_id}" if message.run_id else "", message.tool or ""
    event = {
        "id": f"loop_stopped:{digest_of(message.host, message.harness, message.time, run, tool)}",
        "type": "loop_stopped",
        "at": message.time,
        "harness": message.harness,
        "run": run,
        "tool": tool,
    }
    result = api.events.send(SendRequest(lines=json.dumps(event) + "\n"))
    if result.problems:
        raise RefusedError(f"the message was refused: {result.problems[0].cause}")
    return result
