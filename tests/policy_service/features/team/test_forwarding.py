"""What reaches the hub, how often, and as whose."""

import json
from dataclasses import replace

import pytest

from aggregates.admission import admitting, remove
from harness_policy.errors import RefusedError
from harness_policy.times import DAY, HOUR, MINUTE, SECOND, to_datetime, to_micros
from policy_service.api.admin import BackupRequest
from policy_service.api.events import IngestRequest, SendRequest
from policy_service.api.groups import Api
from policy_service.api.live import VerdictRequest
from policy_service.api.operation import DeniedError, check_tier
from policy_service.config.access import Caller
from policy_service.features.team import outgoing
from policy_service.features.team.messages import Changes, MemberReport
from policy_service.rpc.schema.procedures import all_procedures
from policy_service.runtime.actions import Outbox
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.features.hooks.sessions import Session
from tests.policy_service.features.team.teams import APP, HARNESS, native
from tests.policy_service.runtime.enforcing import actions, drain
from tests.policy_service.workflows.remotes import Checkout

ERRORS = {"r": {"when": "event.is_error", "message": "{{harness}} at {{path}}"}}
EDIT = {"action": "edit", "paths": ["a.py"]}


def checkout(folder, repo):
    Checkout(folder).git("remote", "add", "origin", f"https://{repo}.git")
    return str(folder)


def read(machine, transcript):
    path = transcript.write(machine.home.state_folder / f"{transcript.session}.jsonl")
    for each in machine.team.machines:
        each.clock.now = max(each.clock.now, to_micros(transcript.now))
    machine.api.events.ingest(IngestRequest(paths=[str(path)]))


@pytest.mark.slow
def test_machines_with_the_same_names_stay_apart_and_collide(team):
    rules = {
        "own": {"when": 'count({"harness": event.harness}, duration("1h")) >= 3'},
        "across": {
            "when": 'distinct("machine", {"repo": event.repo}, duration("1h")) >= 2',
            "target": "repo",
        },
        "clash": {"when": 'event.type == "collision_started"', "on": "graph_event", "target": "node"},
    }
    hub, ada, bob = team.start_hub(rules), team.join("ada"), team.join("bob")
    for number in (1, 2):
        for member in (ada, bob):
            member.does(f"e{number}", machine="bob", **EDIT)
            member.sync()
    hub.service.tick_and_derive()
    assert hub.rows("SELECT id, machine, harness, run, session FROM journal WHERE id ^@ 'e1'") == [
        (f"e1@{name}", name, f"{HARNESS}@{name}", f"{HARNESS}@{name}#1", f"s1@{name}")
        for name in ("ada", "bob")
    ]
    assert [(fire.rule, fire.machine) for fire in hub.fires()] == [("across", "bob"), ("clash", "ada")]


@pytest.mark.slow
def test_an_event_that_is_derived_again_is_there_once_as_it_now_is(team, tmp_path):
    hub, ada = team.start_hub({"r": {"when": 'event.type == "tool"', "cooldown": "1m"}}), team.join("ada")
    lines = ClaudeCode(cwd=checkout(tmp_path / "app", APP), start=to_datetime(ada.clock.now))
    call = lines.prompt().call("Bash", {"command": "pytest"}).last_call
    query = "SELECT id, result FROM journal WHERE kind <> 'graph_event' ORDER BY ALL"
    results = []
    for step in (lambda: lines.prompt(), lambda: lines.wait(minutes=2).result("1 failed", True, call)):
        step()
        read(ada, lines)
        ada.sync()
        assert hub.rows(query) == sorted((f"{name}@ada", result) for name, result in ada.rows(query))
        results += hub.rows("SELECT result FROM journal WHERE type = 'tool'")
    assert results == [("unknown",), ("failed",)]
    assert len(hub.fires()) == 1


@pytest.mark.slow
def test_removed_rows_go_with_their_edges_however_small_the_batches(team, monkeypatch):
    monkeypatch.setattr(outgoing, "_MOST_CHARACTERS", 1)
    hub, ada = team.start_hub(), team.join("ada")
    for number in range(3):
        ada.does(f"e{number}", run=f"{HARNESS}#{number}", **EDIT)
    ada.does("last")
    for _ in range(5):
        ada.sync()
    hub.service.tick_and_derive()
    assert len(hub.ids("type = 'edge_added'")) == 3
    with ada.service.writing() as db, admitting(db):
        remove(db, "id ^@ 'e'")
    for _ in range(3):
        ada.sync()
    hub.service.tick_and_derive()
    assert hub.ids("true") == ["last@ada"]
    assert [len(each.changes.removed) for each in ada.sent[-3:]] == [1, 1, 1]


