from prometheus_client.parser import text_string_to_metric_families

from harness_policy.times import MINUTE, SECOND
from tests.policy_service.runtime.running import running
from tests.support import write_rule


def samples(metrics):
    return {
        (sample.name.removeprefix("harness_policy_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics.text())
        for sample in family.samples
    }


def test_metrics_follow_the_service_and_name_nothing_of_the_fleet(home):
    write_rule(home / "rules", 'event.tool == "Bash"', level="hold", target="harness")
    (home / "policy.toml").write_text('[memory.rules]\nenforce = ["r"]')
    with running(home) as live:
        metrics = live.service.metrics
        assert samples(metrics)["holds", "r"] == 0
        for tool in ("Read", "Read", "Read", "Bash", "Bash", "Bash"):
            live.send(tool=tool, harness="private", run="private#1", paths=["private.py"])
        assert samples(metrics)["failing_actions", "notify"] == 0
        live.rows("UPDATE actions SET attempts = 1")
        live.clock.now += 2 * MINUTE
        found = samples(metrics)
        count = {
            result: found["evaluations_total", result, "r"] for result in ("fired", "cooldown", "no_match")
        }
        assert count == {"fired": 1, "cooldown": 2, "no_match": 3}
        assert found["fires_total", "hold", "active", "r"] == found["holds", "r"] == 1
        assert found["journal_rows",] == live.rows("SELECT count(*) FROM journal")[0][0] >= 6
        assert found["failing_actions", "notify"] == 1
        assert found["evaluator_lag_seconds",] == 2 * MINUTE / SECOND
        assert "private" not in metrics.text()
        assert "_created" not in metrics.text()
        live.service.tick_and_derive()
        assert samples(metrics)["evaluator_lag_seconds",] == 0
