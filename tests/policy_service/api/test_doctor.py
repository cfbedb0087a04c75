import json
import re
import shutil
import subprocess

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import DAY, MINUTE, SECOND
from policy_service.rpc.connect import connect
from policy_service.runtime.actions import PAUSES, Outbox
from policy_service.runtime.followers import Followers
from policy_service.workflows.init import create_policy_repo
from tests.docs.examples import run
from tests.policy_service.runtime.enforcing import drain
from tests.policy_service.runtime.running import running
from tests.support import START, event, write_events, write_rule

NOTIFY = "[notify]\ncommand = ['/bin/sh', '-c', ':']\n"


def configure(home, rules="", more=NOTIFY, when='event.tool == "bad"'):
    write_rule(home / "rules", when, level="hold", target="harness")
    (home / "policy.toml").write_text(f"[memory.rules]\n{rules}\n{more}")


def found(api):
    return [(each.severity, each.check) for each in api.admin.doctor().findings]


def test_a_new_installation_is_healthy_and_is_left_as_it_was(home):
    assert run("doctor") == (0, "No problems found. The service is not running.\n")
    assert list(home.iterdir()) == []


def test_a_nearly_full_disk_is_a_warning(home, monkeypatch):
    usage = shutil.disk_usage(home)._replace(free=50_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    code, said = run("doctor")
    assert (code, "has 50 MB left" in said) == (0, True)


@pytest.mark.parametrize(
    ("rules", "when", "said"),
    [
        ("enforce = ['comit-on-red']", "true", 'names no loaded rule.*"commit-on-red"'),
        ("enforce = ['r@0123456789abcdef']", "true", "pins another version"),
        ("enforce = ['r']", "event.nothing", "does not load"),
        ("enforce = ['r']\ndisable = ['r']", "true", "the disable list"),
    ],
)
def test_an_entry_that_enforces_nothing_is_a_failure(home, rules, when, said):
    configure(home, rules, when=when)
    code, printed = run("doctor", "--json")
    first, *others = json.loads(printed)["findings"]
    assert (code, first["severity"], first["check"]) == (1, "failure", "enforce")
    assert re.search(said, first["problem"])
    assert {each["severity"] for each in others} == {"warning"}


def test_warnings_come_with_remedies_and_exit_0(home):
    configure(home, "enforce = ['r']\ndisable = ['commit-on-red']")
    code, printed = run("doctor")
    service, start, disabled, enable, tally = printed.splitlines()
    assert (code, tally) == (0, "0 failures, 2 warnings. The service is not running.")
    assert service.startswith("warning: rules are enforced, but no service runs")
    assert disabled.startswith("warning: commit-on-red is disabled")
    assert (start, enable) == (
        "  remedy: run `harness service start`",
        "  remedy: to run it, take it off that list",
    )


def test_an_entry_for_a_rule_that_only_notifies_is_a_warning(home):
    configure(home, "enforce = ['r', 'spend-spike']")
    [finding] = connect().admin.reload().findings
    assert (finding.severity, finding.check) == ("warning", "enforce")
    assert '"spend-spike", but its level is notify' in finding.problem


def test_an_enforced_rule_is_reported_while_its_repo_is_unsynced_and_while_it_is_in_shadow(home, tmp_path):
    create_policy_repo(tmp_path / "ops")
    write_rule(tmp_path / "ops" / "rules", "true", "shared", level="hold", target="harness")
    for words in (
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "a"],
    ):
        subprocess.run(["git", *words], cwd=tmp_path / "ops", check=True)
    configure(home, "enforce = ['shared']", f"{NOTIFY}[policy_repo.ops]\nremote = '{tmp_path / 'ops'}'")
    assert run("reload")[1].splitlines()[0].count("run `harness policy sync ops`") == 1
    assert run("policy", "sync")[0] == 0
    with running(home) as live:
        [finding] = live.api.admin.doctor().findings
        assert "is in shadow, so it reaches no agent yet" in finding.problem
        configure(
            home,
            "enforce = ['shared']\nshadow_period = '0s'",
            f"[policy_repo.ops]\nremote = '{tmp_path / 'ops'}'",
        )
        assert live.api.admin.reload().findings == []


def test_a_reload_tells_of_paths_and_programs_that_cannot_be_used(home):
    more = "[notify]\ncommand = ['/bin/echo hi']\n[sources]\nfollow = ['~/logs/*.jsonl']"
    configure(home, "enforce = ['comit-on-red']", more)
    entry, program, source, _ = run("reload")[1].splitlines()
    assert 'did you mean "commit-on-red"? If so, correct' in entry
    assert "each argument as an item of its own" in program
    assert "does not exist; name a file or a folder, not a pattern" in source


def test_a_service_that_follows_none_of_the_transcripts_is_a_warning(home):
    configure(home)
    (home.parent / ".claude" / "projects").mkdir(parents=True)
    assert found(connect()) == []
    with running(home) as live:
        assert found(live.api) == [("warning", "source")]
        assert "nothing is followed" in live.api.admin.reload().findings[0].problem
        configure(home, more=f"{NOTIFY}[sources]\nfollow = ['~/.claude/projects']")
        assert live.api.admin.reload().findings == []


def test_a_changed_rule_is_reported_until_it_is_pinned(home):
    configure(home, "enforce = ['r']")
    with running(home) as live:
        assert found(live.api) == []
        configure(home, "enforce = ['r']", when='event.tool == "worse"')
        assert found(live.api) == [("warning", "changed_rule"), ("warning", "not_reloaded")]
        live.service.reload()
        (changed,) = live.api.admin.doctor().findings
        pin = re.findall('"r@[0-9a-f]+"', changed.remedy)[0]
        configure(home, f"enforce = [{pin}]", when='event.tool == "worse"')
        live.service.reload()
        assert found(live.api) == []


