"""Stands in for the model behind the demo's Ask screen: whatever the question, it reports on one harness."""

import json
import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters


async def answer(mcp_config: Path, harness: str) -> str:
    (server,) = json.loads(mcp_config.read_bytes())["mcpServers"].values()
    async with Client(StdioServerParameters(**server)) as client:
        run = (await client.call_tool("why_run", {"name": harness})).structured_content["items"][0]
        facts = (await client.call_tool("list_facts", {"words": "discount"})).structured_content["items"]
    return "\n".join(
        [
            f"The demo has no model, so a script answers every question by looking up {harness}.",
            f"The status of its latest run [{run['id']}] is: {run['status']}.",
            *(f"On record: {fact['text']} [{fact['id']}]" for fact in facts),
            f"An id that is not on record gets marked, like this one: [run:{harness}#0].",
        ]
    )


if __name__ == "__main__":
    print(anyio.run(answer, Path(sys.argv[1]), sys.argv[2]))
