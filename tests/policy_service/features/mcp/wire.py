"""An MCP client for scripts that stand in for agents. Importing the SDK would be most of their cost."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path


class ProtocolError(Exception):
    pass


class Client:
    def __init__(self, process):
        self._process, self._last_id = process, 0

    def send(self, method, **more):
        print(json.dumps({"jsonrpc": "2.0", "method": method, **more}), file=self._process.stdin, flush=True)

    def request(self, method, **params):
        self._last_id += 1
        self.send(method, id=self._last_id, params=params)
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise ProtocolError(answer["error"]["message"])
        return answer["result"]

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def items(self, tool, /, **arguments):
        return self.call(tool, **arguments)["structuredContent"]["items"]


def server_in(mcp_config):
    (server,) = json.loads(Path(mcp_config).read_text())["mcpServers"].values()
    return server


@contextmanager
def connected(server):
    """Like the SDK, it passes on almost nothing of its own environment."""
    command, pipes = [server["command"], *server["args"]], dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    environment = {name: os.environ[name] for name in ("HOME", "PATH")} | server["env"]
    with subprocess.Popen(command, env=environment, encoding="utf-8", **pipes) as process:
        client, who = Client(process), {"name": "script", "version": "1"}
        client.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=who)
        client.send("notifications/initialized")
        yield client