@pytest.mark.slow
def test_holds_lag_and_failing_actions_are_reported_while_they_last(home):
    configure(home, "enforce = ['r']", NOTIFY.replace("':'", "'exit 3'"))
    with running(home) as live:
        outbox = Outbox(live.service)
        live.send(harness="a b", run="a b#1", tool="bad")
        drain(outbox)
        live.clock.now += MINUTE
        lag, hold, action = live.api.admin.doctor().findings
        assert lag.problem == "the evaluator is 60s behind the clock"
        assert "`harness rules clear 'a b' --rule r`" in hold.remedy
        assert re.fullmatch("1 notification .* tried again.*exited with 3", action.problem)
        for pause in PAUSES:
            live.clock.now += pause
            drain(outbox)
        assert "failed for good" in live.api.admin.doctor().findings[-1].problem
        live.clock.now += DAY
        live.service.tick_and_derive()
        assert found(live.api) == [("warning", "hold")]
    assert ("warning", "hold") in found(connect())


@pytest.mark.slow
def test_a_source_is_reported_when_missing_silent_for_a_day_or_unreadable(home, tmp_path):
    folder = tmp_path / "events"
    configure(home, more=f"{NOTIFY}[sources]\nfollow = ['{folder}']")
    with running(home) as live:
        followers = Followers(live.service)

        def problems():
            live.service.tick_and_derive()
            for step in (followers.read_recent, followers.read_backlog, followers.read_recent):
                step()
            return "\n".join(each.problem for each in live.api.admin.doctor().findings)

        assert problems().endswith("which does not exist")
        folder.mkdir()
        assert problems() == ""
        live.clock.now += DAY + MINUTE
        assert "has given no event since" in problems()
        live.clock.now += MINUTE
        path = write_events(folder / "a.jsonl", [event((live.clock.now - START) / SECOND, "tool")])
        assert problems() == ""
        with path.open("a") as file:
            print("{oops", file=file)
        live.clock.now += MINUTE
        assert "a.jsonl:2" in problems()


def test_a_bad_configuration_fails_and_the_service_is_checked_by_its_last_good_one(home):
    configure(home, "enforce = ['r']", more="")
    with running(home) as live:
        configure(home, "enforse = []")
        assert found(live.api) == [("failure", "configuration"), ("warning", "notify")]
    code, printed = run("doctor")
    assert code == 1
    assert "policy.toml:2" in printed


def test_unusable_files_programs_and_urls_are_named_without_their_secrets(home):
    (home / "open.token").write_text("SECRET")
    more = f"""[notify]\ncommand = ['{home}/open.token']\nurls = ['nosuch://SECRET']
        [server.tokens.open]\nfile = '{home}/open.token'\ntier = 'read'
        [server.tokens.gone]\nfile = '{home}/gone.token'\ntier = 'read'"""
    configure(home, more=more)
    (home / "open.token").chmod(0o644)
    (home / "policy.toml").chmod(0o600)
    result = connect().admin.doctor()
    assert [each.check for each in result.findings] == ["notify", "secret_file", "secret_file", "program"]
    assert not result.ok
    assert "SECRET" not in result.model_dump_json()


def test_the_service_refuses_a_url_that_could_never_be_told(home):
    configure(home)
    with running(home) as live:
        configure(home, more="[notify]\nurls = ['nosuch://x']")
        with pytest.raises(RefusedError, match="cannot use URL 1"):
            live.service.reload()
        assert live.service.config.notify.command
    with pytest.raises(RefusedError, match="cannot use URL 1"), running(home):
        pass


def test_a_damaged_store_is_a_failure(home):
    (home / "journal.duckdb").write_bytes(b"not a database" * 1000)
    assert found(connect()) == [("failure", "store")]


def test_a_test_notification_tells_how_each_destination_took_it(home):
    assert "nobody to notify" in run("doctor", "--notify")[1]
    configure(home, more=NOTIFY.replace("':'", """'[ "$HARNESS_NOTIFY_EVENT" = test ]'"""))
    assert run("doctor", "--notify") == (0, "ok: the notify command took the test\n")
    configure(home, more=NOTIFY.replace("':'", "'exit 3'"))
    assert run("doctor", "--notify") == (1, "failure: the notify command exited with 3\n")


def test_a_synced_repo_s_token_is_a_secret_too(home):
    (home / "token").write_text("t")
    (home / "token").chmod(0o644)
    keys = f"remote = 'https://forge.example/a/b'\ncredential_file = '{home / 'token'}'\n"
    (home / "policy.toml").write_text(f"[graph.repo.web]\n{keys}")
    assert found(connect()) == [("warning", "secret_file")]


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["destructive-command", "destructive-command@51fed119b5475443"])
def test_who_enforced_an_earlier_starter_is_told_until_they_pin_the_new(home, tmp_path, monkeypatch, entry):
    def told():
        return [each for each in connect().admin.doctor().findings if each.check == "changed_rule"]

    configure(home, "enforce = ['destructive-command']")
    assert told() == []
    configure(home, f"enforce = ['{entry}']")
    when = 'event.type == "attempt" && ("force-push" in event.flags || "skips-hooks" in event.flags)'
    write_rule(tmp_path / "old", when, "destructive-command", level="stop", cooldown="1m")
    with monkeypatch.context() as patch:
        patch.setattr("policy_engine.rules.catalog.RULES_FOLDER", tmp_path / "old")
        with running(home):
            pass
    (finding,) = told()
    assert "no-skipped-hooks" in finding.problem
    assert ("new version is in force" in finding.remedy) == ("@" not in entry)
    pin = re.findall('"[^"]+"', finding.remedy)[-1]
    configure(home, f"enforce = [{pin}]")
    assert told() == []
