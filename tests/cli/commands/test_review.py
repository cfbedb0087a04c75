import json
import re
import shutil
from pathlib import Path

import pytest

from harness_policy.times import HOUR
from policy_engine.rules.source import RuleText
from policy_service.api.admin import RunEvidenceRequest
from policy_service.config.home import Home
from policy_service.features.proposals.models import PrepareRequest
from policy_service.rpc.connect import connect
from policy_service.workflows.propose.results import stored_proposal
from tests.docs.examples import run
from tests.fleet_memory.graph.fleet import api_at, send, verify
from tests.github import WORKFLOW_USER, running_github, serving
from tests.policy_service.api.proposing import store
from tests.policy_service.features.proposals.drafts import draft
from tests.review import NOISY, QUIET, SECRETS, SILENT, Checkout, cases, pull_request_job
from tests.support import START, event, row, rule_text, write_events

pytestmark = pytest.mark.system


@pytest.fixture
def repo(tmp_path, monkeypatch):
    checkout = Checkout.in_folder(tmp_path)
    monkeypatch.chdir(checkout.root)
    for name in ("GITEA_ACTIONS", "GITEA_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return checkout


@pytest.fixture
def enter_job(tmp_path, monkeypatch):
    def enter(api_url="", token="", **pull):
        variables = pull_request_job(tmp_path, api_url, "acme/policy", 1, **pull) | {"GITHUB_TOKEN": token}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return Path(variables["GITHUB_STEP_SUMMARY"])

    return enter


def counts(result):
    keys = ("change", "starter", "gained", "lost", "fires")
    return {change["rule"]: tuple(change[key] for key in keys) for change in result["changes"]}


def errors(result):
    return [(each["check"], each["path"]) for each in result["findings"] if each["severity"] == "error"]


def test_each_kind_of_change_is_compared_with_what_it_displaces(repo):
    for name in ("same", "edited", "gone", "edit-conflict"):
        repo.rule(QUIET, name)
    repo.write("rules/mended.toml", "not toml")
    repo.merge()
    repo.rule(NOISY, "edited")
    for name in ("new", "mended", "destructive-command"):
        repo.rule(QUIET, name)
    repo.git("rm", "-q", "rules/gone.toml", "rules/edit-conflict.toml")
    same = repo.root / "rules/same.toml"
    same.write_bytes(b"\xef\xbb\xbf" + same.read_bytes().replace(b"\n", b"\r\n"))

    result = repo.review()
    assert counts(result) == {
        "destructive-command": ("added", "replaced", 3, 0, 3),
        "edit-conflict": ("removed", "restored", 0, 3, 0),
        "edited": ("changed", None, 6, 0, 9),
        "gone": ("removed", None, 0, 3, 0),
        "mended": ("changed", None, 3, 0, 3),
        "new": ("added", None, 3, 0, 3),
    }
    assert result["backtest"]["rules"][0]["against"]["source"] == "starter"
    assert [len(rule["fires"]) for rule in result["removed"]["rules"]] == [3]


def test_what_the_base_gained_since_the_branch_began_is_no_part_of_the_change(repo, monkeypatch):
    fork = repo.git("rev-parse", "HEAD")
    repo.rule(QUIET, "later")
    repo.merge()
    repo.git("reset", "-q", "--hard", fork)
    monkeypatch.chdir(repo.root / "rules")
    result = repo.review()
    assert (result["base"], result["changes"], result["status"]["backtest"]) == (fork, [], "skipped")


@pytest.mark.parametrize(("limit", "code", "status"), [(1.5, 0, "passed"), (1.49, 1, "failed")])
def test_the_limit_itself_is_allowed(repo, limit, code, status):
    repo.rule(QUIET)
    assert repo.review("--max-fires-per-day", limit, code=code)["status"]["backtest"] == status


@pytest.mark.parametrize(
    ("tests", "history", "options", "check"),
    [
        (None, True, [], "tests"),
        (cases(), False, [], "backtest"),
        (cases(), True, ["--since", "2026-03-02T01:00", "--until", "2026-03-02T02:00"], "backtest"),
    ],
)
def test_a_change_that_is_not_verified_fails_unless_that_is_allowed(repo, tests, history, options, check):
    repo.rule(QUIET, tests=tests)
    assert errors(repo.review(*options, history=history, strict=True, code=1)) == [(check, "rules/r.toml")]
    printed = repo.printed(*options, history=history)
    assert re.search(rf"^{check} +unverified", printed, re.MULTILINE)
    assert f"unverified: {check}" in printed.splitlines()[-1]


def test_a_tested_rule_with_a_clean_history_passes_and_a_broken_one_can_be_removed(repo):
    repo.rule(QUIET, "untested")
    repo.write("rules/broken.toml", "not toml")
    repo.merge()
    repo.rule(SILENT, tests=cases(tool="none"))
    (repo.root / "rules/broken.toml").unlink()
    assert repo.review(strict=True)["ok"]
    repo.merge()
    repo.rule(SILENT, "other", tests=cases(tool="none"))
    assert repo.review(strict=True)["status"]["backtest"] == "passed"


def test_a_rule_cannot_lose_its_tests(repo):
    repo.rule(QUIET, tests=cases())
    repo.merge()
    repo.rule(NOISY)
    repo.write("tests/r.toml", "# none\n")
    assert repo.review(strict=True, code=1)["status"]["tests"] == "failed"


def test_a_miner_s_rule_without_tests_is_given_one_and_passes(repo, home):
    rows = [
        row(at * HOUR + START, id=f"e{at}", run=f"quokka#{at}", harness="quokka", tool="t") for at in (1, 2)
    ]
    store(home, rows)
    api = connect(home=Home.at(home))
    assert api.proposals.store(draft("mined", "t")).stored
    proposal = stored_proposal(api, "mined")
    request = PrepareRequest(
        rule=proposal.rule, tests=proposal.tests, mined=True, policy_commit="a" * 40, actor="a"
    )
    for path, text in api.proposals.prepare(request).files.items():
        repo.write(path, text)
    journal = home / "now.parquet"
    assert run("journal", "export", str(journal))[0] == 0
    printed = repo.printed("--journal", journal, history=False, strict=True)
    assert printed.splitlines()[-1].endswith(": passed")


def test_fires_on_ticks_in_a_span_with_no_event_verify_nothing(repo):
    repo.rule("true", on="tick", target="fleet")
    result = repo.review("--since", "2026-03-02T01:00", "--until", "2026-03-02T02:00", "--private")
    assert result["changes"][0]["fires"] > 0
    assert result["status"]["backtest"] == "unverified"


def test_unchanged_rules_are_linted_and_tested_and_links_are_not_followed(repo, tmp_path):
    repo.rule("event.nope", "faulty")
    repo.rule(QUIET, "wrong", cases(fires=False))
    repo.write("tests/stray.toml", cases())
    repo.rule(QUIET, "linked-tests")
    repo.merge()
    for path, text in (("rules/link.toml", rule_text(QUIET, "link")), ("tests/linked-tests.toml", cases())):
        (outside := tmp_path / Path(path).name).write_text(text)
        (repo.root / path).symlink_to(outside)
    assert errors(repo.review(code=1, history=False)) == [
        ("lint", "rules/faulty.toml"),
        ("lint", "rules/link.toml"),
        ("tests", "tests/linked-tests.toml"),
        ("tests", "tests/wrong.toml"),
        ("tests", "tests/stray.toml"),
    ]


def test_only_the_operators_configuration_enforces(repo, home, monkeypatch):
    enforce = '[memory.rules]\nenforce = ["r"]\n'
    repo.rule(QUIET, level="stop")
    repo.write("policy.toml", enforce)
    assert repo.review()["backtest"]["rules"][0]["level"] == "notify"
    (home / "policy.toml").write_text(enforce)
    assert repo.review()["backtest"]["rules"][0]["level"] == "stop"
    monkeypatch.setenv("HARNESS_POLICY_HOME", ".")
    assert "inside the checkout" in repo.printed(code=1)


def _shallow(repo):
    repo.commit()
    repo.write(".git/shallow", repo.git("rev-parse", "HEAD") + "\n")


def _unrelated(repo):
    repo.git("checkout", "-q", "--orphan", "other")
    repo.git("commit", "-q", "-m", "Another start")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (_shallow, "git fetch --unshallow"),
        (_unrelated, "shares no history"),
        (lambda repo: repo.git("branch", "-D", "main"), '"main" is no branch, tag or commit'),
        (lambda repo: shutil.rmtree(repo.root / ".git"), "not in a git work tree"),
        (lambda repo: shutil.rmtree(repo.root / "rules"), "has no rules/ folder"),
        (lambda repo: (repo.root / "tests").symlink_to("rules"), "tests is a link"),
        (lambda repo: repo.journal.write_text("<html>"), "not a whole journal snapshot"),
    ],
)
def test_what_cannot_be_reviewed_is_refused(repo, spoil, said):
    spoil(repo)
    assert said in repo.printed(code=1)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--comment", "--pull", 3], "give --forge, --api-url, --repo, --forge-token-file"),
        (["--pull", 3], "go with --comment"),
        (["--max-fires-per-day", "nan"], "invalid value"),
    ],
)
def test_options_that_make_no_sense(repo, options, said):
    assert said in repo.printed(*options, code=2)


