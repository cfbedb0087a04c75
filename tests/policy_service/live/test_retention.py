from aggregates.times import DAY, MINUTE, SECOND
from policy_service.api.events import IngestRequest
from policy_service.live import retention
from tests.policy_service.live.running import running
from tests.support import START, event, write_events, write_rule

KEPT = 45 * DAY


def ingest(live, events):
    path = write_events(live.service.home.state_folder / "old.jsonl", events)
    live.api.events.ingest(IngestRequest(paths=[str(path)]))


def edit(age, run):
    return event(-age / SECOND, action="edit", run=run, repo="x/y/z", paths=[f"{run}.py"])


def test_a_run_goes_as_a_whole_and_one_that_went_on_gets_a_day_more(home, monkeypatch):
    monkeypatch.setattr(retention, "_ROWS_A_TURN", 2)
    old = [edit(KEPT + age * MINUTE, "h#old") for age in (5, 4, 3)]
    straddling = [edit(KEPT + MINUTE, "h#on"), edit(KEPT - MINUTE, "h#on")]
    endless = [edit(KEPT + 2 * DAY, "h#endless"), edit(DAY, "h#endless")]
    with running(home) as live:
        ingest(live, [*old, *straddling, *endless])
        before = live.rows("SELECT seq, run, time_us FROM journal ORDER BY seq")
        kept = [row for row in before if row[1] != "h#old" and row[2] > START - KEPT - DAY]

        assert live.service.prune() == len(before) - len(kept) > len(old)
        live.service.keep_time()

        assert live.rows("SELECT seq, run, time_us FROM journal ORDER BY seq") == kept
        assert live.rows("SELECT run FROM run_extents ORDER BY run") == [("h#endless",), ("h#on",)]
        assert live.service.prune() == 0


def test_a_hold_and_its_fire_outlive_their_event(home):
    write_rule(home / "rules", 'event.tool == "bad"', level="hold", target="harness", cooldown="1m")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['r']\njournal_retention = '37d'")
    with running(home) as live:
        live.send(tool="bad")
        live.clock.now += 38 * DAY
        assert live.service.prune() > 0
        live.wait(5 * MINUTE)

        assert live.rows("SELECT count(*) FROM journal WHERE tool = 'bad'") == [(0,)]
        assert [hold.held for hold in live.api.live.holds().holds] == ["h"]
        assert live.rows("SELECT rule FROM fires") == [("r",)]
        check = live.api.live.verify()
        assert (check.differences, bool(check.unverified)) == ([], True)
