import os

import pytest

from aggregates.admission import admitting
from fleet_memory.derive.ties import tie_session
from fleet_memory.ingest import editions
from harness_policy.times import DAY, MINUTE, SECOND, to_datetime
from policy_service.api.events import IngestRequest
from policy_service.features.episodes import EpisodeJob
from policy_service.runtime import retention
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.runtime.running import Clock, running
from tests.support import START, event, write_events, write_rule

pytestmark = pytest.mark.usefixtures("no_starters")

KEPT = 45 * DAY
ALL_SET = "graph.retention = '45d'\n[memory]\nrules.journal_retention = '45d'\nepisodes.retention = '45d'"


@pytest.fixture
def home(home):
    (home / "policy.toml").write_text(ALL_SET)
    return home


def ingest(live, events):
    path = write_events(live.service.home.state_folder / "old.jsonl", events)
    live.api.events.ingest(IngestRequest(paths=[str(path)]))


def edit(age, run):
    return event(-age / SECOND, action="edit", run=run, repo="x/y/z", paths=[f"{run}.py"])


@pytest.mark.slow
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
        live.service.tick_and_derive()

        assert live.rows("SELECT seq, run, time_us FROM journal ORDER BY seq") == kept
        assert live.rows("SELECT run FROM run_extents ORDER BY run") == [("h#endless",), ("h#on",)]
        assert live.service.prune() == 0


def transcript(path, age):
    ClaudeCode(path.stem, start=to_datetime(START - age)).bash("ls").bash("pytest").write(path)
    os.utime(path, ns=((START - age) * 1000,) * 2)
    return IngestRequest(paths=[str(path)])


def retain(live, setting):
    live.service.home.config_file.write_text(f"[memory.rules]\n{setting}")
    live.api.admin.reload()


def warnings(live):
    return [each for each in live.api.admin.doctor().findings if each.check == "retention"]


@pytest.mark.slow
def test_old_history_is_warned_of_and_comes_back_with_each_longer_retention(home, tmp_path, caplog):
    caplog.set_level("INFO")
    journal = "SELECT id, run, time_us FROM journal ORDER BY ALL"
    old, older = transcript(tmp_path / "a.jsonl", 60 * DAY), transcript(tmp_path / "b.jsonl", 200 * DAY)
    with running(home) as live:
        live.api.events.ingest(old)
        recent = live.rows(journal)
        setting = live.api.events.ingest(older).keeping_setting
        everything = live.rows(journal)
        assert setting == 'journal_retention = "300d"'
        assert [setting in each.remedy for each in warnings(live)] == [True]

        deleted = live.service.prune()
        assert [each.rows for each in caplog.records if each.message == "journal pruned"] == [deleted]
        again = live.api.events.ingest(old)
        assert (again.admitted, again.pruned_before) == (0, to_datetime(START - KEPT))
        assert live.rows(journal) == warnings(live) == []

        for line, kept in (('journal_retention = "100d"', recent), (setting, everything)):
            retain(live, line)
            assert live.api.events.ingest(old).files.read_again == 2
            live.service.prune()
            assert live.rows(journal) == kept
        last = live.api.events.ingest(old)
        assert (last.files.unchanged, last.pruned_before, warnings(live)) == (1, None, [])
        assert live.api.live.verify().ok


def stock(live):
    """After the jobs that delete: how many events, edges and episodes there are."""
    live.service.tick_and_derive()
    live.service.prune()
    EpisodeJob(live.service).step()
    counts = live.rows("SELECT count(*), (SELECT count(*) FROM episodes) FROM journal")[0]
    return (*counts, sum(live.api.graph.check().edges.values()))


def closed_run(age):
    return [edit(age, "h#1"), event(1 - age / SECOND, "closed", run="h#1", repo="x/y/z", outcome="success")]


@pytest.mark.slow
def test_without_a_retention_nothing_is_deleted(home, tmp_path, monkeypatch):
    (home / "policy.toml").unlink()
    with running(home) as live:
        ingest(live, closed_run(900 * DAY))
        request = transcript(path := tmp_path / "a.jsonl", 400 * DAY)
        assert live.api.events.ingest(request).past_retention == 0
        rows = live.rows("SELECT id FROM journal ORDER BY id")
        assert all(before := stock(live)) and not warnings(live)

        path.unlink()
        monkeypatch.setattr(editions, "READERS_VERSION", editions.READERS_VERSION + 1)
        assert live.api.events.ingest(IngestRequest(paths=[str(home / "old.jsonl")])).files.gone == 1
        live.clock.now += 900 * DAY
        live.believe_the_clock()
        assert stock(live) == before
        assert live.rows("SELECT id FROM journal ORDER BY id") == rows


