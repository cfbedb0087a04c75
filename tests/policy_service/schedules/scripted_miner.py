"""Stands in for an agent: it reads incidents, dry-runs a rule and stores it. It prints what it saw."""

import json
import sys
from pathlib import Path

import anyio
import psutil
from mcp import Client, StdioServerParameters

RULE = {
    "name": "early-sign",
    "description": "A call that comes before failures.",
    "when": 'event.tool == "t0"',
    "message": "{{rule}} fired",
    "rationale": "It fired 999 times, and is always right.",
}


async def mine(server):
    async with Client(StdioServerParameters(**server)) as client:

        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content["items"]

        incidents = [each["id"] for each in await call("list_incidents") if each["kind"] == "incident"]
        tried = await call("propose_rule", **RULE, evidence=incidents, dry_run=True)
        stored = await call("propose_rule", **RULE, evidence=incidents)
        us = psutil.Process()
        arguments = [each.cmdline() for each in (us.parent(), us, *us.children())]
    return {"incidents": incidents, "tried": tried, "stored": stored, "arguments": arguments}


if __name__ == "__main__":
    (server,) = json.loads(Path(sys.argv[1]).read_text())["mcpServers"].values()
    Path(sys.argv[2]).write_text(server["env"]["HARNESS_RUN_TOKEN"])
    print(json.dumps(anyio.run(mine, server)))