def test_a_repeated_or_overtaken_report_changes_nothing(team):
    hub, ada = team.start_hub(ERRORS), team.join("ada")
    ada.does("e1", is_error=True)
    ada.sync()
    first = ada.sent[-1]
    with ada.service.writing() as db, admitting(db):
        remove(db, "id = 'e1'")
    ada.sync()
    assert team.as_member("ada").team.exchange(first).cursor == ada.sent[-1].changes.cursor
    assert (hub.ids(), len(hub.fires())) == ([], 1)


def test_a_report_that_was_held_up_does_not_pass_for_fresh(team):
    hub, ada = team.start_hub(), team.join("ada")
    ada.sync()
    ada.does("e")
    team.is_down = True
    with pytest.raises(RefusedError):
        ada.sync()
    team.is_down = False
    team.pass_time(HOUR)
    team.as_member("ada").team.exchange(ada.sent[-1])
    ada.sync()
    assert hub.rows("SELECT at_us, live FROM journal") == [(hub.clock.now - HOUR, False)]


@pytest.mark.slow
def test_a_repo_that_is_listed_later_brings_its_history(team):
    hub, ada = team.start_hub(ERRORS), team.join("ada")
    ada.does("old", ago=7 * DAY, repo="forge.example/ada/toy", is_error=True)
    ada.does("new", is_error=True)
    ada.does("nowhere", repo="")
    ada.sync()
    before = hub.rows("SELECT seq, live FROM journal WHERE id = 'new@ada'")
    ada.change("hub", repos=["*"])
    ada.sync()
    assert (hub.ids(), hub.ids("live")) == (["new@ada", "old@ada"], ["new@ada"])
    assert hub.rows("SELECT seq, live FROM journal WHERE id = 'new@ada'") == before
    assert len(hub.fires()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("restored", ["hub", "ada"])
def test_nothing_is_lost_when_a_store_is_restored(team, tmp_path, restored):
    machines = hub, ada = team.start_hub(), team.join("ada")
    machine = machines[restored == "ada"]
    machine.api.admin.backup(BackupRequest(path=tmp_path / "backup"))
    for name in "ab":
        ada.does(name)
    ada.sync()
    machine.restore(tmp_path / "backup")
    for name in "cde":
        ada.does(name)
    ada.sync()
    ada.sync()
    assert hub.ids() == [f"{name}@ada" for name in "abcde"]


@pytest.mark.slow
@pytest.mark.parametrize("off", [HOUR, -HOUR])
def test_a_wrong_clock_is_corrected_and_what_comes_late_is_history(team, off):
    hub, ada = team.start_hub(), team.join("ada")
    hub.clock.now += 2 * HOUR
    ada.clock.now += 2 * HOUR + off
    ada.does("late")
    team.pass_time(10 * MINUTE)
    ada.does("fresh")
    ada.sync()
    assert hub.rows("SELECT id, at_us, live FROM journal ORDER BY at_us") == [
        ("late@ada", hub.clock.now - 10 * MINUTE - SECOND, False),
        ("fresh@ada", hub.clock.now, True),
    ]
    assert f"the clock of ada is 1h {'ahead of' if off > 0 else 'behind'} the hub's" in hub.findings()[0]


def test_nothing_of_an_unlisted_repo_and_no_command_text_leaves(team, tmp_path):
    rules = {"r": {"when": 'event.type == "tool"', "cooldown": "1m", "message": "{{run}} {{path}}"}}
    hub, ada = team.start_hub(), team.join("ada", rules)
    app, private = checkout(tmp_path / "app", APP), checkout(tmp_path / "quokka", "forge.example/ada/quokka")
    lines = ClaudeCode(cwd=private, branch="wombat", start=to_datetime(ada.clock.now)).prompt().bash("ls")
    read(ada, lines)
    lines.cwd, lines.branch = app, "main"
    read(ada, lines.wait(minutes=2).bash("grep -r narwhal ."))
    ada.does("outside", paths=[f"{private}/plan.md", "../quokka/b", "kept.py"], run=f"{HARNESS}#2")
    ada.does("unlisted", repo="forge.example/ada/quokka", run=f"{HARNESS}#3")
    for fire in ada.fires():
        ada.api.live.verdict(VerdictRequest(fire_id=fire.id, verdict="noise"))
    ada.sync()
    said = "".join(each.model_dump_json() for each in ada.sent)
    assert not [word for word in ("quokka", "wombat", "narwhal", "unlisted", str(tmp_path)) if word in said]
    assert hub.rows("SELECT paths FROM journal WHERE id = 'outside@ada'") == [(["kept.py"],)]
    assert [fire.verdict for fire in hub.fires()] == ["noise"] * 2 and len(ada.fires()) == 4

    ada.change("sources", share_commands=["hub"])
    ada.sync()
    assert hub.rows("SELECT commands FROM journal WHERE type = 'tool' AND tool = 'Bash'") == [
        (["grep -r narwhal ."],)
    ]


def test_a_faulty_line_holds_up_no_other(team):
    hub = team.start_hub()
    lines = [json.dumps(native(hub.clock.now, "good")), "{", json.dumps(native(0, "edge", type="edge_added"))]
    changes = Changes(after="", cursor="1", live="\n".join(lines))
    reply = team.as_member("ada").team.exchange(MemberReport(clock_us=hub.clock.now, changes=changes))
    assert (reply.cursor, reply.rejected, hub.ids("true")) == ("1", 2, ["good@ada"])


def test_only_a_member_exchanges_and_it_does_nothing_else(team):
    for procedure in all_procedures():
        if (operation := procedure.operation).name != "Exchange":
            with pytest.raises(DeniedError):
                check_tier("member", operation.access, operation.name)
    hub = team.start_hub()
    with pytest.raises(DeniedError):
        hub.api.team.exchange(MemberReport(clock_us=0))
    sender = Api(replace(Workspace.of(hub.service), caller=Caller(tier="ingest", harnesses=("h",))))
    for fields in ({"name": "e@ada"}, {"name": "e", "machine": "ada"}):
        line = json.dumps(native(hub.clock.now, harness="h", run="h#1", session="h#1", **fields))
        with pytest.raises(DeniedError, match="only a member speaks for a machine"):
            sender.events.send(SendRequest(lines=line))


@pytest.mark.slow
def test_a_fire_is_announced_once_and_the_hub_denies_nothing(team, tmp_path):
    rules = {"r": {"when": '"push" in event.flags', "on": "call", "level": "deny"}}
    hub = team.start_hub(rules, ["r"], notify={"command": ["/bin/true"]})
    app = checkout(tmp_path / "app", APP)
    for member, is_refused in ((team.join("ada", rules, ["r"]), True), (team.join("bob"), False)):
        assert (
            bool(Session(member, "claude-code", tmp_path, "late").run("git push", cwd=app).rule) == is_refused
        )
        member.service.flush_hooks()
        member.sync()
        drain(Outbox(hub.service))
    assert [(fire.machine, fire.action, fire.member_action) for fire in hub.fires()] == [
        ("ada", "notify", "deny"),
        ("bob", "notify", None),
    ]
    assert sorted(actions(hub, "notify")) == [("done", ""), ("done", "its machine has logged it")]


@pytest.mark.slow
def test_a_fire_that_the_hub_derives_first_waits_for_the_members(team):
    rules = {"r": {"when": 'event.type == "edge_added"', "on": "graph_event", "target": "node"}}
    hub, ada = team.start_hub(rules, notify={"command": ["/bin/true"]}), team.join("ada", rules)
    ada.does("e", **EDIT)
    ada.sync()
    hub.service.tick_and_derive()
    drain(outbox := Outbox(hub.service))
    ada.service.tick_and_derive()
    ada.sync()
    team.pass_time(MINUTE)
    drain(outbox)
    assert (actions(hub, "notify"), len(hub.fires())) == ([("done", "its machine has logged it")], 1)


@pytest.mark.slow
def test_doctor_tells_who_is_behind_silent_or_running_other_rules(team, monkeypatch):
    monkeypatch.setattr(outgoing, "_SEQS_AT_ONCE", 2)
    hub, ada = team.start_hub(ERRORS), team.join("ada", {"mine": {"when": "event.is_error"}})
    for name in "abc":
        ada.does(name)
    ada.link.step()
    ada.link.step()
    assert hub.findings() == [
        "ada is behind by about 3 rows",
        "ada runs other rules: it lacks the hub's version of r, and runs 1 rule that the hub does not",
        "bob is silent: it has never reported",
    ]
    team.is_down = True
    team.pass_time(HOUR)
    with pytest.raises(RefusedError):
        ada.sync()
    assert hub.findings()[0].startswith("ada has been silent since 2026-03-02")
    silent, behind, other = ada.findings()
    assert silent.startswith("the hub has been silent since") and "behind" in behind and "runs mine" in other


@pytest.mark.slow
def test_doctor_tells_a_member_whose_list_matches_none_of_its_repos(team):
    _, ada = team.start_hub(), team.join("ada")
    ada.sync()
    assert ada.findings() == []
    ada.does("a", repo="forge.example/other/app")
    ada.sync()
    [found] = [each for each in ada.api.admin.doctor().findings if each.check == "hub"]
    assert "matches no repo" in found.problem and found.remedy.endswith("forge.example/other/app")
    ada.does("b")
    ada.sync()
    assert ada.findings() == []


def test_every_event_of_real_transcripts_is_taken(team, samples):
    hub, ada = team.start_hub(), team.join("ada")
    team.pass_time(3650 * DAY)
    ada.change("hub", repos=["*"])
    ada.api.events.ingest(IngestRequest(paths=[str(samples)]))
    ada.sync()
    query = """SELECT type, result, count(*), sum(tokens), sum(at_us) FROM journal
               WHERE repo <> '' AND kind IN ('run_event', 'call') GROUP BY ALL ORDER BY ALL"""
    assert hub.rows(query) == ada.rows(query) != []
