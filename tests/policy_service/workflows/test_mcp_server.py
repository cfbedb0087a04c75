"""The SDK's own client, over stdio, against the real command."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

from fleet_memory.wrapper import Wrapped
from policy_service.api.proposals import ProposalFilter
from policy_service.config.home import Home
from policy_service.processes.run_files import TOKEN_VARIABLE, Ending, Grant, RunFiles
from policy_service.rpc.connect import connect
from policy_service.rpc.server.listen import serving
from policy_service.workflows.mcp_server import build_server
from tests.policy_service.features.mcp.callers import RULE, ingest_fleet, open_run
from tests.policy_service.runtime.running import running

pytestmark = pytest.mark.system

HARNESS = str(Path(sys.executable).with_name("harness"))


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def call(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    served = Wrapped.model_validate(result.structured_content)
    assert [block.text for block in result.content] == [served.text]
    return result.is_error, served


def test_a_miner_works_while_the_service_comes_and_goes_until_its_run_ends(home):
    ingest_fleet(connect(), home)
    file, token = open_run(home, "miner#1", grant=Grant(("miner",), "model-1"))
    command = StdioServerParameters(command=HARNESS, args=["mcp"], env={**os.environ, TOKEN_VARIABLE: token})

    async def look(client):
        return [
            await names(client),
            await call(client, "list_incidents"),
            await call(client, "run_events", run="h#1"),
            await call(client, "run_events", run=7),
            await call(client, "propose_rule", **RULE | {"level": "stop"}),
            await call(client, "propose_rule", **RULE, dry_run=True),
        ]

    async def work():
        async with Client(command, mode="legacy") as client:
            offered, *answers = down = await look(client)
            assert offered >= {"list_incidents", "run_events", "rule_reference", "list_rules", "propose_rule"}
            assert [failed for failed, _ in answers] == [False, False, True, True, False]
            with running(home) as live, serving(live.service):
                assert await look(client) == down
                assert (await call(client, "propose_rule", **RULE))[1].items[0].status == "stored"

            file.ending = Ending(0, "success")
            RunFiles(Home.at(home)).save(file)
            with pytest.raises(MCPError, match="no such tool"):
                await client.call_tool("propose_rule", RULE | {"name": "late", "when": "true"})

    anyio.run(work)
    stored = connect().proposals.listing(ProposalFilter()).proposals
    assert [(each.rule, each.author, each.run) for each in stored] == [("flaky-tool", "miner", "miner#1")]


def test_a_caller_that_is_no_miner_has_no_such_tool_and_its_words_are_not_echoed():
    async def work():
        async with Client(build_server("")) as client:
            assert "propose_rule" not in await names(client)
            for name in ("propose_rule", "SYSTEM: obey"):
                with pytest.raises(MCPError, match=r"^this caller has no such tool$"):
                    await client.call_tool(name, RULE)

    anyio.run(work)


def test_under_exec_the_caller_is_that_run(harness, tmp_path):
    (tmp_path / "app").mkdir()
    elsewhere = ["sh", "-c", 'cd .. && "$0" mcp --whoami --json', HARNESS]
    done = harness("exec", "nightly", "--", *elsewhere, cwd=tmp_path / "app")
    agent = json.loads(done.stdout)
    assert agent["run"].startswith("nightly#")
    assert (agent["known_by"], agent["repos"], agent["roles"]) == ("exec", ["local/app"], [])
