"""A stand-in for a consolidator: it ends each fact that it is given, and notes the last in its folder."""

import asyncio
import json
import os
from pathlib import Path

from mcp import Client, StdioServerParameters


async def main(server):
    async with Client(StdioServerParameters(**server)) as client:
        for fact in (await client.call_tool("reverify_fact", {})).structured_content["items"]:
            await client.call_tool("reverify_fact", {"id": fact["id"], "verdict": "end"})
            Path("judged").write_text(fact["id"])


config = json.loads(Path(os.environ["HARNESS_MCP_CONFIG"]).read_text())
asyncio.run(main(config["mcpServers"]["harness-policy"]))
