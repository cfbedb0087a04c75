"""What the live demo's scratch home holds when the story begins, and the fleet that then works in it.

All of it is synthetic.
"""

import time
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import msgspec
import pygit2
import tomlkit

from cli.demo.stuck_agent import FILE, REPO
from cli.demo.synthetic.fleet import fleet_agent, write_fleet
from cli.demo.synthetic.runs import Event, Run, SyntheticAgent, work
from fleet_memory.facts.fact import Statement, Witness
from fleet_memory.facts.recording import assert_fact, record_fact, vote_fact
from fleet_memory.facts.support import WEIGHTS_PATH
from harness_policy.errors import RefusedError
from harness_policy.launcher import python_command
from harness_policy.nodes import file_node, run_node
from harness_policy.times import HOUR, MINUTE, clock, to_datetime
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.features.facts import open_facts
from policy_service.features.proposals.models import ProposalDraft
from policy_service.rpc.connect import connect
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.git import PRODUCT_AUTHOR
from policy_service.workflows.sync import sync

HARNESSES = 10

_AT_WORK = (0, 1, 2, 5, 6, 8)
"""Which of the history's agents. The first has the stuck agent's repo."""
_FINDERS = (1, 3, 7)
"""The first two have the stuck agent's repo, and the third another."""
_EARLIER_RUNS = 100
"""More than any agent has in the history, so that no run's name comes twice."""


class LiveFleet:
    """Writes the synthetic fleet's events as they happen."""

    def __init__(self, file: Path) -> None:
        self.file, self.began = file, clock() - 2 * MINUTE
        self._random = Random(1)
        agents = [replace(fleet_agent(number), runs=_EARLIER_RUNS) for number in range(HARNESSES)]
        self.finished = [_short_run(agents[number], self.began - HOUR) for number in _FINDERS]
        """Runs that read nothing from outside, so that what they find is trusted."""
        self.runs = [Run(agents[number], self.began, self._random) for number in _AT_WORK]
        self.runs[0].edit(FILE)
        self._coming = [self._planned(run) for run in self.runs]
        self._write([event for run in self.finished for event in run.events])
        self._write_what_is_due()

    def keep_working(self) -> None:
        while True:
            self._write_what_is_due()
            time.sleep(0.5)

    def _write_what_is_due(self) -> None:
        now, due = clock(), []
        for first, coming in zip(self.runs, self._coming, strict=True):
            while coming and coming[0].at <= to_datetime(now):
                due.append(coming.popleft())
            if not coming:
                coming += self._planned(Run(first.agent, now, self._random))
        self._write(due)

    def _write(self, events: list[Event]) -> None:
        with self.file.open("ab", buffering=0) as file:
            file.write(msgspec.json.Encoder().encode_lines(events))

    @staticmethod
    def _planned(run: Run) -> deque[Event]:
        work(run)
        return deque(run.events)


def _short_run(agent: SyntheticAgent, start: int) -> Run:
    run = Run(agent, start, Random(agent.harness))
    for result in ("failed", "failed", "ok"):
        run.edit(f"tests/test_{agent.harness.replace('-', '_')}.py", result)
    run.verify("", "ok")
    run.close("success")
    return run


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
