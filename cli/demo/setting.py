"""What the live demo's scratch home holds when the story begins. All of it is synthetic."""

from functools import partial
from pathlib import Path

import pygit2
import tomlkit

from cli.demo.fleet import HARNESSES, LiveFleet
from cli.demo.stuck_agent import FILE, REPO
from cli.demo.synthetic.fleet import write_fleet
from fleet_memory.facts.fact import Statement, Witness
from fleet_memory.facts.recording import assert_fact, record_fact, vote_fact
from fleet_memory.facts.weights import WEIGHTS_PATH
from harness_policy.errors import RefusedError
from harness_policy.launcher import python_command
from harness_policy.nodes import file_node, run_node
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.features.facts.upkeep import open_facts
from policy_service.features.proposals.models import ProposalDraft
from policy_service.rpc.connect import connect
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.git import PRODUCT_AUTHOR
from policy_service.workflows.sync import sync

RULE = "agent-stuck"
"""Its name puts it first among the rules."""
STUCK = "shop-patcher"
FAILURES = 8

_MODELS = ("synthetic-a", "synthetic-b")

_WHEN = f"""event.type == "tool" && event.action == "verify" && event.result == "failed"
&& count({{"run": event.run, "digest": event.digest, "result": "failed"}}, duration("10m")) >= {FAILURES}
"""
_PROPOSED_WHEN = """event.action == "edit" && event.result == "failed"
&& count({"run": event.run, "action": "edit", "result": "failed"}, duration("10m")) >= 2
"""
_expression = partial(tomlkit.string, literal=True, multiline=True)
_PROPOSAL = {
    "name": "many-failed-edits",
    "description": "Two edits have failed in one run within 10 minutes.",
    "on": "run_event",
    "when": _expression(_PROPOSED_WHEN),
    "level": "notify",
    "target": "run",
    "message": "{{count}} edits have failed in {{run}}.",
}


def prepare(home: Home, fleet: LiveFleet) -> None:
    folder = home.state_folder
    _commit(folder / "policy", {f"rules/{RULE}.toml": _rule(), WEIGHTS_PATH: _weights()})
    home.config_file.write_text(_config(folder / "policy", fleet.file), encoding="utf-8")
    history = folder / "history.jsonl"
    write_fleet(history, events=3000, harnesses=HARNESSES, days=7, end=fleet.began, seed=1)
    api = connect(home=home)
    for repo in sync(api.workspace).repos:
        if repo.error:
            raise RefusedError(repo.error)
    api.events.ingest(IngestRequest(paths=[str(history), str(fleet.file)]))
    _record_facts(api.workspace, fleet)
    rationale = "Synthetic. A run whose edits keep failing may be working from a stale copy of a file."
    evidence = [fleet.finished[0].events[0].run]
    draft = ProposalDraft(text=tomlkit.dumps(_PROPOSAL), rationale=rationale, evidence=evidence)
    if refusals := api.proposals.store(draft).refusals:
        raise RefusedError(refusals[0].message)


def enforce_rule(home: Home) -> None:
    """What the operator would write. It counts from the next reload."""
    with home.config_file.open("a", encoding="utf-8") as file:
        file.write(f'\n[memory.rules]\nenforce = ["{RULE}"]\nshadow_period = "0s"\n')


def _config(policy: Path, events: Path) -> str:
    asker = python_command("cli.demo.scripted_asker", "{mcp_config}", STUCK)
    return tomlkit.dumps(
        {
            "memory": {"mine_schedule": "off"},
            "sources": {"follow": [str(events)]},
            "policy_repo": {"demo": {"remote": str(policy)}},
            "graph": {"ask_harness": "ask"},
            "one_shot": {"ask": {"command": asker, "model": "a script", "max_cost_usd": 1, "timeout": "1m"}},
        }
    )


def _rule() -> str:
    return tomlkit.dumps(
        {
            "name": RULE,
            "description": f"One check has failed {FAILURES} times in one run within 10 minutes.",
            "on": "run_event",
            "when": _expression(_WHEN),
            "level": "stop",
            "target": "run",
            "message": "The same check has failed {{count}} times in {{run}}.",
        }
    )


def _weights() -> str:
    benchmark = {"source": "synthetic", "sha256": "0" * 64, "scores": dict.fromkeys(_MODELS, 1.0)}
    return tomlkit.dumps(
        {"benchmarks": {"synthetic": benchmark}, "families": {each: [each] for each in _MODELS}}
    )


def _commit(folder: Path, files: dict[str, str]) -> None:
    repository = pygit2.init_repository(folder, initial_head="main")
    for name, text in files.items():
        blob = repository.create_blob(text.encode())
        repository.index.add(pygit2.IndexEntry(name, blob, pygit2.enums.FileMode.BLOB))
    author = pygit2.Signature(*PRODUCT_AUTHOR)
    repository.create_commit("HEAD", author, author, f"Add {RULE}\n", repository.index.write_tree(), [])


def _record_facts(workspace: Workspace, fleet: LiveFleet) -> None:
    """One that two repos and two families agree on, one in dispute, and one of the operator's."""
    witnesses = [
        Witness(run.events[0].run, (run.agent.repo,), run.agent.harness, model=_MODELS[number % 2])
        for number, run in enumerate(fleet.finished)
    ]
    agreed = Statement.of("tool:pytest", "flaky", "Tests that bind a fixed port fail when run in parallel.")
    disputed = Statement.of(file_node(REPO, FILE), "fails_when", "A discount is rounded before tax is added.")
    first, second, *_ = witnesses
    with open_facts(workspace) as store:
        for witness in witnesses:
            record_fact(store, witness, agreed, evidence=[run_node(witness.run)])
        fact = record_fact(store, first, disputed, evidence=[run_node(first.run)]).fact
        vote_fact(store, second, fact, "contradict", "It passes either way.", [run_node(second.run)])
        assert_fact(store, Statement.of(f"repo:{REPO}", "convention", "Money is kept in whole cents."))