def test_public_output_names_nothing_of_the_fleet(repo, enter_job):
    repo.rule('event.branch == "feat/narwhal"', "mended")
    repo.rule('event.branch == "feat/narwhal"', "gone")
    repo.merge()
    (repo.root / "rules/gone.toml").unlink()
    repo.rule(QUIET, "mended")
    repo.rule('event.repo == "github.com/zebra/wombat"', "telling", cases())
    repo.rule(QUIET, "tested", cases(fires=False, paths=["src/ocelot.py"]))
    repo.rule(QUIET, "wombat-errors")

    result = repo.review(code=1)
    places = {(each["path"], each["line"]) for each in result["findings"] if each["check"] == "privacy"}
    assert len(places) == 3
    assert {("rules/telling.toml", 4), ("tests/tested.toml", 3)} < places
    assert counts(result)["gone"] == ("removed", None, 0, 9, 0)
    assert [rule["rule"] for rule in result["backtest"]["rules"]] == ["mended"]

    summary = enter_job()
    public = json.dumps(result) + repo.printed(code=1) + summary.read_text()
    assert [name for name in SECRETS if name in public] == []
    private = repo.printed("--private", "--json", code=1)
    assert [name for name in SECRETS if name not in private] == []
    assert "title=privacy" not in private


@pytest.mark.parametrize("form", ["table", "json", "markdown"])
def test_only_annotations_are_workflow_commands(repo, enter_job, form):
    text = "::warning::x ##[error]y 100%"
    repo.rule(f'{QUIET} || event.tool == """\n{text}\n"""', description=text, message=text)
    repo.write("rules/::a,b.toml", text)
    repo.write("tests/r.toml", cases(fires=False, name=f"a\n{text}"))
    enter_job()
    lines = repo.printed("--format", form, code=1).splitlines()
    commands = [line for line in lines if line.lstrip().startswith("::")]
    assert [line.split("::")[1] for line in commands] == [
        "error file=rules/%3A%3Aa%2Cb.toml,line=1,col=1,title=lint",
        "error file=tests/r.toml,line=3,col=1,title=tests",
    ]
    assert "%0A" in commands[0] and "100%25" in commands[0]
    assert not [line for line in lines if "##[" in line]
    if form == "json":
        assert json.loads("\n".join(lines[:-2]))["backtest"]["rules"][0]["description"] == text


