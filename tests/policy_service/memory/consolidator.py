"""A stand-in for a consolidator: it ends each fact that it is given, and notes the last in its folder."""

import os
from pathlib import Path

from tests.policy_service.features.mcp.wire import connected, server_in

with connected(server_in(os.environ["HARNESS_MCP_CONFIG"])) as client:
    for fact in client.items("reverify_fact"):
        client.call("reverify_fact", id=fact["id"], verdict="end")
        Path("judged").write_text(fact["id"])
