"""The MCP server on standard input and output. It only carries calls to the API, which decides."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fleet_memory.wrapper import Wrapped
from harness_policy.errors import RefusedError
from policy_service.api.agents import AgentService, Credentials, ToolCall
from policy_service.api.operation import DeniedError
from policy_service.features.mcp.registry import TOOLS
from policy_service.features.mcp.tool import REFUSAL, refused
from policy_service.rpc.connect import connect

Result = TypeVar("Result")


def serve_stdio(token: str) -> None:
    """Until the client closes standard input."""

    async def serve() -> None:
        server = build_server(token)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)


def build_server(token: str) -> Server[Any]:
    # With the service down each call opens the store, which one process cannot do in two modes at once.
    one_at_a_time = anyio.CapacityLimiter(1)

    async def ask(call: Callable[[AgentService], Result]) -> Result:
        """It connects anew, as the service may come and go."""
        return await anyio.to_thread.run_sync(lambda: call(connect().agents), limiter=one_at_a_time)

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        try:
            offered = await ask(lambda tools: tools.list_tools(Credentials(token=token)))
        except (RefusedError, OSError) as error:
            raise MCPError(types.INTERNAL_ERROR, refused("unavailable", str(error)).text) from None
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=each.name,
                    description=each.description,
                    input_schema=each.input_schema,
                    output_schema=Wrapped.model_json_schema(),
                    annotations=types.ToolAnnotations(
                        read_only_hint=not each.writes, destructive_hint=False, open_world_hint=False
                    ),
                )
                for each in offered.tools
            ]
        )

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        call = ToolCall(token=token, name=asked.name, arguments=asked.arguments or {})
        heavy = asked.name in TOOLS and TOOLS[asked.name].heavy
        try:
            answer = await ask(lambda tools: (tools.call_heavy_tool if heavy else tools.call_tool)(call))
        except DeniedError:
            raise MCPError(types.INVALID_PARAMS, "this caller has no such tool") from None
        except (RefusedError, OSError) as error:
            answer = refused("error", str(error))
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=answer.text)],
            structured_content=answer.model_dump(mode="json"),
            is_error=any(item.kind == REFUSAL for item in answer.items),
        )

    name = "harness-policy"
    return Server(name, version=version(name), on_list_tools=list_tools, on_call_tool=call_tool)
