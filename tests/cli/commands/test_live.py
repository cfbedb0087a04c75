"""The commands on what a service recorded, run after it has stopped."""

import json
import shlex
import shutil

import pytest

from harness_policy.store.database import open_store
from policy_service.config.home import Home
from tests.docs.examples import run
from tests.policy_service.runtime.enforcing import enforce
from tests.policy_service.runtime.running import running
from tests.support import write_rule

ODD = "-x\x1b[2J [b]'"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """`r` and `other` hold the harness h, and `other` holds one with an odd name."""
    folder = tmp_path_factory.mktemp("recorded")
    enforce(folder, level="hold")
    with running(folder) as live:
        live.send(tool="bad", id="first")
        live.send(tool="bad", id="in-cooldown")
        live.send(tool="worse", id="second")
        live.send(tool="worse", id="third", harness=ODD, run="odd#1")
    return folder


@pytest.fixture
def store(recorded, home):
    shutil.copytree(recorded, home, dirs_exist_ok=True)
    return Home.at(home).store


def listed(*words):
    code, printed = run("rules", *words, "--json")
    assert code == 0, printed
    return json.loads(printed)


def events(*options):
    return [fire["event_id"] for fire in listed("fires", *options)]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("fires", "No fire is logged"),
        ("holds", "Nothing is held"),
        ("verify", "Nothing to verify"),
        ("shadow", "no rule is in shadow"),
    ],
)
def test_before_any_service_has_run(command, said):
    code, printed = run("rules", command)
    assert (code, said in printed) == (0, True), printed


@pytest.mark.slow
def test_fires_are_listed_oldest_first_and_filtered(store):
    first = listed("fires")[0]
    expected = {"rule": "r", "at": "2026-03-02T00:00:01Z", "event_id": "first", "target": "h"}
    expected |= {"mode": "active", "declared_level": "hold", "level": "hold", "action": "hold"}
    assert first.items() >= expected.items() and first["id"] == f"r@{first['hash'][:8]}/first"
    assert events() == ["first", "second", "third"]
    assert events("--rule", "other", "--limit", "1") == ["third"]
    assert events("--since", "2026-03-02T00:00:03Z") == ["second", "third"]
    assert events("--until", "2026-03-02 00:00:01 UTC") == ["first"]
    assert events("--mode", "shadow") == []
    printed = run("rules", "fires", "--limit", "2")[1]
    assert "3 fires; these are the latest 2" in printed and "\x1b" not in printed and "[b]" in printed


def test_the_latest_verdict_counts(store):
    fire_id = listed("fires")[0]["id"]
    for verdict in ("useful", "noise"):
        assert run("rules", "verdict", fire_id, verdict) == (0, f"Judged {verdict}: {fire_id}\n")
    assert [fire["verdict"] for fire in listed("fires")] == ["noise", None, None]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["fires", "--rule", "othr"], 1, "other"),
        (["fires", "--since", "soon"], 2, "soon"),
        (["verdict", "nonsense", "noise"], 2, "is not a fire id"),
        (["verdict", "r@00000000/first", "noise"], 1, "the fire log has no fire"),
        (["clear", "nobody"], 1, "is not held; there are holds on"),
        (["clear", "h", "--rule", "third"], 1, "but by other, r"),
        (["shadow", "--max-fires-per-day", "nan"], 2, "--max-fires-per-day"),
    ],
)
def test_a_mistake_is_named(store, words, code, said):
    ended, printed = run("rules", *words)
    assert (ended, said in printed) == (code, True), printed


@pytest.mark.slow
def test_holds_are_cleared_by_rule_or_by_name_and_by_the_printed_command(store):
    holds = listed("holds")
    assert [(hold["held"], hold["rule"], bool(hold["ends"])) for hold in holds] == [
        ("h", "r", True),
        ("h", "other", False),
        (ODD, "other", False),
    ]
    printed = run("rules", "holds")[1]
    assert "\x1b" not in printed and all(hold["clear_command"] in printed for hold in holds)
    assert "is still held by other" in run(*shlex.split(holds[0]["clear_command"])[1:])[1]
    assert run("gate", "h")[0] == 75
    assert run("rules", "clear", "h") == (0, "Cleared the hold of other on the harness h.\n")
    assert run("gate", "h")[0] == 0
    assert run("rules", "clear", "--", ODD)[0] == 0
    assert listed("holds") == []


def test_verify_passes_on_an_honest_log(store):
    code, printed = run("rules", "verify")
    assert (code, "No difference: a replay of 4 live events" in printed, "3 fires" in printed) == (
        0,
        True,
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tampering", "sides"),
    [
        ("DELETE FROM fires WHERE rule = 'r'", ["replay"]),
        ("DELETE FROM fires", ["replay"] * 3),
        ("INSERT INTO fires SELECT * REPLACE ('copy' AS id) FROM fires WHERE rule = 'r'", ["log"]),
        ("UPDATE fires SET target = 'innocent' WHERE rule = 'r'", ["log", "replay"]),
        ("UPDATE fires SET level = 'stop' WHERE rule = 'r'", ["log", "replay"]),
        ("UPDATE fires SET mode = 'shadow' WHERE rule = 'r'", ["log", "replay"]),
        ("UPDATE fires SET aggregates = '[9]' WHERE rule = 'r'", ["log", "replay"]),
        ("UPDATE journal SET tool = 'good' WHERE id = 'third'", ["log"]),
    ],
)
def test_verify_fails_on_a_log_that_was_tampered_with(store, tampering, sides):
    with open_store(store, write=True) as db:
        db.execute(tampering)
    code, printed = run("rules", "verify", "--json")
    assert (code, [each["only_in"] for each in json.loads(printed)["differences"]]) == (1, sides)


def test_verify_says_what_differs_and_what_it_could_not_replay(store):
    with open_store(store, write=True) as db:
        db.execute("DELETE FROM fires WHERE rule = 'r'")
        db.execute("UPDATE rule_versions SET text = 'broken' WHERE rule = 'other'")
    code, printed = run("rules", "verify")
    difference, gap, verdict = printed.splitlines()
    assert difference.startswith("replayed, but not logged: r@") and "2026-03-02 00:00:01" in difference
    assert gap.startswith("unverified: other@") and (code, verdict[:20]) == (1, "Failed: 1 difference")


def test_a_logged_fire_is_explained_as_it_was_after_its_rule_has_changed(store, home):
    fire = listed("fires")[0]
    write_rule(home / "rules", "false")
    (home / "policy.toml").write_text("")
    explained = listed("explain", fire["id"])
    assert [explained[key] for key in ("hash", "level", "action")] == [fire["hash"], "hold", "hold"]
    assert [each["value"] for each in explained["aggregates"]] == [1]
    printed = run("rules", "explain", fire["id"])[1]
    assert "hold: a hold was placed" in printed and "This is the version that fired" in printed
    assert "2026-03-02 00:00" in run("rules", "list")[1]


@pytest.mark.slow
def test_two_holds_of_one_rule_on_a_harness_are_told_once(home):
    write_rule(home / "rules", 'event.tool == "bad"', level="hold", target="run")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['r']")
    with running(home) as live:
        for name in ("h#1", "h#2"):
            live.send(harness="h", run=name, tool="bad")
    assert run("rules", "clear", "h") == (0, "Cleared 2 holds of r on the harness h.\n")
