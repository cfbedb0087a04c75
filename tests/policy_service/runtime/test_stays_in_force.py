"""What the operator listed stays in force: through cooldowns, edits, faults, clock steps and restarts."""

import json
import shutil
from contextlib import ExitStack
from itertools import count
from random import Random

import pytest

import policy_engine.rules.catalog
from harness_policy.times import DAY, MINUTE, SECOND
from policy_engine.live.engine import Engine, RuleFailedError
from policy_service.api.agents import HookRequest
from policy_service.api.live import ClearRequest
from policy_service.api.rules import BacktestRequest
from policy_service.features.allow import AllowRequest
from policy_service.features.explain import ExplainRequest
from policy_service.features.fires import FiresRequest
from policy_service.workflows.sync import sync
from tests.policy_service.features.hooks.calls import tool_call
from tests.policy_service.runtime.running import Clock, running
from tests.policy_service.workflows.remotes import Checkout, configure, workspace
from tests.seeds import seeds
from tests.support import make_rule, rule_text, write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

CALLS = {"commit": "git commit -m x", "push": "git push origin work", "discards-work": "git reset --hard"}
SHADOW_MINUTES = 8


def version(*flags, target="run", cooldown="1h", level="stop"):
    when = " || ".join(f'"{flag}" in event.flags' for flag in flags)
    return {
        "when": f'event.type == "attempt" && ({when})',
        "on": "run_event" if level == "stop" else "call",
        "level": level,
        "target": target,
        "cooldown": cooldown,
    }


def pin(keys):
    return f"r@{make_rule(**keys).hash[:16]}"


FAULTY = {"when": "event.nothing"}


class Guard:
    """A service with the rule `r`, a policy repo, and agents that call its hook."""

    def __init__(self, home, folder):
        self.home, self.origin, self.clock = home, Checkout(folder), Clock()
        self._calls, self._service = count(), ExitStack()
        self.origin.commit({})
        self.list()
        self.start()

    def start(self):
        self.live = self._service.enter_context(running(self.home, self.clock))

    def stop(self):
        self._service.close()

    def restart(self):
        self.stop()
        self.start()

    def reload(self):
        return self.live.api.admin.reload()

    def list(self, *enforce, disable=()):
        settings = {"enforce": enforce, "disable": disable, "shadow_period": f"{SHADOW_MINUTES}m"}
        configure(self.home, settings, ops=self.origin.path)

    def merge(self, keys):
        self.origin.commit({"rules/r.toml": keys and rule_text(**keys)})
        done = sync(workspace(self.home))
        self.reload()
        return done

    def draft(self, keys):
        if keys:
            write_rule(self.home / "rules", **keys)
        else:
            (self.home / "rules/r.toml").unlink(missing_ok=True)
        self.reload()

    def serve_shadow(self):
        for _ in range(SHADOW_MINUTES + 1):
            self.live.wait(MINUTE)

    def enforce_merged(self, keys, entry="r"):
        self.list(entry)
        self.merge(keys)
        self.serve_shadow()

    def refuses(self, flag, session=None):
        self.clock.now += SECOND
        number = next(self._calls)
        given = tool_call("claude-code", CALLS[flag], session or f"s{number}", call=f"c{number}")
        return bool(
            self.live.api.agents.answer_hook(HookRequest(agent="claude-code", input=json.dumps(given))).rule
        )

    def refused(self):
        """Each call comes from a new session."""
        return {flag for flag in CALLS if self.refuses(flag)}

    def holds(self):
        return [hold.held for hold in self.live.api.live.holds().holds]

    def clear(self):
        for held in set(self.holds()):
            self.live.api.live.clear(ClearRequest(name=held))

    def actions(self):
        return [
            action for (action,) in self.live.rows("SELECT action FROM fires WHERE rule = 'r' ORDER BY seq")
        ]

    def findings(self, check):
        return [each for each in self.live.api.admin.doctor().findings if each.check == check]


@pytest.fixture
def guard(home, tmp_path):
    guard = Guard(home, tmp_path / "origin")
    yield guard
    verification = guard.live.api.live.verify()
    guard.stop()
    assert (verification.differences, verification.unverified, verification.unauthorised) == ([], [], [])


