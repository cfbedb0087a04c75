"""The `rules` commands on the rules of a policy repo."""

import json

import pytest

from tests.docs.examples import run
from tests.policy_service.workflows.remotes import configure

RULE = "checks-keep-failing"


@pytest.fixture(autouse=True)
def repo(home, tmp_path):
    run("policy", "init", str(tmp_path))
    configure(home, ops=tmp_path)


def test_list_warns_until_the_first_sync_and_then_shows_the_rule():
    assert 'warning: the policy repo "ops" supplies no rules' in run("rules", "list")[1]
    run("policy", "sync")
    listed = json.loads(run("rules", "list", "--json")[1])
    assert [(each["source"], each["mode"]) for each in listed if each["rule"] == RULE] == [("ops", "shadow")]


def test_a_rule_is_tested_and_copied_with_its_committed_tests(home, tmp_path):
    run("policy", "sync")
    committed = (tmp_path / f"tests/{RULE}.toml").read_text()
    (tmp_path / f"tests/{RULE}.toml").write_text("not committed")
    [tested] = json.loads(run("rules", "test", RULE, "--json")[1])["rules"]
    assert tested["status"] == "passed"
    run("rules", "new", "mine", "--from", RULE)
    assert (home / "tests/mine.toml").read_text() == committed


def test_nothing_is_captured_into_a_commit():
    run("policy", "sync")
    code, printed = run("rules", "test", RULE, "--capture", "e1")
    assert (code, "capture in its checkout" in printed) == (1, True)
