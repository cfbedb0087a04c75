"""Random hooked sessions under random rules."""

import re
import shutil
from itertools import product
from random import Random

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE
from policy_engine.levels import Level
from policy_service.api.events import IngestRequest
from policy_service.api.groups import Api
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.features.allow import AllowRequest
from policy_service.features.fires import FiresRequest
from policy_service.runtime.workspace import Workspace
from tests.policy_service.features.hooks.calls import AGENTS, configure
from tests.policy_service.features.hooks.sessions import Session, assert_verifies
from tests.policy_service.runtime.running import running
from tests.policy_service.runtime.test_stays_in_force import Guard
from tests.seeds import seeds, some
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

SEEDS = seeds(2)
COMMANDS = ("ls", "terraform apply", "git commit -m x", "pytest -q")
ANSWERING = [(on, level) for level in Level for on in level.answers_on]
REACHING = [*ANSWERING, *((on, level) for level in Level if level.holds for on in ("call", "turn_end"))]
CONDITIONS = {
    "call": (
        '"terraform" in event.programs',
        '"commit" in event.flags || event.action == "verify"',
        'count({"run": event.run, "kind": "call"}, duration("1h")) >= 3',
        'count({"run": event.run, "result": "denied"}, duration("1h")) >= 1',
    ),
    "turn_end": (
        "true",
        'count({"run": event.run, "action": "verify"}, duration("1h")) == 0',
        'count({"run": event.run, "mark": "turn-end"}, duration("1h")) >= 2',
    ),
}


def work(session, random, turns=2):
    """Gives every answer."""
    for _ in range(turns):
        yield session.prompt()
        again = False
        while True:
            yield from map(session.run, random.choices(COMMANDS, k=random.randint(not again, 2)))
            yield (answer := session.stop(again))
            if not (again := bool(answer.rule)):
                break


@pytest.mark.parametrize("seed", SEEDS)
def test_no_unlisted_or_shadow_rule_says_or_does_anything_to_an_agent(home, tmp_path, seed):
    random, guard = Random(seed), Guard(home, tmp_path / "origin")
    names = {"local": [], "merged": []}
    for source, own in names.items():
        for on, level in REACHING:
            own.append(name := f"{source}-{on.replace('_', '-')}-{level}")
            keys = {"on": on, "level": level, "cooldown": "1m", "message": f"<{name}>"}
            folder = home if source == "local" else guard.origin.path
            write_rule(folder / "rules", "true", name, **keys)
    guard.merge({"when": "false"})
    session, heard = Session(guard.live, AGENTS[seed % 2], tmp_path), set()
    for most in (0, 3, 2):
        listed = random.sample(names["local"][: len(ANSWERING)], most)
        # An entry for another version lists nothing.
        guard.list(*listed, *names["merged"], *(f"{name}@{'0' * 16}" for name in names["local"]))
        guard.reload()
        guard.live.wait(MINUTE)
        for answer in work(session, random, turns=1):
            speaking = set(re.findall("<(.*?)>", answer.model_dump_json()))
            assert speaking <= set(listed)
            assert speaking or not answer.model_dump(exclude_defaults=True)
            heard |= speaking
    fired = {rule for (rule,) in guard.live.rows("SELECT DISTINCT rule FROM fires")}
    assert heard and fired >= {*names["local"], *names["merged"]}
    assert guard.live.rows("FROM holds") == []
    shadowed = guard.live.api.live.fires(FiresRequest(rule="merged-call-deny")).fires[-1]
    with pytest.raises(RefusedError, match="was in shadow"):
        guard.live.api.live.allow(AllowRequest(fire_id=shadowed.id))
    assert_verifies(guard.live)
    guard.stop()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("agent", "written"), some(product(AGENTS, ["before", "followed"]), 2))
def test_a_hooked_session_and_the_import_of_its_transcript_give_the_same_fires(
    home, tmp_path, agent, written, seed
):
    random, names = Random(f"{agent} {written} {seed}"), []
    for on, conditions in CONDITIONS.items():
        for when in conditions:
            names.append(f"r{len(names)}")
            level = random.choice([level for kind, level in ANSWERING if kind == on])
            write_rule(home / "rules", when, names[-1], on=on, level=level, cooldown="1h")
    configure(home, *random.sample(names, 5))

    def replayed(api):
        rules = api.rules.backtest(BacktestRequest(names=names, since="all")).rules
        return sorted((fire.id, fire.target, fire.aggregates) for rule in rules for fire in rule.fires)

    with running(home) as live:
        session = Session(live, agent, tmp_path, written)
        assert len(list(work(session, random))) >= 6
        session.read()
        fires = [each for each in live.api.live.fires(FiresRequest()).fires if each.rule in names]
        logged = sorted((fire.id, fire.target, fire.aggregates) for fire in fires)
        assert logged and replayed(live.api) == logged
        assert_verifies(live)

    shutil.copytree(home / "rules", tmp_path / "other/rules")
    other = Api(Workspace(Home.at(tmp_path / "other"), now=live.clock))
    other.events.ingest(IngestRequest(paths=[str(session.path)]))
    assert replayed(other) == logged
