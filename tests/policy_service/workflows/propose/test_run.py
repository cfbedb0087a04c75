import pygit2
import pytest

from harness_policy.times import DAY, clock
from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.propose import run
from policy_service.workflows.propose.results import stored_proposal
from tests.policy_service.features.proposals.drafts import draft
from tests.support import write_rule

on_gitea = pytest.mark.parametrize("empty_site", ["gitea"], indirect=True)


def states(outcomes):
    return [each["state"] for each in outcomes]


@on_gitea
def test_suppression_outlives_the_branch_the_body_and_the_machine(site, rule, propose, tmp_path, monkeypatch):
    (opened,) = propose(rule("a", "x"))
    site.api("POST", "/issues/1/comments", {"body": "We do this on purpose."})
    with site.forge() as forge:
        forge.keep_comment(1, "review", "A tool's report")
    site.close(1, body="Rewritten by hand")
    site.delete_branch("harness-rules/a")
    site.configure(tmp_path / "elsewhere", user="reviewer")
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(tmp_path / "elsewhere"))
    (outcome,) = propose(rule("b", "x", level="annotate"))
    assert (outcome["state"], outcome["url"]) == ("suppressed", opened["url"])
    assert outcome["comment"] == "We do this on purpose."


@pytest.mark.parametrize(
    ("empty_site", "ending"),
    [("gitea", "closed"), ("github", "squash")],
    indirect=["empty_site"],
)
def test_an_old_branch_gets_a_new_commit_without_its_content(site, rule, propose, ending):
    propose(rule("a", "x"))
    if ending == "closed":
        site.commit("harness-rules/a", {"rejected.md": "No\n"})
        site.close(1)
    else:
        site.merge(1, ending)
    site.commit("main", {"later.md": "Later\n"})
    old = site.commits("harness-rules/a")
    assert states(propose(rule("a", "y"))) == ["opened"]
    assert site.commits("harness-rules/a")[1:] == old
    assert site.read("harness-rules/a", "later.md") == "Later\n"
    assert site.read("harness-rules/a", "rejected.md") is None
    # The branch has moved on, and the first pull request still stands for the first expression.
    assert states(propose(rule("b", "x"))) == ["suppressed" if ending == "closed" else "duplicate"]
    site.merge(2)
    assert site.read("main", "rules/a.toml") == rule("a", "y").read_text()


def test_a_look_alike_from_someone_else_counts_for_nothing(site, rule, propose, inside):
    site.commit("harness-rules/a", {"rules/a.toml": rule("a").read_text()})
    propose(rule("b"))
    copied = site.pulls()[0]["body"]
    site.api("POST", "/pulls", {"head": "harness-rules/a", "base": "main", "title": "a", "body": copied})
    assert "not a proposal" in inside("rules", "propose", rule("a"), code=1).stderr
    site.close(2)
    assert states(propose(rule("a"), rule("b"))) == ["opened", "updated"]


def test_a_fork_s_look_alike_counts_for_nothing(site, rule, propose):
    propose(rule("a"))
    asked = {"head": "bot:harness-rules/a", "base": "main", "title": "a", "body": site.pulls()[0]["body"]}
    site.api("POST", "/pulls", asked, user="bot")
    site.close(2)
    site.api("POST", "/pulls", asked, user="bot")
    (outcome,) = propose(rule("a"))
    assert (outcome["state"], outcome["url"]) == ("updated", site.pulls()[0]["html_url"])


@on_gitea
def test_bad_reviewers(site, rule, inside, home):
    site.configure(home, reviewers=["reviewer", "BOT"])
    assert "whose token this is" in inside("rules", "propose", rule("a"), code=1).stderr
    assert site.writes == []

    site.configure(home, reviewers=["nobody-here", "reviewer"])
    done = inside("rules", "propose", rule("a"), code=1)
    assert "a: opened" in done.stdout
    assert "nobody-here was not asked to review" in done.stderr
    assert [user["login"] for user in site.pulls()[0]["requested_reviewers"]] == ["reviewer"]


def test_the_cap_is_for_mined_rules_and_frees_after_a_week(site, journal, rule, propose, home):
    site.configure(home, max_proposals_per_week=1, public=False)
    assert states(propose(rule("mine"), rule("mine-too"))) == ["opened", "opened"]
    for name in "ab":
        mined = draft(name, evidence=["fleet-x#0"], rationale="Seen on Tuesday")
        assert Api(Workspace(Home.at(home))).proposals.store(mined).stored
    assert states(propose("--dry-run")) == states(propose()) == ["opened", "waiting"]
    assert states(propose(rule("mine-again"))) == ["opened"]
    for days, state in ((6, "waiting"), (7, "opened")):
        api = Api(Workspace(Home.at(home), now=lambda days=days: clock() + days * DAY))
        assert run.propose(api, [stored_proposal(api, "b")]).outcomes[0].state == state
    assert "Seen on Tuesday" in site.pulls()[-1]["body"]


