import json
import re
import subprocess
import sys

import pytest

from policy_service.config.loading import load_config
from policy_service.config.settings import Config
from tests.docs.examples import run
from tests.policy_service.workflows.remotes import configure


def git(folder, *arguments):
    return subprocess.run(
        ["git", "-C", folder, *arguments], check=True, capture_output=True, text=True
    ).stdout


def test_a_new_repo_is_committed_passes_its_tests_and_syncs(inside, home, tmp_path):
    folder = tmp_path / "new" / "my policy"
    printed = inside("policy", "init", folder).stdout

    files = set(git(folder, "ls-tree", "-r", "--name-only", "main").splitlines())
    assert {"README.md", "CODEOWNERS", "weights/models.toml", ".gitea/workflows/review.yml"} <= files
    assert not [name for name in files if "py" in name]
    assert git(folder, "status", "--porcelain") == ""
    assert "0 with errors, 0 warnings" in run("rules", "lint", str(folder))[1]
    [tested] = json.loads(run("rules", "test", str(folder), "--json")[1])["rules"]
    assert tested["status"] == "passed"

    settings = [
        line for line in printed.splitlines() if line.strip().startswith(("[policy_repo", "remote ="))
    ]
    (home / "policy.toml").write_text("\n".join(settings))
    code, printed = run("policy", "sync")
    assert (code, "added   checks-keep-failing" in printed) == (0, True)
    shown = json.loads(run("rules", "show", "checks-keep-failing", "--json")[1])
    assert (shown["source"], shown["mode"]) == ("ops", "shadow")
    assert shown["commit"] == git(folder, "rev-parse", "HEAD").strip()


def test_the_first_commit_is_the_users_and_ignores_no_file(harness, home, tmp_path):
    (home.parent / "ignore").write_text(".*\n")
    (home.parent / ".gitconfig").write_text(
        "[user]\nname = Ada\nemail = ada@example.invalid\n[core]\nexcludesFile = ~/ignore\n"
    )
    made = json.loads(harness("policy", "init", ".", "--json", cwd=tmp_path).stdout)
    assert git(tmp_path, "log", "--format=%an %H") == f"Ada {made['commit']}\n"
    assert ".github/workflows/review.yml" in git(tmp_path, "ls-files")


def test_a_folder_with_anything_in_it_is_refused(tmp_path):
    (tmp_path / ".keep").write_text("")
    for target in (tmp_path, tmp_path / ".keep"):
        code, printed = run("policy", "init", str(target))
        assert (code, "not an empty folder" in printed) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == [".keep"]


def test_a_failed_sync_exits_1(home, tmp_path):
    assert "no policy repo is configured" in run("policy", "sync")[1]
    configure(home, ops=tmp_path / "gone")
    code, printed = run("policy", "sync", "--json")
    assert (code, json.loads(printed)["repos"][0]["state"]) == (1, "failed")


def test_the_first_configuration_follows_what_is_there_and_is_never_overwritten(home, tmp_path, monkeypatch):
    folders = (home.parent / ".claude/projects", tmp_path / 'co"dex/sessions')
    for folder in folders:
        folder.mkdir(parents=True)
    monkeypatch.setenv("CODEX_HOME", str(folders[1].parent))
    assert run("init")[0] == 0
    assert load_config(home / "policy.toml") == Config(sources={"follow": folders})

    (home / "policy.toml").write_text("# mine")
    assert (run("init")[0], (home / "policy.toml").read_text()) == (1, "# mine")


def test_without_transcripts_the_first_configuration_changes_no_default(home):
    home.rmdir()
    assert json.loads(run("init", "--json")[1])["sources"] == []
    assert load_config(home / "policy.toml").model_dump() == Config().model_dump()


@pytest.mark.slow
def test_without_a_policy_repo_no_git_code_is_loaded():
    script = (
        "import sys; from policy_service.rpc.connect import connect; import policy_service.workflows.sync\n"
        "connect().rules.list_rules(); assert 'pygit2' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_first_configuration_is_valid_with_every_example_switched_on(home):
    run("init")
    path = home / "policy.toml"
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", path.read_text()))
    shown = load_config(path).model_fields_set
    assert shown == {"memory", "sources", "notify", "supervisor", "server", "service", "policy_repo"}
