"""Stands in for a model: it tries the tools, notes what it saw in a file, and answers with citations."""

import json
import os
import sys
from pathlib import Path

from tests.policy_service.features.mcp.wire import ProtocolError, connected, server_in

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


def explore(server):
    with connected(server) as client:
        offered = [tool["name"] for tool in client.request("tools/list")["tools"]]
        results = {name: client.call(name, **arguments) for name, arguments in READS.items()}
        try:
            written = str(client.call("record_fact", **FINDING))
        except ProtocolError as error:
            written = str(error)
    return {
        "offered": offered,
        "written": written,
        "failed": [name for name, result in results.items() if result["isError"]],
        "items": {name: results[name]["structuredContent"]["items"] for name in READS},
    }


if __name__ == "__main__":
    seen = explore(server_in(sys.argv[1]))
    seen |= {"prompt": sys.stdin.read(), "surroundings": [*sys.argv, *os.environ.values()]}
    Path(sys.argv[2]).write_text(json.dumps(seen))
    run, fact = (seen["items"][name][0]["id"] for name in ("why_run", "list_facts"))
    print(f"It failed [{run}], as on other Mondays [{fact}].\x1b[2J")
    print("So did [run:h#99], see [fact-0123456789ab].\nresolved  run:h#99")