def test_an_error_starts_no_workflow_command(repo, enter_job):
    enter_job()
    assert '"a\n: :error::b ## [error]"' in repo.printed("--base", "a\n::error::b ##[error]", code=1)


def test_one_comment_is_kept_on_github_from_the_job_or_from_flags(repo, enter_job, tmp_path):
    with running_github(tmp_path / "github") as github:
        (tmp_path / "token").write_text(github.token_of(WORKFLOW_USER) + "\n")
        flags = ["--forge", "github", "--api-url", github.api_url, "--repo", "acme/policy", "--pull", 1]
        repo.write("rules/r.toml", "not toml")
        repo.printed("--comment", *flags, "--forge-token-file", tmp_path / "token", code=1, history=False)
        assert "failed (lint)" in github.comments[0]["body"]

        (repo.root / "rules/r.toml").unlink()
        summary = enter_job(github.api_url, github.token_of(WORKFLOW_USER))
        printed = repo.printed("--comment")
    (comment,) = github.comments
    assert comment["body"].endswith(summary.read_text()) and "review: passed" in comment["body"]
    assert comment["html_url"] in printed and github.token_of(WORKFLOW_USER) not in printed


@pytest.mark.parametrize(
    ("head_repo", "status", "code", "said"),
    [
        ("stranger/policy", 403, 0, "warning: no comment was written"),
        ("stranger/policy", 404, 1, "error: the comment was not written"),
        ("acme/policy", 403, 1, "error: the comment was not written"),
    ],
)
def test_only_a_forks_read_only_token_is_excused(repo, enter_job, head_repo, status, code, said):
    def answer(request):
        is_listing = request.method == "GET" and request.path.endswith("/comments")
        return (200, []) if is_listing else (status, {"message": "Resource not accessible by integration"})

    with serving(answer) as url:
        summary = enter_job(url, "token-1", head_repo=head_repo)
        assert said in repo.printed("--comment", code=code, history=False)
    assert "Rule review" in summary.read_text()