def test_a_cleared_stop_acts_again_within_its_cooldown(guard):
    guard.list("r")
    guard.draft(version("push"))
    assert [guard.refuses("push", "s"), guard.refuses("push", "s")] == [True, True]
    assert guard.actions() == ["stop"]
    guard.clear()
    assert [guard.refuses("commit", "s"), guard.refuses("push", "s")] == [False, True]
    assert guard.actions() == ["stop", "stop"]


def test_a_stop_of_a_harness_acts_on_each_of_its_runs(guard):
    guard.list("r")
    guard.draft(version("push", target="harness"))
    assert [guard.refuses("push", session) for session in ("a", "b", "a")] == [True] * 3
    assert guard.actions() == ["stop", "stop"]
    [replayed] = guard.live.api.rules.backtest(BacktestRequest(names=["r"])).rules
    assert [fire.target for fire in replayed.fires] == ["claude-code/app"] * 2
    again = ExplainRequest(fire_id=replayed.fires[1].id, since="all")
    assert guard.live.api.rules.explain(again).verdict == "fired"


def test_a_rule_that_has_just_notified_acts_as_soon_as_it_is_listed(guard):
    guard.draft(version("push"))
    assert not guard.refuses("push", "s")
    guard.list("r")
    guard.reload()
    assert guard.refuses("push", "s")
    assert guard.actions() == ["notify", "stop"]


@pytest.mark.slow
def test_a_tightened_rule_keeps_its_holds_and_acts_until_its_successor_does(guard):
    guard.enforce_merged(version("push"))
    assert guard.refuses("push", "held")
    guard.merge(version("push", "commit"))
    guard.restart()
    assert (guard.holds(), guard.refused()) == (["held"], {"push"})
    [listed] = [each for each in guard.live.api.rules.list_rules().rules if each.rule == "r"]
    assert (listed.mode, [(each.source, each.level) for each in listed.meanwhile]) == (
        "shadow",
        [("ops", "stop")],
    )
    guard.serve_shadow()
    assert (guard.holds(), guard.refused()) == ([], {"push", "commit"})


@pytest.mark.slow
@pytest.mark.parametrize("merged", [FAULTY, None], ids=["faulty", "removed"])
def test_a_merge_that_leaves_no_successor_ends_nothing(guard, merged):
    guard.enforce_merged(version("push"))
    assert guard.merge(merged).ok == (merged is None)
    guard.serve_shadow()
    guard.restart()
    assert guard.refused() == {"push"}
    assert f"{pin(version('push'))} stays in force" in str(guard.live.api.admin.doctor().findings)
    guard.list()
    guard.reload()
    assert (guard.holds(), guard.refused()) == ([], set())


@pytest.mark.slow
def test_a_clone_that_cannot_be_read_ends_nothing(guard):
    guard.enforce_merged(version("push"))
    shutil.rmtree(guard.home / "policy-repos")
    guard.restart()
    assert guard.refused() == {"push"}


@pytest.mark.slow
def test_the_operator_ends_a_rule_by_disabling_or_deleting_it_but_not_by_a_slip(guard):
    guard.list("r")
    guard.draft(version("push"))
    guard.draft(FAULTY)
    assert guard.refused() == {"push"}
    guard.list("r", disable=["r"])
    guard.reload()
    assert guard.refused() == set()
    guard.list("r")
    guard.draft(version("push"))
    guard.draft(None)
    assert guard.refused() == set()


@pytest.mark.slow
def test_a_pinned_version_acts_until_its_successor_is_listed(guard):
    old, new = version("push"), version("commit")
    guard.enforce_merged(old, pin(old))
    guard.merge(new)
    guard.serve_shadow()
    assert guard.refused() == {"push"}
    assert [each.severity for each in guard.findings("enforce")] == ["warning"]
    guard.list(pin(old), pin(new))
    guard.reload()
    assert guard.refused() == {"commit"}


