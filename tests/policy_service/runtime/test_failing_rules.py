"""A rule whose query fails is suspended, and whatever brought the event goes through all the same."""

import pytest

from policy_engine.live import engine
from policy_service.api.runs import OpenRequest
from policy_service.processes.run_files import Ending, RunFile, RunFiles
from tests.policy_service.runtime.running import running
from tests.support import write_rule

pytestmark = pytest.mark.usefixtures("no_starters")


def ingest(live):
    live.send("opened", harness="a", run="a#1")


def start_a_run(live):
    assert not live.api.runs.open(OpenRequest(harness="a", run="a#1")).held


def end_a_run(live):
    now = live.clock.now
    RunFiles(live.service.home).save(RunFile("a", "a#1", now, "0-0", None, Ending(now, "success")))
    assert live.api.runs.settle().closed == 1


@pytest.mark.parametrize("operation", [ingest, start_a_run, end_a_run])
def test_the_event_is_stored_once_and_the_other_rules_see_it(home, monkeypatch, operation):
    write_rule(home / "rules", 'event.type == "opened"', name="sound")
    write_rule(home / "rules", 'event.type == "opened" && event.tokens == 0', name="failing")
    find_matches = engine.find_matches

    def failing(db, plan, *rest):
        if "tokens" in plan.program.source:
            db.execute("SELECT error('out of memory')")
        return find_matches(db, plan, *rest)

    monkeypatch.setattr(engine, "find_matches", failing)
    with running(home) as live:
        operation(live)
        assert live.rows("SELECT run, live FROM journal WHERE type = 'opened'") == [("a#1", True)]
        assert live.rows("SELECT rule FROM fires") == [("sound",)]