def test_invalid_rules_do_not_stop_the_others(site, rule, propose):
    broken = rule("broken", level="loud")
    untrue = rule("untrue")
    (untrue.parent / "tests").mkdir()
    (untrue.parent / "tests/untrue.toml").write_text("not toml")
    outcomes = propose(broken, untrue, rule("good"), code=1)
    assert states(outcomes) == ["invalid", "invalid", "opened"]
    assert outcomes[0]["detail"].startswith(f"{broken}:5: ")
    assert len(site.pulls()) == 1


def test_what_a_proposal_is_compared_with(site, rule, propose):
    def compared_with(name, *tools):
        propose(rule(name, *tools))
        return site.pulls()[-1]["body"].partition("```diff")[2].partition("\n+")[0]

    site.commit("main", {"rules/a.toml": rule("a", "merged").read_text()})
    assert '"merged"' in compared_with("a", "first")
    assert '"merged"' in compared_with("a", "second")
    assert "force-push" in compared_with("destructive-command", "first")
    assert '"first"' in compared_with("destructive-command", "third")
    assert [pull["title"] for pull in site.pulls()] == [
        "Change rule a",
        "Replace starter rule destructive-command",
    ]


@pytest.mark.parametrize("token_file", [None, "~/missing.token"])
def test_a_dry_run_needs_no_token(site, rule, inside, home, token_file):
    site.configure(home, remote=site.server.git.path, credential_file=token_file)
    done = inside("rules", "propose", "--dry-run", rule("a"))
    assert done.stdout.startswith("a: would be opened\n")
    assert "no pull request was read" in done.stderr


def test_a_duplicate_says_of_what_and_how_it_differs(site, rule, propose):
    site.commit("main", {"rules/a.toml": rule("a", cooldown="1h").read_text()})
    changed, *twins = propose(rule("a", level="hold", cooldown="2h"), rule("b", "x"), rule("c", "x"))
    assert states([changed, *twins, *propose(rule("c", "x"))]) == ["duplicate", "opened", *["duplicate"] * 2]
    assert "its level from notify to hold and its cooldown from 1h to 2h, edit that" in changed["detail"]
    assert twins[1]["detail"] == "the proposal of b has the same expression"
    assert len(site.pulls()) == 1


def test_it_warns_of_copies_that_the_merged_rule_will_meet(site, rule, inside, home, tmp_path):
    checkout = tmp_path / "checkout"
    pygit2.clone_repository(str(site.server.git.path), checkout, checkout_branch="main")
    local, untracked = write_rule(home / "rules", "true", "a"), write_rule(checkout / "rules", "false", "b")
    said = inside("rules", "propose", local, untracked, rule("c")).stderr
    assert f"from the repo; after the merge, delete {local}\n" in said
    assert f"`git pull` will stop at your uncommitted {untracked};" in said
    assert said.count("after the merge") == 2


def test_a_dry_run_shows_the_body_and_writes_nothing(site, journal, rule, inside, home):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in home.parent.rglob("*")}

    site.configure(home, labels=["policy"])
    before = files()
    shown = inside("rules", "propose", "--dry-run", rule("a", "t0"), rule("b")).stdout
    assert shown.startswith("a: would be opened\n")
    assert "3 fires" in shown
    assert "b: would be opened" in shown
    assert (site.writes, files()) == ([], before)


def test_a_pull_request_closed_during_the_run_is_not_rewritten(site, rule, propose, inside):
    propose(rule("a", "x"))
    site.after = lambda request: site.close(1) if request.path.endswith("pulls") else None
    assert "closed meanwhile" in inside("rules", "propose", rule("a", "y"), code=1).stderr
    site.after = lambda request: None
    assert states(propose(rule("a", "y"))) == ["opened"]


def test_what_is_missing_is_named(empty_site, rule, inside, home):
    def refusal(*arguments, code=1):
        return inside("rules", "propose", *arguments, code=code).stderr

    assert "give its file" in refusal(code=0)
    assert 'no stored proposal is named "a"' in refusal("a")
    assert 'did you mean "ops"' in refusal(rule("a"), "--policy-repo", "opss")
    assert 'has no branch "main"; it is empty' in refusal(rule("a"))
    empty_site.commit("master", {"README.md": "Rules\n"})
    assert "set branch to one that it has: master" in refusal(rule("a"))
    (home / "ops.token").write_text("expired")
    assert "wrong or has expired" in refusal(rule("a"))
    empty_site.configure(home, credential_file=None)
    assert "needs a token" in refusal(rule("a"))
    (home / "policy.toml").unlink()
    assert "harness policy init" in refusal(rule("a"))


def test_a_local_rule_is_proposed_by_its_name(site, inside, home):
    path = write_rule(home / "rules", 'event.tool == "x"', "mine")
    done = inside("rules", "propose", "mine", "--dry-run")
    assert done.stdout.startswith("mine: would be opened") and f"note: using {path}" in done.stderr