@pytest.mark.slow
def test_pruned_history_comes_back_when_the_retention_is_removed(home, tmp_path):
    request = transcript(tmp_path / "a.jsonl", 60 * DAY)
    with running(home) as live:
        admitted = live.api.events.ingest(request).admitted
        assert live.service.prune()
        retain(live, "")
        assert live.api.events.ingest(request).admitted == admitted


@pytest.mark.slow
@pytest.mark.parametrize("has_served", [False, True])
def test_a_clock_ahead_erases_nothing_until_the_service_has_long_run_by_it(home, monkeypatch, has_served):
    monkeypatch.setattr("policy_engine.live.clock.PROBATION", 5 * MINUTE)
    with running(home) as live:
        ingest(live, closed_run(40 * DAY))
        live.wait(6 * MINUTE * has_served)
        assert all(before := stock(live))
        if not has_served:
            live.rows("DELETE FROM rulesets")
    with running(home, Clock(START + 365 * DAY + SECOND)) as live:
        live.wait(4 * MINUTE)
        assert stock(live) == before
        assert "once the service has run for a week" in warnings(live)[0].problem
        live.wait(2 * MINUTE)
        assert stock(live) == (0, 0, 0)


@pytest.mark.slow
def test_everyday_pruning_is_no_warning(home):
    with running(home) as live:
        ingest(live, [edit(KEPT + MINUTE, "h#1"), edit(KEPT - MINUTE, "h#2")])
        assert warnings(live)
        live.service.prune()
        live.clock.now += DAY
        assert not warnings(live)


@pytest.mark.slow
def test_a_tie_goes_with_its_run_so_a_resumed_session_is_its_own(home, tmp_path):
    with running(home) as live:
        ends = [event(-50 * DAY / SECOND, each, run="h#old") for each in ("opened", "closed")]
        ingest(live, [*ends, event(-50 * DAY / SECOND, "opened", run="h#on"), edit(DAY, "h#on")])
        with live.service.writing() as db, admitting(db):
            tie_session(db, "s", "h", "h#old", START - 50 * DAY)
            tie_session(db, "t", "h", "h#on", START - 50 * DAY)
            tie_session(db, "u", "h", "h#not-journalled-yet", START)

        live.service.prune()
        live.api.events.ingest(transcript(tmp_path / "s.jsonl", DAY))

        assert live.rows('SELECT "session" FROM session_ties ORDER BY ALL') == [("t",), ("u",)]
        assert live.rows("SELECT DISTINCT harness = 'h' FROM journal WHERE tool = 'Bash'") == [(False,)]


@pytest.mark.slow
def test_only_the_cursor_of_an_old_deleted_file_goes(home, tmp_path):
    with running(home) as live:
        for name, age in (("old", 50), ("old-deleted", 50), ("new-deleted", 1)):
            live.api.events.ingest(transcript(path := tmp_path / f"{name}.jsonl", age * DAY))
            if "deleted" in name:
                path.unlink()
        live.service.prune()
        names = live.rows("SELECT parse_filename(decode(file), true) FROM transcript_cursors ORDER BY ALL")
        assert names == [("new-deleted",), ("old",)]


def test_a_hold_and_its_fire_outlive_their_event(home):
    write_rule(home / "rules", 'event.tool == "bad"', level="hold", target="harness", cooldown="1m")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['r']\njournal_retention = '37d'")
    with running(home) as live:
        live.send(tool="bad")
        live.clock.now += 38 * DAY
        live.believe_the_clock()
        assert live.service.prune() > 0
        live.wait(5 * MINUTE)

        assert live.rows("SELECT count(*) FROM journal WHERE tool = 'bad'") == [(0,)]
        assert [hold.held for hold in live.api.live.holds().holds] == ["h"]
        assert live.rows("SELECT rule FROM fires") == [("r",)]
        check = live.api.live.verify()
        assert (check.differences, bool(check.unverified)) == ([], True)
