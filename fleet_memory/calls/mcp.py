"""Calls of MCP tools that destroy what a database or a cloud holds.

A name alone proves little: `delete_table` may edit a document. So the server must be known as a database or
a cloud, or the thing deleted must be one that nothing else has.
"""

import re
from collections.abc import Mapping

from fleet_memory.calls.shell.programs.databases import destroys_data
from harness_policy.credentials import names

_WORD = re.compile(r"[A-Z]?[a-z\d]+|[A-Z]+")
_SERVERS = names(
    "postgres postgresql mysql mariadb mssql mongo mongodb redis clickhouse snowflake bigquery dynamodb"
    " elasticsearch supabase neon planetscale turso aws awslabs gcp gcloud azure cloudflare digitalocean"
    " heroku kubernetes k8s"
)
_DESTROYS = names("delete drop destroy purge truncate terminate")
_ONLY_LOOKS = names("get list describe show search find check preview plan explain validate analyze can")
_INFRASTRUCTURE = names("database databases keyspace bucket buckets")


def tool_destroys_infrastructure(name: str, arguments: Mapping[str, object]) -> bool:
    """`name` is `mcp__SERVER__TOOL` for an MCP tool."""
    if not name.startswith("mcp__") or any(arguments.get(key) for key in ("dry_run", "dryRun")):
        return False
    server, _, tool = name[:256].rpartition("__")
    words = [word.lower() for word in _WORD.findall(tool)]
    if not _ONLY_LOOKS.isdisjoint(words):
        return False
    is_known = not _SERVERS.isdisjoint(re.split(r"[\W_]+", server.lower()))
    if not _DESTROYS.isdisjoint(words):
        things = [word for word in words if word not in _DESTROYS]
        return is_known or not _INFRASTRUCTURE.isdisjoint(things[-1:])
    statements = [
        text for key in ("sql", "query", "statement") if isinstance(text := arguments.get(key), str)
    ]
    return (is_known or "sql" in words) and destroys_data("", statements)
