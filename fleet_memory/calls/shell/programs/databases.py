"""Statements that destroy data, in SQL and in the languages of other databases."""

import re

from fleet_memory.calls.shell.programs.options import names

KEY_VALUE_CLIENTS = names("redis-cli valkey-cli keydb-cli")
CLIENTS = KEY_VALUE_CLIENTS | names(
    "psql pgcli mysql mycli mariadb mysqlsh sqlite3 sqlite litecli duckdb sqlcmd sqlplus usql cqlsh mongo"
    " mongosh clickhouse-client cypher-shell snowsql trino beeline"
)
"""Their operands name a database, and are no verbs."""

_LONGEST = 200_000
_NO_CODE = re.compile(r"'[^']*+'|--\s[^\n]*+|/\*.{0,300}?\*/", re.S)
_NAME = r"""[\w."`\[\]$-]++"""
_ALL_ROWS = r"(?:\s++where\s++(?:true|1(?:\s*+=\s*+1)?))?\s*+(?:$|returning\b)"
_SQL = re.compile(
    rf"""drop\s++(?:materialized\s++|foreign\s++)?
          (?:table|database|schema|keyspace|view|index|user|role|owned|type|extension|function|trigger|sequence
            |collection|measurement|series|warehouse|tablespace|stream|topic|policy)\s++\S
      | truncate\s++(?:table\s++)?(?:only\s++|if\s++exists\s++)?{_NAME}\s*+(?:$|,|cascade|restart|on\s)
      | delete\s++from\s++{_NAME}(?:\s++(?:as\s++)?(?!where\b)\w++)?{_ALL_ROWS}
      | update\s++{_NAME}\s++set\s(?!.*\bwhere\b)
      | alter\s++table\s.{{0,200}}?\s(?:drop\s++(?!constraint|default|not\s|index|foreign)|truncate\s)
      | match\s*+\(\w*+(?::\w++)?\)\s*+(?:detach\s++)?delete\b""",
    re.I | re.X | re.S,
)
_IS_A_TRIAL = re.compile(r"rollback$|create\s++temp(?:orary)?\s", re.I)
_DOCUMENTS = re.compile(
    r"\.(?:drop(?:Database|AllUsers|Indexes)?\(|(?:deleteMany|remove)\(\s*+(?:\{\s*+\}\s*+)?\))"
)
_KEYS = re.compile(r"^ *+(?:flushall|flushdb|del|unlink)\b", re.I | re.M)
_READS_KEYS = names("get set keys scan exists type ttl hget hset lpush rpush publish echo help command")


def destroys_data(program: str, texts: list[str]) -> bool:
    """`texts` are its arguments and its standard input."""
    if program in KEY_VALUE_CLIENTS:
        first = next((text for text in texts if text.lower() in _READS_KEYS or _KEYS.search(text)), "")
        return bool(_KEYS.search(first))
    for text in texts:
        if program.startswith("mongo") and _DOCUMENTS.search(text):
            return True
        code = re.sub(r"^-(?:-[\w-]+=|[ceqQ](?=\w))|^ *+[\\.].*", "", text[:_LONGEST], flags=re.M)
        statements = [each.strip() for each in _NO_CODE.sub(" ", code).split(";")] if " " in code else []
        if any(map(_SQL.match, statements)) and not any(map(_IS_A_TRIAL.match, statements)):
            return True
    return False
