"""Prepared proposals for tests to read."""

from harness_policy.store.database import open_store
from policy_engine.rules.source import RuleText
from policy_service.config.home import Home
from policy_service.features.proposals.models import PrepareRequest
from policy_service.rpc.connect import connect
from tests.support import store_rows


def store(home, rows):
    with open_store(Home.at(home).store, write=True) as db:
        store_rows(db, rows)


def prepare(home, rule, tests=None, baseline=None, name="r", **request):
    texts = {"rule": rule, "tests": tests, "baseline": baseline}
    files = {
        role: RuleText(path=f"/drafts/{role}/{name}.toml", text=text) for role, text in texts.items() if text
    }
    request = {"public": False, "policy_commit": "c" * 40, "actor": "bot"} | files | request
    return connect(home=Home.at(home)).proposals.prepare(PrepareRequest(**request))


def published(prepared):
    assert not prepared.problems
    return "\n".join([prepared.title, prepared.body, *prepared.files, *prepared.files.values()])
