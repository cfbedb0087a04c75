import shutil

import pytest

from harness_policy.errors import RefusedError
from policy_engine.rules import repo
from policy_service.api.groups import Api
from policy_service.features.catalog import idle_repos
from policy_service.runtime.policy import RuleChoice, loaded_rules, with_tests
from policy_service.runtime.rule_sources import policy_repos
from policy_service.workflows.git import Clone
from policy_service.workflows.sync import sync
from tests.docs.examples import run
from tests.policy_service.workflows.remotes import (
    Checkout,
    configure,
    from_repos,
    rules,
    sync_only,
    workspace,
)
from tests.support import rule_text, write_rule


@pytest.fixture
def origin(tmp_path, home):
    checkout = Checkout(tmp_path / "my origin")
    configure(home, ops=checkout.path)
    return checkout


def entries(home, name):
    return [entry for entry in loaded_rules(workspace(home)) if entry.file.name == name]


def warnings(home):
    return "\n".join(idle_repos(policy_repos(workspace(home).home, workspace(home).config)))


def test_a_sync_reports_what_it_brought(origin, home):
    first = origin.commit(rules("kept", "edited", "dropped"))
    assert "never synced" in warnings(home)
    assert sync_only(home).added == ["dropped", "edited", "kept"]
    origin.commit(rules("edited", "new", when="true") | {"rules/dropped.toml": None})
    last = origin.commit({"rules/bad.toml": "name =", "rules/README.md": "", "rules/.hidden.toml": ""})

    result = sync_only(home)

    assert (result.state, result.previous, result.commit) == ("updated", first, last)
    assert (result.added, result.changed, result.removed) == (["bad", "new"], ["edited"], ["dropped"])
    assert [check.path for check in result.faulty] == ["ops:rules/bad.toml"]
    assert [repo.commit for repo in policy_repos(workspace(home).home, workspace(home).config)] == [last]
    assert (sync_only(home).state, warnings(home)) == ("unchanged", "")


def test_rules_and_tests_come_from_the_synced_commit_alone(origin, home):
    origin.commit(rules("a") | {"tests/a.toml": "# committed"})
    write_rule(origin.path / "rules", "true", "uncommitted")
    (origin.path / "tests/a.toml").write_text("# uncommitted")
    sync_only(home)
    origin.commit({})
    place = workspace(home)
    Clone(place.home.clone_folder("ops"), place.config.policy_repo["ops"], None).fetch()

    assert from_repos(home) == ["a"]
    assert with_tests(place, *entries(home, "a")).tests.text == "# committed"


def test_diverged_history_changes_nothing_and_the_remedy_works(origin, home):
    base = origin.commit(rules("a"))
    synced_commit = origin.commit(rules("b"))
    sync_only(home)
    origin.git("reset", "-q", "--hard", base)
    for rewrite in (lambda: None, lambda: origin.commit(rules("c"))):
        rewrite()
        result = sync_only(home)
        assert (result.state, result.commit, from_repos(home)) == ("failed", synced_commit, ["a", "b"])
        assert f"delete {home}/policy-repos/ops.git and sync again" in result.error

    shutil.rmtree(home / "policy-repos/ops.git")
    assert sync_only(home).added == ["a", "c"]


def test_a_failing_repo_spoils_no_other(origin, home, tmp_path):
    origin.commit(rules("a"))
    empty = Checkout(tmp_path / "empty").path
    other_branch = {"remote": origin.path, "branch": "trunk"}
    configure(home, gone=tmp_path / "gone", empty=empty, other=other_branch, ops=origin.path)

    result = sync(workspace(home))

    gone, empty, other, ops = result.repos
    assert (result.ok, ops.state, from_repos(home)) == (False, "updated", ["a"])
    assert "check that the path exists" in gone.error
    assert "push to it first" in empty.error
    assert 'no branch "trunk"; set branch to one that it has: main' in other.error
    assert sync(workspace(home), "ops").ok
    with pytest.raises(RefusedError, match='did you mean "ops"'):
        sync(workspace(home), "opss")


@pytest.mark.parametrize("changed", ["remote", "branch"])
def test_other_settings_serve_no_old_rules(origin, home, tmp_path, changed):
    origin.commit(rules("old"))
    sync_only(home)
    other = Checkout(tmp_path / "other")
    other.commit(rules("new"))
    origin.git("fetch", "-q", other.path, "main:next")
    keys = {"remote": other.path} if changed == "remote" else {"remote": origin.path, "branch": "next"}
    configure(home, ops=keys)

    assert (from_repos(home), "never synced" in warnings(home)) == ([], True)
    assert (sync_only(home).state, from_repos(home)) == ("updated", ["new"])


