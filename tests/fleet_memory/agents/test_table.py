import ast
import re
import tomllib
from pathlib import Path

import pytest

from fleet_memory.agents.table import AGENTS, hookable
from tests.fleet_memory.calls.test_shell import shell

ROOT = Path(__file__).parents[3]
NAMES = re.compile("|".join(name.partition("-")[0] for name in AGENTS), re.IGNORECASE)

# These stay right as they are when an agent is added.
MAY_NAME_ONE = {
    "aggregates/schema.py": "an example of a field's value",
    "cli/commands/agents.py": "an example of a command",
    "cli/demo/synthetic/fleet.py": "made-up history",
    "cli/demo/synthetic/runs.py": "made-up history",
    "fleet_memory/calls/files.py": "a file of secrets, whichever agent reads it",
    "fleet_memory/calls/guarded.py": "hook settings, whichever agent changes them; held to the table below",
    "fleet_memory/calls/shell/programs/services.py": "well-known programs",
    "fleet_memory/calls/places.py": "a folder of worktrees, whichever agent works there",
    "harness_policy/credentials.py": "well-known programs",
    "harness_policy/store/migrations/cleaning.py": "what a format 1 store can hold",
    "policy_engine/cel/errors.py": "whose spelling of a tool's name is meant",
    "policy_service/workflows/rankings.py": "names of models",
}


def names_an_agent(path):
    """In code or a string. Comments and docstrings may."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return bool(NAMES.search(ast.unparse(tree)))


@pytest.mark.slow
def test_only_its_folder_and_the_table_name_an_agent():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    packages = build["targets"]["wheel"]["packages"]
    own = [f"fleet_memory/agents/{name.replace('-', '_')}/" for name in AGENTS]
    found = {
        path.relative_to(ROOT).as_posix()
        for package in packages
        for path in (ROOT / package).rglob("*.py")
        if "stubs" not in path.parts and NAMES.search(path.read_text()) and names_an_agent(path)
    }
    outside = {path for path in found if not path.startswith(tuple(own))}
    assert outside - set(MAY_NAME_ONE) == {"fleet_memory/agents/table.py"}


def test_each_agents_hook_settings_are_guarded(monkeypatch):
    for agent in hookable().values():
        monkeypatch.setenv(agent.home_variable, f"/srv/{agent.name}")
        by_variable = str(agent.folder()).replace(f"/srv/{agent.name}", f"${agent.home_variable}")
        for folder in (agent.home, by_variable, agent.folder()):
            assert "tampers-with-guard" in shell(f"rm {folder}/{agent.settings_file}").flags, folder


def test_a_reader_gives_events_its_agents_name():
    assert [agent.reader().adapter for agent in AGENTS.values()] == list(AGENTS)
