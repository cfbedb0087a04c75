"""Foreign text in a proposal, as the real Gitea treats it."""

import re
import time
from base64 import b64encode
from html import unescape

import pytest

from tests.policy_service.api.proposing import prepare, store
from tests.support import START, row, rule_text

FOREIGN = "a || b @reviewer fixes #1 <img src=x> </details><script>x</script> ``` [l](x)"


@pytest.fixture
def prepared(home):
    store(home, [row(START, run=FOREIGN, paths=[FOREIGN])])
    rule = rule_text(f'event.run != "" || false // {FOREIGN}\n', description=FOREIGN, message="At {{path}}")
    return prepare(home, rule, rationale=f"{FOREIGN}\n```\nFixes: #1\n@reviewer")


def test_it_renders_as_text(gitea, prepared):
    repo = gitea.new_repo()

    def rendered(text):
        return gitea.api(
            "POST", "/markdown", {"Text": text, "Mode": "comment", "Context": f"/{repo.full_name}"}
        )

    html = rendered(prepared.body)

    assert rendered(FOREIGN).count("<a ") >= 2, "unquoted, this text should be live"
    assert not re.search("<(a|img|script)[ >]", html)
    assert html.count("<details") == html.count("</details>") == 2
    assert "language-mermaid" in html
    text = unescape(re.sub("<[^>]*>", "", html)).replace("\N{ZERO WIDTH SPACE}", "")
    assert text.count(FOREIGN) == 5, "the description, expression, message, target and rationale"


def test_merging_closes_no_issue_and_mentions_nobody(gitea, prepared):
    repo = gitea.new_repo()
    commit(repo, {"README.md": "Rules"}, new_branch="main")
    for title in ("Left alone", "Closed by the control"):
        repo.api("POST", "/issues", {"title": title})

    proposal = squash_merge(repo, "proposal", prepared.title, prepared.body, prepared.files)
    control = squash_merge(repo, "control", "Control", "@reviewer", {"a": "a"}, message="`` fixes #2 ``")
    # Gitea reads pushed commits from a queue, in order.
    deadline = time.monotonic() + 60
    while repo.api("GET", "/issues/2")["state"] == "open":
        assert time.monotonic() < deadline, "the control closed nothing"
        time.sleep(0.05)

    assert repo.api("GET", f"/pulls/{proposal}")["merged"]
    assert repo.api("GET", "/issues/1")["state"] == "open"
    assert [each["number"] for each in repo.api("GET", "/issues?state=all&mentioned_by=reviewer")] == [
        control
    ]


def commit(repo, files, **branches):
    changes = [
        {"operation": "create", "path": path, "content": b64encode(text.encode()).decode()}
        for path, text in files.items()
    ]
    repo.api("POST", "/contents", {"files": changes, **branches})


def squash_merge(repo, branch, title, body, files, message=None):
    """With the body as the commit's message, as Gitea's merge form offers."""
    commit(repo, files, branch="main", new_branch=branch)
    number = repo.api("POST", "/pulls", {"title": title, "body": body, "head": branch, "base": "main"})[
        "number"
    ]
    deadline = time.monotonic() + 60
    while not repo.api("GET", f"/pulls/{number}")["mergeable"] and time.monotonic() < deadline:
        time.sleep(0.05)
    repo.api("POST", f"/pulls/{number}/merge", {"Do": "squash", "MergeMessageField": message or body})
    return number
