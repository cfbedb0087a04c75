import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE, to_micros
from policy_service.api.live import ClearRequest
from policy_service.features.explain import ExplainRequest
from policy_service.features.fires import FiresRequest
from policy_service.runtime.retention import prune
from tests.policy_service.runtime.enforcing import enforce
from tests.policy_service.runtime.running import running
from tests.support import START, write_rule


@pytest.mark.slow
def test_a_hold_ends_at_the_time_that_was_announced(home):
    enforce(home, level="hold")
    with running(home) as live:
        live.send(tool="bad")
        (hold,) = live.api.live.holds().holds
        live.wait(5 * MINUTE)
        assert live.rows("SELECT ended_us, end_reason FROM holds") == [(to_micros(hold.ends), "aged_out")]


@pytest.mark.slow
def test_a_held_session_is_cleared_by_its_id(home):
    enforce(home, level="hold", target="run")
    with running(home) as live:
        for session in ("s1", "s2"):
            live.send(tool="bad", run=session, session=session, unsupervised=True)
        live.api.live.clear(ClearRequest(name="s1"))
        assert [(hold.scope, hold.held) for hold in live.api.live.holds().holds] == [("session", "s2")]


@pytest.mark.slow
def test_what_was_pruned_is_unverified_and_the_rest_is_replayed(home):
    enforce(home, level="notify")
    with running(home) as live:
        live.send(tool="bad")
        live.wait(4 * MINUTE)
        live.send(tool="bad", run="h#2")
        with live.service.writing() as db:
            assert prune(db, START + MINUTE)
        result = live.api.live.verify()
        assert (result.ok, result.fires) == (True, 1)
        assert {gap.rule: to_micros(gap.until) - START for gap in result.unverified} == {
            "other": MINUTE,
            "r": 3 * MINUTE,
        }
        with pytest.raises(RefusedError, match="has been pruned"):
            live.api.rules.explain(ExplainRequest(fire_id=live.api.live.fires(FiresRequest()).fires[0].id))


def test_the_list_shows_what_runs_until_a_reload(home):
    enforce(home)
    with running(home) as live:
        write_rule(home / "rules", "false")
        (home / "rules/other.toml").unlink()
        result = live.api.rules.list_rules()
        (edited,) = [each for each in result.rules if each.rule == "r"]
        assert (edited.mode, [each.level for each in edited.meanwhile]) == ("not_loaded", ["stop"])
        assert 'the file of "other" is gone' in result.warnings[0]