def add_evidence(repo, home, public=True):
    """Gives the paths of the packet and of its fire list."""
    request = PrepareRequest(
        rule=RuleText.read(repo.root / "rules/r.toml"), public=public, policy_commit="a" * 40, actor="a"
    )
    files = connect(home=Home.at(home), snapshot=repo.journal).proposals.prepare(request).files
    for path, text in files.items():
        repo.write(path, text)
    return [next(path for path in files if path.endswith(ending)) for ending in (".json", ".jsonl")]


def evidence_findings(result):
    return {each["path"]: each["message"] for each in result["findings"] if each["check"] == "evidence"}


def test_a_new_packet_must_verify(repo, home):
    repo.rule(QUIET)
    packet, fires = add_evidence(repo, home)
    assert repo.review()["status"]["evidence"] == "passed"
    assert repo.review(history=False)["status"]["evidence"] == "unverified"
    for path, said in ((fires, "does not match its hash"), (packet, "changed after it was sealed")):
        repo.write(path, (repo.root / path).read_text() + "\n")
        assert said in evidence_findings(repo.review(code=1, history=False))[packet]


def test_evidence_is_append_only_and_a_rule_can_outgrow_it(repo, home):
    repo.rule(QUIET)
    packet, fires = add_evidence(repo, home)
    repo.merge()
    repo.rule(QUIET, description="Other words for the same rule.")
    assert repo.review(history=False)["status"]["evidence"] == "skipped"
    repo.rule(NOISY)
    assert "changed since its evidence" in evidence_findings(repo.review(history=False))["rules/r.toml"]

    (repo.root / packet).unlink()
    repo.write(fires, "")
    (repo.root / "evidence/link").symlink_to(home)
    found = evidence_findings(repo.review(code=1, history=False))
    assert {path: said.split()[3] for path, said in found.items()} == {
        packet: "deleted,",
        fires: "altered,",
        "evidence/link": "link;",
    }


def test_a_packet_with_real_names_needs_a_private_review(repo, home):
    repo.rule(QUIET)
    packet, _ = add_evidence(repo, home, public=False)
    assert errors(repo.review(code=1, history=False)) == [("privacy", packet)]
    assert repo.review("--private")["status"]["evidence"] == "passed"


def test_a_runs_packet_is_no_evidence_for_a_rule(repo, tmp_path):
    api = send(api_at(tmp_path / "fleet"), verify(1))
    repo.write(
        "evidence/r/packet-1.json", api.admin.evidence_of_run(RunEvidenceRequest(run="h#1", actor="me")).text
    )
    assert "about a run, not a rule" in repo.printed(code=1, history=False)


def test_a_rule_on_calls_is_tested_and_replayed_and_says_what_agents_would_notice(repo, inside, tmp_path):
    calls = [
        event(n * 3600, "call", tool="Bash", commands=[f"terraform {'apply' if n else 'plan'}"])
        for n in range(4)
    ]
    inside("ingest", write_events(tmp_path / "calls.jsonl", calls))
    inside("journal", "export", repo.journal, "--commands")
    case = 'at = "0s", type = "call", run = "a#1", commands = ["terraform apply"], fires = true'
    tests = f'[[case]]\nname = "c"\nevents = [{{ {case} }}]\n'
    repo.rule('invokes("terraform apply")', tests=tests, on="call", level="deny", message="Plan it first.")

    result = repo.review(strict=True)
    assert counts(result) == {"r": ("added", None, 3, 0, 3)}
    assert (result["status"]["tests"], errors(result)) == ("passed", [])
    said = " ".join(repo.printed().split())
    assert "interrupted 3 of 4 calls" in said and "Agents are told: Plan it first." in said
