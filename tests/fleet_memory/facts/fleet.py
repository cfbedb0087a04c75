"""Runs of several models in several repos, speaking of one fact."""

from dataclasses import dataclass, replace

from fleet_memory.facts.fact import Statement, Witness, load_fact
from fleet_memory.facts.promotion import settle
from fleet_memory.facts.recording import record_fact
from fleet_memory.facts.store import FactStore
from fleet_memory.facts.support import Promotion, parse_weights
from harness_policy.errors import RefusedError
from tests.support import START

WEIGHTS = f"""
[families]
ant = ["ant-*"]
bee = ["bee-*"]

[benchmarks.synthetic]
source = "https://benchmarks.example/synthetic"
sha256 = "{"0" * 64}"
scores = {{ "ant-2" = 80, "ant-1" = 40, "bee-2" = 60, "bee-1" = 40 }}
"""
SLOW = Statement.of("tool:pytest", "slow", "Takes ten minutes without -x")


def repo(name):
    return f"forge.example/acme/{name}"


def agent(number, name="a", model="ant-2", **keys):
    return Witness(f"h#{number}", (repo(name),), harness="h", model=model, **keys)


def say(store, witness, statement=SLOW, **keys):
    """Trusted, unless `keys` says otherwise."""
    return record_fact(store, witness, statement, **{"evidence": [f"run:{witness.run}"]} | keys)


def corroborate(store, statement=SLOW, **first):
    say(store, agent(1), statement, **first)
    say(store, agent(2, "b", "bee-2"), statement)
    return say(store, agent(3, "b"), statement).fact


def _resolve(db, anchor):
    if anchor.name not in ("a.py", "b.py", "secret/plan.py"):
        raise RefusedError(f"{anchor.name} is not on the default branch")
    return replace(anchor, commit="c1")


@dataclass
class Fleet:
    store: FactStore

    @classmethod
    def of(cls, db):
        return cls(FactStore(db, START, _resolve, parse_weights(WEIGHTS, "weights"), Promotion()))

    def wait(self, duration):
        self.store = replace(self.store, now=self.store.now + duration)
        settle(self.store)

    def fact(self, fact_id):
        return load_fact(self.store.db, fact_id)

    def state(self, fact_id):
        fact = self.fact(fact_id)
        return fact.status, fact.scope.partition(":")[0]

    def events(self, names="type, status, reason"):
        query = f"SELECT {names} FROM journal WHERE kind = 'fact_event' ORDER BY seq"
        return self.store.db.execute(query).fetchall()
