"""A user's folder from each format must open whole. `python -m tests.kept.write` writes the current one."""

import json
import tarfile

import pytest

from harness_policy.store.database import open_store
from harness_policy.store.migrations import FORMAT_VERSION
from harness_policy.times import MINUTE, SECOND, to_datetime
from policy_service.api.admin import VerifyRequest
from policy_service.api.events import EventsRequest
from policy_service.api.facts import FactFilter, FactId
from policy_service.api.graph import CursorRequest, WhyRequest
from policy_service.api.groups import Api
from policy_service.api.proposals import ProposalName
from policy_service.api.runs import GateRequest
from policy_service.config.home import Home
from policy_service.features.episodes import recalled_episodes
from policy_service.features.explain import ExplainRequest
from policy_service.features.fires import FiresRequest
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.kept.contents import USER, archive_of, move_user, rows_of, tables_of
from tests.policy_service.runtime.following import add, following
from tests.policy_service.runtime.running import Clock

APP = "forge.example/acme/app"
REMEDY = "add a migration; or, if this format is unreleased, run `python -m tests.kept.write`"
SCHEMA = """SELECT sql FROM duckdb_tables() UNION ALL SELECT sql FROM duckdb_triggers()
    UNION ALL SELECT sql FROM duckdb_indexes() UNION ALL SELECT sql FROM duckdb_views() WHERE NOT internal"""


def unpack(version, home):
    with tarfile.open(archive_of(version)) as tar:
        tar.extractall(home.parent, filter="data")
    return json.loads((home.parent / "kept.json").read_text())


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="v{}".format)
def kept(request, home):
    return unpack(request.param, home)


@pytest.fixture
def api(kept, home):
    return Api(Workspace(Home.at(home), now=lambda: kept["now"]))


def assert_replays(api):
    check = api.live.verify()
    assert (check.differences, check.unverified) == ([], [])
    own = [fire for fire in api.live.fires(FiresRequest()).fires if not fire.member_action]
    assert check.fires == len(own) > 0


def test_the_latest_has_rows_in_every_table(home, db):
    tables = unpack(FORMAT_VERSION, home)["tables"]
    empty = [table for table in tables_of(db) if not tables.get(table, {}).get("rows")]
    assert empty == ["refusals"], "give each table rows in story.py, and run `python -m tests.kept.write`"


def test_it_opens_with_the_schema_of_a_new_store_and_every_row(kept, home, db):
    with open_store(Home.at(home).store, write=False) as opened:
        assert set(opened.execute(SCHEMA).fetchall()) == set(db.execute(SCHEMA).fetchall()), REMEDY
        del kept["tables"]["store_format"]
        for table, content in kept["tables"].items():
            assert rows_of(opened, table, content["columns"]) == content["rows"], table


@pytest.mark.slow
def test_the_api_reads_it(api, kept):
    assert_replays(api)
    assert [(hold.rule, hold.held) for hold in api.live.holds().holds] == [("redeploy", "api")]
    assert [api.runs.gate(GateRequest(harness=name)).held for name in ("api", "web")] == [True, False]
    judged = api.live.fires(FiresRequest(rule="failing")).fires[0]
    assert (judged.mode, judged.verdict) == ("shadow", "useful")
    assert api.rules.explain(ExplainRequest(fire_id=judged.id)).fire_id == judged.id
    [shadowed] = [rule for rule in api.rules.list_rules().rules if rule.mode == "shadow"]
    assert (shadowed.rule, shadowed.source) == ("failing", "ops")
    assert shadowed.shadow_until < to_datetime(kept["now"] + (7 * 24 * 60 - 10) * MINUTE)
    assert api.graph.why_run(WhyRequest(name="api")).cost_cents == 31
    assert api.proposals.get(ProposalName(rule="mined")).rationale == "It came first."
    assert api.graph.sync_cursor(CursorRequest(repo=APP)).commit == "b" * 40

    [contradicted] = api.facts.listing(FactFilter(contradicted=True)).facts
    detail = api.facts.show(FactId(id=contradicted.id))
    assert (detail.fact.status, detail.fact.anchors) == ("live", ["a.py:5-7"])
    assert [vote.stance for vote in detail.votes] == ["support", "contradict"]
    episodes, degraded = recalled_episodes(api.workspace, "api#1", [APP], 5)
    assert episodes and not degraded

    [job] = [job for job in api.one_shots.listing().jobs if job.name == "tidy"]
    assert (job.last.run, job.last.outcome, job.last.failures) == ("tidy#1", "failed", 1)


@pytest.mark.slow
def test_its_packets_and_its_snapshot_still_hold(api, home):
    packets = sorted((home.parent / "packets").rglob("packet*.json"))
    checks = [api.admin.verify_evidence(VerifyRequest(path=path)) for path in packets]
    assert [(each.ok, each.replay.status) for each in checks] == [(True, "reproduced")] * 3, checks

    def events(api):
        return [event for page in api.events.listing(EventsRequest()) for event in page.events]

    exported = events(Api(Workspace(api.workspace.home, home.parent / "journal.parquet")))
    assert exported and exported == events(api)[: len(exported)]


@pytest.mark.slow
def test_a_service_goes_on_from_it(kept, home):
    with open_store(Home.at(home).store, write=True) as db:
        move_user(db, USER, home.parent.resolve())
    with following(home, Clock(kept["now"] + SECOND)) as live:
        assert live.api.runs.settle().closed == 1
        live.step()
        calls = len(live.tools())

        # Only the readers' kept state knows which calls these results answer.
        start = to_datetime(live.clock.now)
        claude = ClaudeCode("claude", start=start).result("Exit code 1", error=True, call_id="claude-waits")
        codex = Codex(start=start).exited(1, call_id="codex-waits")
        for name, session in {"claude": claude, "codex": codex}.items():
            add(home.parent / f"transcripts/{name}.jsonl", session.lines()[-1] + b"\n")
        live.clock.now += 3 * SECOND
        live.step()
        assert len(live.tools()) == calls + 2
        assert (
            live.rows("SELECT result, live FROM journal WHERE type = 'tool' AND id LIKE '%-waits'")
            == [("failed", True)] * 2
        )

        # The hold of `web` was cleared, and its cooldown with it. The second call of `new` is held already.
        for harness in ("web", "new", "new"):
            live.send(tool="deploy", harness=harness, run=f"{harness}#2")
        live.wait(MINUTE)
        assert [hold.held for hold in live.api.live.holds().holds] == ["api", "web", "new"]
        assert live.api.graph.check().ok
        assert_replays(live.api)
