"""Synthetic lines of Harness's ledger and telemetry. Times are seconds after `START`."""

import json

from harness_policy.times import SECOND, format_time
from tests.support import START


def at(seconds):
    return format_time(START + int(seconds * SECOND))


def ledger(seconds, line_type, run_id=7, harness="nightly", **keys):
    line = {"v": 1, "seq": 10_000 + seconds, "type": line_type, "at": at(seconds)}
    return json.dumps(line | {"harness": harness, "run_id": run_id} | keys).encode() + b"\n"


def telemetry(seconds, action="edit", session="s1", more=None):
    line = {
        "schema": "harness.telemetry/v1",
        "time": at(seconds),
        "harness.name": "nightly",
        "agent.adapter": "crush",
        "agent.session.id": session,
        "agent.session.cwd": "/w/app",
        "agent.item.kind": "tool",
        "agent.item.id": f"item{seconds}",
        "agent.tool.name": "Tool",
        "agent.tool.action": action,
        "agent.tool.is_error": False,
    }
    return json.dumps(line | (more or {})).encode() + b"\n"