def test_each_unusable_file_is_refused_alone(origin, home):
    first = origin.commit(rules("good"))
    (origin.path / "rules/link.toml").symlink_to("good.toml")
    (origin.path / "tests").symlink_to("rules")
    windows = "\ufeff" + rule_text("event.is_error", "windows").replace("\n", "\r\n")
    files = {"big.toml": "#" * 70_000, "latin.toml": b"\xe9", "folder.toml/x": "", "windows.toml": windows}
    origin.commit({f"rules/{name}": content for name, content in files.items()})
    origin.git("update-index", "--add", "--cacheinfo", f"160000,{first},rules/module.toml")
    origin.git("commit", "-q", "-m", "Add a submodule")

    faults = {check.rule: check.errors[0].message for check in sync_only(home).faulty}

    causes = {"big": "larger", "folder": "a folder", "latin": "UTF-8", "link": "link", "module": "submodule"}
    assert faults.keys() == causes.keys()
    assert all(cause in faults[name] for name, cause in causes.items())
    [good], [windows] = entries(home, "good"), entries(home, "windows")
    assert windows.file.rule.hash == good.file.rule.hash
    assert "symbolic link" in with_tests(workspace(home), good).tests.fault


def test_a_commit_that_cannot_be_read_as_a_whole_is_not_accepted(origin, home, monkeypatch):
    monkeypatch.setattr(repo, "MAX_FOLDER_RULES", 1)
    origin.commit(rules("a"))
    sync_only(home)
    origin.commit(rules("b"))
    assert "keep it to 1" in sync_only(home).error
    origin.git("mv", "rules", "elsewhere")
    (origin.path / "rules").symlink_to("elsewhere")
    origin.commit({})
    assert "rules is a symbolic link" in sync_only(home).error
    assert from_repos(home) == ["a"]


@pytest.mark.parametrize("lost", ["objects", "objects/pack", "HEAD"])
def test_a_damaged_clone_is_named_with_its_remedy(origin, home, lost):
    origin.commit(rules("a"))
    sync_only(home)
    (home / "policy-repos/ops.git" / lost).rename(home / "lost")
    assert from_repos(home) == []
    assert "ops.git and sync again" in warnings(home)
    assert "ops.git and sync again" in sync_only(home).error


def test_overrides_duplicates_and_disable(origin, home, tmp_path):
    origin.commit(rules("commit-on-red", "also-local", "in-both", "off"))
    other = Checkout(tmp_path / "other")
    other.commit(rules("in-both"))
    write_rule(home / "rules", "true", "also-local")
    configure(home, {"disable": ["off"]}, ops=origin.path, sec=other.path)

    ops, sec = sync(workspace(home)).repos

    assert ops.faulty + sec.faulty == []
    assert [entry.source for entry in entries(home, "in-both")] == ["ops"]
    found = [(entry.source, entry.file.warnings[-1].reason) for entry in entries(home, "also-local")]
    assert found == [("local", "duplicate_name"), ("ops", "duplicate_name")]
    [override], [off] = entries(home, "commit-on-red"), entries(home, "off")
    assert (override.source, override.replaces.source) == ("ops", "starter")
    assert override.replaces.file.rule.level == "deny"
    assert (off.silenced, off.replaces) == (True, None)


@pytest.mark.parametrize(
    ("settings", "mode"),
    [({}, "shadow"), ({"shadow_period": "0s"}, "active"), ({"disable": ["a"]}, "disabled")],
)
def test_a_policy_rule_starts_in_shadow_and_enforces_nothing(origin, home, settings, mode):
    own_config = '[memory.rules]\nenforce = ["a"]'
    origin.commit({"rules/a.toml": rule_text("event.is_error", "a", level="stop"), "policy.toml": own_config})
    write_rule(home / "rules", "true", "mine")
    configure(home, settings, ops=origin.path)
    sync_only(home)

    shown, mine = (Api(workspace(home)).rules.show_rule(RuleChoice(names=[name])) for name in ("a", "mine"))

    assert (shown.source, shown.mode, shown.declared_level, shown.level) == ("ops", mode, "stop", "notify")
    assert mine.mode == "active"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("families = [", "not valid TOML"), ("", "lists no [families]"), ("families = { a = ['a-*'] }", None)],
)
def test_a_sync_warns_of_weights_that_promote_nothing(origin, text, cause):
    origin.commit({"weights/models.toml": text})
    code, said = run("policy", "sync")
    assert (code, "votes promote no fact" in said) == (0, bool(cause))
    assert not cause or cause in said
