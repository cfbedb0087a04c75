"""What format 2 adds to a store of format 1, and what that must leave as it was."""

import json

import pytest

from harness_policy.store.database import open_store
from harness_policy.times import SECOND
from policy_service.api.admin import VerifyRequest
from policy_service.api.events import IngestRequest
from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from policy_service.runtime.rereading import Rereader
from policy_service.runtime.workspace import Workspace
from tests.kept.contents import USER, move_user
from tests.kept.cookbook import KEPT, outcomes, write_rules
from tests.kept.test_kept import assert_replays, unpack
from tests.policy_service.runtime.following import following
from tests.policy_service.runtime.running import Clock
from tests.support import write_rule

SHELL_CALLS = """SELECT count(*), count(*) FILTER (len(commands) > 0),
        count(*) FILTER ('attempt:' || id IN (SELECT id FROM journal))
    FROM journal WHERE type = 'tool' AND origin = 'transcript' AND len(programs) > 0"""


@pytest.fixture
def api(home):
    now = unpack(1, home)["now"] + SECOND
    with open_store(Home.at(home).store, write=True) as db:
        move_user(db, USER, home.parent.resolve())
    return Api(Workspace(Home.at(home), now=lambda: now))


def shell_calls(api):
    with api.workspace.reading(show="yes") as db:
        return db.execute(SHELL_CALLS).fetchall()[0]


@pytest.mark.slow
def test_the_previous_cookbook_keeps_its_hashes_and_fires(api, inside, tmp_path):
    kept = json.loads(KEPT.read_text())
    assert len(kept["as_kept"]) == 16 and sum(bool(each["fires"]) for each in kept["as_kept"].values()) > 2
    command = (
        "rules",
        "backtest",
        write_rules(tmp_path / "cookbook", kept["texts"]),
        "--since",
        "all",
        "--json",
    )
    assert outcomes(inside(*command).stdout) == kept["as_kept"]
    assert api.events.ingest(IngestRequest()).files.read_again
    assert outcomes(inside(*command).stdout) == kept["ingested"]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["ingest", "a service that follows", "a service that does not"])
def test_the_transcripts_fill_the_new_fields_and_fire_nothing(api, home, by):
    calls, with_text, _ = shell_calls(api)
    assert calls and not with_text
    with api.workspace.writing() as db:
        # Work that was left undone, and would rename a run in the packets' span.
        db.execute("DELETE FROM session_ties WHERE session = 'earlier'")
    logged = api.live.fires(FiresRequest()).total
    write_rule(home / "rules", "true", "every-call", on="call", cooldown="1m")
    if by == "a service that does not":
        config = home / "policy.toml"
        config.write_text(config.read_text().replace('follow = ["~/transcripts"]', ""))
    if by == "ingest":
        api.events.ingest(IngestRequest())
    else:
        with following(home, Clock(api.workspace.now())) as live:
            live.step()
            Rereader(live.service).step()
    assert shell_calls(api) == (calls, calls, calls)
    assert api.live.fires(FiresRequest()).total == logged
    assert_replays(api)
    assert [hold.held for hold in api.live.holds().holds] == ["api"]
    packets = sorted((home.parent / "packets").rglob("packet*.json"))
    replays = [api.admin.verify_evidence(VerifyRequest(path=path)).replay for path in packets]
    assert [each.status for each in replays] == ["reproduced"] * 3, replays


def test_a_backtest_of_an_old_snapshot_says_what_it_lacks(api, home, inside, tmp_path):
    rule = write_rule(tmp_path, 'invokes("make")', on="call")
    said = inside(
        "rules", "backtest", rule, "--since", "all", "--journal", home.parent / "journal.parquet"
    ).stdout
    assert (
        "lacks for" in said and "start was not recorded" in " ".join(said.split()) and "No fires" not in said
    )
