import pytest

from harness_policy.times import DAY, SECOND
from policy_service.api.events import EventsRequest, IngestRequest
from policy_service.runtime import retention
from tests.fleet_memory.graph.fleet import REPO, act, api_at, around, edit, queue, send
from tests.policy_service.runtime.running import Clock, running
from tests.support import START

EVENTS = [edit(1), edit(2, path="b.py"), act(3, "h#1", "closed"), edit(4, "g#1"), queue(5, "edge_added")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "missing"),
    [
        ("DELETE FROM journal WHERE type = 'edge_added' AND path = 'b.py'", {True}),
        ("DELETE FROM journal WHERE type = 'edge_ended' AND path = 'b.py'", {True, False}),
        ("DELETE FROM journal WHERE type = 'tool' AND path = 'b.py'", {False}),
    ],
)
def test_a_check_fails_on_damage_and_a_rebuild_repairs_it(home, damage, missing):
    api = send(api_at(home), *EVENTS)
    with api.workspace.writing() as db:
        db.execute(damage)
    checked = api.graph.check()
    assert (checked.ok, checked.differing) == (False, 1)
    assert {(each.to_node, each.missing) for each in checked.differences} == {
        (f"file:{REPO}:b.py", each) for each in missing
    }
    assert api.graph.rebuild() == checked.model_copy(update={"ok": True})


def test_an_export_gives_the_same_digest_and_another_time_does_not(home, tmp_path):
    api = send(api_at(home), *EVENTS)
    exported = [each for page in api.events.listing(EventsRequest()) for each in page.events]
    assert send(api_at(tmp_path), *exported).graph.check() == (first := api.graph.check())
    assert first.ok
    assert send(api, queue(4, "edge_added")).graph.check().digest != first.digest


def test_real_transcripts_give_one_digest_in_any_order(samples, tmp_path):
    files = [str(path) for path in sorted((samples / "entire-graph").rglob("*.jsonl"))[::4]]
    one, other = api_at(tmp_path / "one", 10**8), api_at(tmp_path / "other", 10**8)
    one.events.ingest(IngestRequest(paths=files))
    for part in (files[1::2], files[::-2], files):
        other.events.ingest(IngestRequest(paths=part))
    first = one.graph.rebuild()
    assert first == one.graph.rebuild() == other.graph.check()
    assert (first.ok, first.differing) == (True, 0)
    assert min(first.edges[edge] for edge in ("read", "edited", "ran", "recorded", "on_branch")) > 3


@pytest.mark.slow
def test_edges_outlive_the_journal_until_their_own_retention(home, monkeypatch):
    monkeypatch.setattr(retention, "_ROWS_A_TURN", 4)
    (home / "policy.toml").write_text("memory.rules.journal_retention = '45d'\ngraph.retention = '180d'")
    later = 50 * DAY // SECOND
    with running(home, Clock(START + later * SECOND)) as live:
        send(live.api, *EVENTS, edit(later - 9, "g#1", "new.py"))
        live.service.tick_and_derive()
        before = live.api.graph.check()
        live.service.prune()

        after = live.api.graph.rebuild()
        assert live.rows("SELECT DISTINCT path FROM journal") == [("new.py",)]
        assert (after.digest, after.differing) == (before.digest, 0)
        assert (before.source_pruned, after.source_pruned) == (0, 7)

        send(live.api, act(later - 2, "g#1", "closed"), queue(later - 1, "edge_ended"))
        assert around(live.api, f"file:{REPO}:app.py") == {
            "edited": [("run:g#1", 4, later - 2), ("run:h#1", 1, 3)]
        }
        live.service.tick_and_derive()
        live.clock.now += 140 * DAY
        live.believe_the_clock()
        live.service.prune()
        assert live.rows("SELECT count(*) FROM journal") == [(0,)]
        assert around(live.api, f"file:{REPO}:app.py") == {"edited": [("run:g#1", 4, later - 2)]}
        assert around(live.api, f"train:{REPO}@main") == {
            "queued": [(f"pull_request:{REPO}#7", 5, later - 1)]
        }
        live.clock.now += 41 * DAY
        live.believe_the_clock()
        live.service.prune()
        assert live.api.graph.check().edges == {}
