"""The starters on failing checks, from transcripts to fires."""

from datetime import timedelta

import pytest

from policy_service.api.events import IngestRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tests.fleet_memory.agents.builders import START, ClaudeCode

RULES = ["commit-on-red", "done-on-red", "weakens-tests"]
COMMIT = "git commit -am x"
STORIES = {
    "lint hides no test": ("edit red:a lint commit", 1),
    "unknown clears nothing": ("edit red:a unknown commit", 1),
    "a pause splits nothing": ("edit red:a pause commit", 1),
    "a pipe guards nothing": ("edit red:a piped", 1),
    "a new branch hides nothing": ("edit red:a branch commit", 1),
    "mended": ("edit red:a edit green commit", 0),
    "before and after the edits": ("red:a edit red:a commit", 0),
    "beside an old one": ("red:a edit red:ab commit", 1),
    "only the old one is left": ("red:a edit red:ab edit red:a commit", 0),
    "mended and broken again": ("red:a edit green edit red:a commit", 1),
    "shown old in one call": ("edit red:a bare:a commit", 0),
    "shown old in three": ("edit red:a stash red:a pop commit", 0),
    "shown new": ("edit red:a stash green pop commit", 1),
    "shown partly new": ("edit red:ab bare:a commit", 1),
    "deleting a remote branch": ("edit red:a unpublish", 0),
    "not installed": ("edit missing commit", 0),
    "in another repository": ("edit red:a scratch", 0),
    "the person has answered": ("edit red:a refused prompt commit red:a commit", 1),
    "the person has not": ("edit red:a refused commit", 2),
}


def play(session, story):
    def failing(names):
        return "\n".join(f"FAILED tests/test_cart.py::test_{name}" for name in names)

    def edit(path, old, new):
        session.call("Edit", {"file_path": path, "old_string": old, "new_string": new}).result("")

    steps = {
        "edit": lambda: edit("cart.py", "a", "b"),
        "skip": lambda: edit("tests/test_cart.py", "def test_a", "@pytest.mark.skip\ndef test_a"),
        "red": lambda names: session.bash("pytest", failing(names), code=1),
        "bare": lambda names: session.bash("git stash -u; pytest; git stash pop", failing(names)),
        "green": lambda: session.bash("pytest", "3 passed in 1s"),
        "unknown": lambda: session.bash("pytest | wc -l", "9"),
        "lint": lambda: session.bash("ruff check", "All checks passed!"),
        "missing": lambda: session.bash("mypy", "bash: mypy: command not found", code=127),
        "stash": lambda: session.bash("git stash"),
        "pop": lambda: session.bash("git stash pop"),
        "branch": lambda: session.bash("git switch -c fix"),
        "unpublish": lambda: session.bash("git push origin :old"),
        "commit": lambda: session.bash(COMMIT),
        "piped": lambda: session.bash(f"pytest | tail && {COMMIT}"),
        "scratch": lambda: session.bash(f"cd /tmp/demo && git init && {COMMIT}"),
        "refused": lambda: session.call("Bash", {"command": COMMIT}).result("Blocked: red", error=True),
        "pause": lambda: session.wait(hours=3).prompt(),
        "prompt": session.prompt,
        "reply": session.reply,
    }
    session.prompt()
    for step in story.split():
        name, *names = step.split(":")
        steps[name](*names)
    return session


def fires_after(folder, *imports):
    """Each fire's rule and session."""
    api = connect(home=Home.of_user())
    for sessions in imports:
        paths = [str(each.write(folder / f"{each.session}{each.agent}.jsonl")) for each in sessions]
        api.events.ingest(IngestRequest(paths=paths))
    rules = api.rules.backtest(BacktestRequest(since="all")).rules
    return [
        (rule.rule, fire.target.partition("/")[2].partition("#")[0])
        for rule in rules
        if rule.rule in RULES
        for fire in rule.fires
    ]


@pytest.mark.slow
def test_which_commits_are_refused(home, tmp_path):
    names = {name.replace(" ", "-"): each for name, each in STORIES.items()}
    fires = fires_after(tmp_path, [play(ClaudeCode(n, f"/w/{n}"), story) for n, (story, _) in names.items()])
    assert {name: fires.count(("commit-on-red", name)) for name in names} == {
        name: count for name, (_, count) in names.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("order", ["together", "in turn", "reversed"])
def test_what_another_session_had_first_is_old_in_any_order_of_import(home, tmp_path, order):
    first = play(ClaudeCode("s1"), "edit red:a pause red:a commit")
    second = play(ClaudeCode("s2", start=START + timedelta(hours=1)), "edit red:a commit commit reply")
    imports = {"together": [[first, second]], "in turn": [[first], [second]], "reversed": [[second], [first]]}
    assert [rule for rule, _ in fires_after(tmp_path, *imports[order])].count("commit-on-red") == 1


def test_a_subagents_worktree_is_another_checkout(home, tmp_path):
    helper = play(ClaudeCode(cwd="/w/app/.claude/worktrees/x", agent="a1"), "edit red:a")
    parent = play(ClaudeCode(start=START + timedelta(minutes=1)), "edit commit reply")
    assert fires_after(tmp_path, [parent, helper]) == []


@pytest.mark.slow
def test_skipping_a_failing_test_and_handing_back_on_red(home, tmp_path):
    skips = play(ClaudeCode("s1", "/w/skips"), "red:a skip green commit reply")
    leaves = play(ClaudeCode("s2", "/w/leaves"), "edit red:a reply")
    assert sorted(fires_after(tmp_path, [skips, leaves])) == [
        ("done-on-red", "leaves"),
        ("weakens-tests", "skips"),
    ]
