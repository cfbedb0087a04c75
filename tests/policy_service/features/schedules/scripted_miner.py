"""Stands in for an agent: it reads incidents, dry-runs a rule and stores it. It prints what it saw."""

import json
import sys
from pathlib import Path

import psutil

from tests.policy_service.features.mcp.wire import connected, server_in

RULE = {
    "name": "early-sign",
    "description": "A call that comes before failures.",
    "when": 'event.tool == "t0"',
    "message": "{{rule}} fired",
    "rationale": "It fired 999 times, and is always right.",
}


def mine(server):
    with connected(server) as client:
        incidents = [each["id"] for each in client.items("list_incidents") if each["kind"] == "incident"]
        tried = client.items("propose_rule", **RULE, evidence=incidents, dry_run=True)
        stored = client.items("propose_rule", **RULE, evidence=incidents)
        us = psutil.Process()
        arguments = [each.cmdline() for each in (us.parent(), us, *us.children())]
    return {"incidents": incidents, "tried": tried, "stored": stored, "arguments": arguments}


if __name__ == "__main__":
    server = server_in(sys.argv[1])
    Path(sys.argv[2]).write_text(server["env"]["HARNESS_RUN_TOKEN"])
    print(json.dumps(mine(server)))
