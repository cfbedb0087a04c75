"""Agents that call their tools on a service in this process."""

from dataclasses import dataclass

from aggregates.admission import admitting
from harness_policy.times import SECOND
from policy_service.api.agents import ToolCall
from policy_service.processes.run_files import Grant
from tests.policy_service.features.mcp.callers import open_run
from tests.policy_service.runtime.running import Running
from tests.support import row, store_rows

APP, SECRET = "forge/acme/app", "forge/acme/secret"


@dataclass
class Agent:
    live: Running
    run: str
    repo: str
    token: str

    def does(self, *events):
        """Each is the fields of an event. They come a second apart, and nothing is derived from them."""
        own = {"run": self.run, "harness": self.run.partition("#")[0], "session": self.run, "repo": self.repo}
        rows = []
        for fields in map(dict, events):
            self.live.clock.now += SECOND
            rows.append(row(self.live.clock.now, fields.pop("type", "tool"), **own | fields))
        with self.live.service.writing() as db, admitting(db):
            store_rows(db, rows)
        return self

    def ask(self, tool, /, **arguments):
        return self.live.api.agents.call_tool(ToolCall(token=self.token, name=tool, arguments=arguments))

    def records(self, value, **more):
        said = {"subject": f"repo:{self.repo}", "predicate": "flaky", "value": value} | more
        [receipt] = self.ask("record_fact", **said).items
        assert receipt.kind == "receipt", receipt.text
        return receipt.id


def agent(live, run, repo=APP, *roles):
    token = open_run(live.service.home.state_folder, run, grant=Grant(roles, "model-1"))[1]
    return Agent(live, run, repo, token).does({"tool": "Read", "action": "read"})


def edit(path, **fields):
    return {"tool": "Edit", "action": "edit", "result": "ok", "paths": [path]} | fields


def check(result="failed", digest="d1"):
    return {
        "tool": "Bash",
        "programs": ["pytest", "tail"],
        "action": "verify",
        "result": result,
        "digest": digest,
    }


def close(outcome="success", **fields):
    return {"type": "closed", "outcome": outcome} | fields


def ids(answer, kind=None):
    return [item.id for item in answer.items if kind in (None, item.kind)]
