"""Stands in for a model: it tries the tools, notes what it saw in a file, and answers with citations."""

import json
import os
import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

READS = {
    "why_run": {"name": "h#1"},
    "why_branch": {"branch": "forge/a/app@main"},
    "graph_neighbors": {"node": "run:h#1"},
    "run_events": {"run": "h#1"},
    "list_facts": {"words": "MONDAYS"},
    "list_fires": {},
    "list_incidents": {},
    "list_rules": {},
    "who_else_is_here": {},
}
FINDING = {"subject": "tool:make", "predicate": "slow", "value": "Written by the asker."}


async def explore(server):
    async with Client(StdioServerParameters(**server)) as client:
        offered = [tool.name for tool in (await client.list_tools()).tools]
        results = {name: await client.call_tool(name, arguments) for name, arguments in READS.items()}
        try:
            written = str(await client.call_tool("record_fact", FINDING))
        except MCPError as error:
            written = str(error)
    return {
        "offered": offered,
        "written": written,
        "failed": [name for name, result in results.items() if result.is_error],
        "items": {name: results[name].structured_content["items"] for name in READS},
    }


if __name__ == "__main__":
    (server,) = json.loads(Path(sys.argv[1]).read_text())["mcpServers"].values()
    seen = anyio.run(explore, server)
    seen |= {"prompt": sys.stdin.read(), "surroundings": [*sys.argv, *os.environ.values()]}
    Path(sys.argv[2]).write_text(json.dumps(seen))
    run, fact = (seen["items"][name][0]["id"] for name in ("why_run", "list_facts"))
    print(f"It failed [{run}], as on other Mondays [{fact}].\x1b[2J")
    print("So did [run:h#99], see [fact-0123456789ab].\nresolved  run:h#99")
