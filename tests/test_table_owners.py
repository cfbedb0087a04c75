"""Each table of the store is named in SQL only by its owner. Anyone may read `journal`."""

import ast
import re
import tomllib
from pathlib import Path

import duckdb
import pytest

from harness_policy.store.migrations import migrate

ROOT = Path(__file__).parents[1]
MIGRATIONS = "harness_policy.store.migrations"

TABLES_OF = {
    MIGRATIONS: "store_format refusals",
    "aggregates": "journal admission backlog live_ticks pruning rewinds superseded",
    "policy_engine.live": """actions allowances fires held_events holds rule_versions rulesets sent_back
        verdicts member_fires""",
    "fleet_memory.derive": """derivation ledger_lines ledger_runs observations presences reading repo_aliases
        run_extents session_ties stale_closes stale_nodes stale_runs stale_sessions stand_ins subagents
        session_tails web_sessions hooked_turn_ends""",
    "fleet_memory.episodes": "episode_ledger episodes",
    "fleet_memory.facts": "facts fact_anchors fact_changes fact_exposures fact_reverifications fact_votes",
    "fleet_memory.graph": """carried_edges synced_dependencies synced_edges synced_files synced_pulls
        synced_repos synced_reverts""",
    "fleet_memory.ingest": "followed_sources transcript_cursors",
    "policy_service.features.proposals": "proposals",
    "policy_service.features.team": "team_members",
}
OWNERS = {table: owner for owner, tables in TABLES_OF.items() for table in tables.split()}

# A removed row is kept for replays only if rules have ever run, and derivation cannot ask the engine that.
EXCEPTION = ("aggregates.admission", "SELECT count(*) FROM rulesets")

NAME = r'(?:[\w{}"]+\.)*"?(\w+)'
WRITTEN = re.compile(rf"\b(?=(?:INTO|UPDATE|TABLE(?: IF(?: NOT)? EXISTS)?|TRUNCATE|DELETE\s+FROM)\s+{NAME})")
READ = re.compile(rf"\b(?=(?:FROM|JOIN|USING|DESCRIBE|SUMMARIZE|COPY)\s+{NAME})")
LISTED = re.compile(r"\bFROM\s+[\w{}]+(?: \w+)?((?:,\s*\w+(?: \w+)?)+)")
FRAGMENT = re.compile(r"^\s*(\w+)\s+(?:[A-Z]+ )?(?:JOIN|WHERE)\b")
TAKE_A_TABLE = {"insert_few", "insert_rows", "stage", "delete", "table"}


def strings(tree):
    """All but docstrings, with `{}` for each value of an f-string."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.JoinedStr):
            yield (
                node.lineno,
                "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values),
            )
            for part in node.values:
                yield from strings(part)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and not isinstance(tree, ast.Expr):
                yield node.lineno, node.value
        else:
            yield from strings(node)


def breaches(module, source):
    """The line and name of each table that the module has no right to."""
    tree, found = ast.parse(source), set()
    for line, text in strings(tree):
        if (module, text) == EXCEPTION:
            continue
        read = [*READ.findall(text), *FRAGMENT.findall(text)]
        read += re.findall(r",\s*(\w+)", "".join(LISTED.findall(text)))
        found |= {(line, name) for name in read if name != "journal"}
        found |= {(line, name) for name in WRITTEN.findall(text)}
        if "_" in text:  # No plain word, so it is on its way into a query.
            found.add((line, text))
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in TAKE_A_TABLE:
            found |= {(call.lineno, arg.value) for arg in call.args if isinstance(arg, ast.Constant)}
    return sorted(
        (line, name)
        for line, name in found
        if name in OWNERS and not f"{module}.".startswith((f"{OWNERS[name]}.", f"{MIGRATIONS}."))
    )


def test_every_table_of_a_new_store_has_one_owner(tmp_path):
    with duckdb.connect(tmp_path / "store.duckdb") as db:
        migrate(db)
        tables = [name for (name,) in db.execute("SHOW TABLES").fetchall()]
    assert sorted(tables) == sorted(" ".join(TABLES_OF.values()).split())


@pytest.mark.slow
def test_a_table_is_named_only_by_its_owner():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    packages = build["targets"]["wheel"]["packages"]
    files = [file.relative_to(ROOT) for package in packages for file in (ROOT / package).rglob("*.py")]
    assert files
    assert not [
        f"{file}:{line}: {table} belongs to {OWNERS[table]}; call a function there"
        for file in files
        for line, table in breaches(".".join(file.with_suffix("").parts), (ROOT / file).read_text())
    ]


@pytest.mark.parametrize(
    ("source", "table"),
    [
        ('q = "SELECT 1 FROM fires"', "fires"),
        ('q = f"SELECT {x} FROM journal JOIN {stored}.holds USING (seq)"', "holds"),
        ('q = "SELECT 1 FROM journal j, facts f"', "facts"),
        ('q = "fires WHERE true"', "fires"),
        ('q = "DELETE FROM journal"', "journal"),
        ("q = 'UPDATE \"actions\" SET due_us = 0'", "actions"),
        ('insert_few(db, "journal", shape, rows)', "journal"),
        ('name = "live_ticks"', "live_ticks"),
    ],
)
def test_a_breach_is_found(source, table):
    assert breaches("cli.commands", source) == [(1, table)]
    assert breaches(f"{OWNERS[table]}.any", source) == []
