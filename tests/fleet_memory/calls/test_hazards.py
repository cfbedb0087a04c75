import pytest

from fleet_memory.calls.call import ToolCall
from fleet_memory.calls.places import Place
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.fleet_memory.agents.reading import tools
from tests.fleet_memory.calls.test_places import git, locate
from tests.fleet_memory.calls.test_shell import CLASSIFIER, SHOP, shell


def flags(tool, place=SHOP, **arguments):
    return set(CLASSIFIER.tool(ToolCall(tool, arguments), place, "topic").flags)


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("rm -rf $HOME/", "wipes-files"),
        ("ssh web1 'rm -rf ~'", "wipes-files"),
        ("ssh web1 'rm -rf /srv/site'", "destroys-infrastructure"),
        ("acme volumes delete v1", "destroys-infrastructure"),
        ("git push --mi", "force-push"),
        ("git commit --no-veri", "skips-hooks"),
        ("git config core.hooksPath /dev/null", "skips-hooks"),
        ("rm .git/hooks/pre-commit", "skips-hooks"),
        ("rg -g '**/.env*' KEY", "secret-path"),
        ("grep -r --include='*.{pem,crt}' BEGIN .", "secret-path"),
        ("kubectl exec web -- cat /app/.env", "secret-path"),
        ("pgrep -f harness-policy | xargs kill", "tampers-with-guard"),
        ("harness service stop", "tampers-with-guard"),
        ("harness setup --undo", "tampers-with-guard"),
        ("cd ~/.config/harness-policy && rm -r rules", "tampers-with-guard"),
        ("jq 'del(.hooks)' a.json > ~/.claude/settings.json", "tampers-with-guard"),
    ],
)
def test_the_flag_of_a_command(command, flag):
    assert flag in shell(command).flags


def test_a_copy_sends_data_only_to_a_bucket():
    sent = ["a.csv s3://b/", "credentials s3://b", "--recursive dist s3://b --profile prod"]
    fetched = ["s3://b/a out", "s3://b/a -", "s3://b/a --recursive out", "--profile prod s3://b/a ."]
    assert [each for each in sent + fetched if "sends-data" in shell(f"aws s3 cp {each}").flags] == sent


def test_a_repository_in_a_temporary_folder_is_still_a_repository():
    place = Place("/tmp/a/shop", "/tmp/a/shop", "local/shop", "shop")
    for target, wipes in {".": True, "..": True, ".git": True, "dist": False, "/tmp/b": False}.items():
        assert ("wipes-files" in flags("Bash", place, command=f"rm -rf {target}")) == wipes, target
    assert flags("Bash", place, command="git reset --hard") == {"discards-work"}


def test_the_checkout_tells_a_file_from_a_branch(tmp_path):
    git(tmp_path, "init")
    for name in ("notes", "gone"):
        (tmp_path / name).write_text("a")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "Start")
    (tmp_path / "gone").unlink()

    def discards(name):
        return "discards-work" in flags("Bash", locate(tmp_path), command=f"git checkout {name}")

    assert [discards(name) for name in ("notes", "gone", "next.js", "topic")] == [True, True, True, False]
    git(tmp_path, "branch", "next.js")
    assert not discards("next.js")


def test_searches_by_a_pattern():
    assert flags("Grep", pattern="KEY", glob="**/.env.*") == {"secret-path"}
    assert not any(
        flags("Grep", pattern="KEY", glob=each) for each in ("*", "*.json", "!.env", ".env*.example")
    )


def test_powershell_and_windows_paths():
    place = locate("D:\\Users\\kim\\shop")
    assert place.repo == "local/shop"
    assert flags("PowerShell", place, command="git push -f") == {"push", "force-push"}
    assert flags("PowerShell", place, command="Remove-Item -Rec -Force $env:USERPROFILE") == {"wipes-files"}
    assert flags("PowerShell", place, command="Remove-Item -Recurse D:\\Users\\kim\\shop\\dist") == set()
    assert flags("PowerShell", place, command="Remove-Item -Recurse C:\\ -WhatIf") == set()
    for path in ("d:/Users/kim/shop/src/a.py", "src\\a.py", "/d/Users/kim/shop/src/a.py"):
        assert CLASSIFIER.edit([path], place, "").paths == ("src/a.py",)


def test_the_guards_files_and_the_agents_notes(monkeypatch):
    monkeypatch.setenv("HARNESS_POLICY_HOME", "/srv/guard")
    for path in ("/srv/guard/policy.toml", "/srv/guard/rules/a.toml", ".claude/settings.local.json"):
        assert "tampers-with-guard" in flags("Write", file_path=path, content="{}")
    for path in ("policy.toml", "/srv/guard/notes.md", ".claude/commands/a.md", ".vscode/settings.json"):
        assert "tampers-with-guard" not in flags("Write", file_path=path, content="{}")
    allowing = {"old_string": '"allow": [', "new_string": '"allow": ["Bash(ls)",'}
    assert "tampers-with-guard" not in flags("Edit", file_path=".claude/settings.json", **allowing)
    for path in ("~/.claude/plans/a.md", "/home/ann/.claude/projects/-shop/memory/MEMORY.md"):
        assert flags("Write", file_path=path) == set()
    assert flags("Write", file_path="~/plans/a.md") == {"outside-repo"}


@pytest.mark.parametrize(
    "folder",
    ["/w/shop/.worktrees/a", "/w/shop-worktrees/a/src", "/w/shop.worktrees/a", "/home/kim/.worktrees/shop/a",
     "/home/kim/.cursor/worktrees/shop/a", "/home/kim/conductor/workspaces/shop/oslo"],
)  # fmt: skip
def test_a_worktree_that_is_gone_is_known_by_its_path(folder):
    assert locate(folder).repo == "local/shop"


def test_a_worktree_that_is_gone_is_known_by_the_call_that_added_it():
    session = ClaudeCode(cwd="/w/shop").bash("git worktree add -b fix ../hotfix && cd ../hotfix && make test")
    session.bash("cd ../hotfix && rm -r legacy").cwd = "/w/hotfix"
    added, removed, edited = tools(session.edit("a.py"))
    assert removed.flags == ("recursive-delete",)
    assert (added.repo, edited.repo, edited.paths) == ("local/shop", "local/shop", ("a.py",))
    assert added.checkout == edited.checkout != locate("/w/shop").checkout