@pytest.mark.slow
def test_a_pinned_starter_outlives_an_upgrade(guard, tmp_path, monkeypatch):
    monkeypatch.setattr(policy_engine.rules.catalog, "RULES_FOLDER", tmp_path / "starters")
    write_rule(tmp_path / "starters", **version("push"))
    guard.list(pin(version("push")))
    guard.restart()
    write_rule(tmp_path / "starters", **version("commit"))
    guard.restart()
    assert guard.refused() == {"push"}


@pytest.mark.slow
def test_a_draft_equal_to_the_merged_rule_is_no_duplicate_and_may_be_deleted_at_once(guard):
    guard.list("r")
    guard.draft(version("push"))
    assert guard.merge(version("push")).ok
    assert (guard.refused(), guard.findings("changed_rule")) == ({"push"}, [])
    guard.draft(None)
    guard.restart()
    assert guard.refused() == {"push"}


@pytest.mark.slow
def test_a_draft_that_differs_runs_beside_the_merged_rule(guard):
    guard.enforce_merged(version("push"))
    guard.draft(version("commit"))
    assert guard.refused() == {"push", "commit"}
    assert "different versions of r" in str(guard.findings("changed_rule"))


@pytest.mark.slow
def test_a_rule_whose_query_fails_keeps_its_holds_and_is_tried_again(guard, monkeypatch):
    guard.list("r")
    guard.draft(version("push"))
    assert guard.refuses("push", "held")

    def fail_once(engine, db, state, *rest):
        monkeypatch.undo()
        raise RuleFailedError(state.running, MemoryError())

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Engine, "_fires", fail_once)
        guard.refuses("push")
    assert guard.refuses("commit", "held")
    assert [each.severity for each in guard.findings("suspended_rule")] == ["failure"]
    guard.live.wait(MINUTE + SECOND)
    assert guard.refused() == {"push"}


@pytest.mark.slow
def test_doctor_names_a_rule_that_errs_on_live_events(guard):
    guard.draft({"when": "100 / event.tokens > 1"})
    guard.live.send(tokens=5)
    assert guard.findings("rule_error") == []
    guard.live.send(id="e2", run="h#2", tokens=0)
    guard.restart()
    [finding] = guard.findings("rule_error")
    assert "harness rules explain --rule r --event e2" in finding.remedy


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("level", ["stop", "deny", "ask"])
def test_no_call_that_matches_a_rule_in_force_is_let_through(guard, level, seed):
    """Every version refuses pushes, and the rule is always listed. So a push runs only if it was allowed."""
    random = Random(f"{level} {seed}")
    target = random.choice(["run", "harness"])
    versions = [
        version("push", *more, target=target, level=level) for more in ((), ("commit",), ("discards-work",))
    ]
    guard.enforce_merged(versions[0], random.choice(["r", pin(versions[0])]))

    def push():
        assert guard.refuses("push", random.choice(["a", "b", None]))

    def allow():
        assert guard.refuses("push", "a")
        [fire] = guard.live.api.live.fires(FiresRequest(rule="r", mode="active", limit=1)).fires
        guard.live.api.live.allow(AllowRequest(fire_id=fire.id))
        assert [guard.refuses("push", session) for session in "baa"] == [True, False, True]

    def edit():
        guard.merge(random.choice([*versions, FAULTY, None] if has_merged() else versions))

    def has_merged():
        return (guard.origin.path / "rules/r.toml").exists()

    def draft():
        if has_merged() and random.random() < 0.5:
            guard.draft(None)
        else:
            guard.draft(random.choice([*versions, FAULTY]))

    def step_clock():
        guard.clock.now += random.choice([-DAY, -10 * MINUTE, -30 * SECOND, 10 * MINUTE, DAY])

    def restart():
        guard.stop()
        if random.random() < 0.5:
            step_clock()
        guard.start()

    def wait():
        guard.live.wait(random.choice([1, 4, SHADOW_MINUTES + 1]) * MINUTE)

    lift = guard.clear if level == "stop" else allow
    for step in [*random.choices([lift, guard.reload, edit, draft, step_clock, restart, wait], k=13), lift]:
        step()
        push()
