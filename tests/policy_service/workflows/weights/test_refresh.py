"""The rankings are synthetic, in the published forms, and come from a server on loopback."""

import hashlib
import json
import re

import pytest

from fleet_memory.facts.support import WEIGHTS_PATH, parse_weights
from harness_policy.errors import RefusedError
from policy_repo_template import template_files
from policy_service.features.facts import pinned_weights
from policy_service.rpc.connect import connect
from policy_service.workflows.rankings import RANKINGS, read_ranking
from policy_service.workflows.weights import refresh_weights
from tests.docs.examples import run
from tests.github import serving
from tests.policy_service.sites import site_of


def entry(score, *models, attempts="1"):
    return {
        "resolved": score,
        "tags": [*(f"Model: {each}" for each in models), f"System: Attempts - {attempts}"],
    }


def swe_bench(*verified):
    boards = {"Verified": verified, "Lite": [entry(99, "bee-1")]}
    return json.dumps({"leaderboards": [{"name": name, "results": each} for name, each in boards.items()]})


SWE = swe_bench(
    entry(70, "claude-9-opus-20300101"),
    entry(60, "claude-opus-9"),
    entry(30, "bee-1"),
    entry(90, "bee-1", attempts="2+"),
    entry(95, "bee-1", "ant-1"),
    entry(95),
).encode()
AIDER = """\
- {model: bee-1 (high), pass_rate_2: 50.5, command: aider --model bee}
- {model: Ant Two Pro, pass_rate_2: 20, command: aider --model vendor/ant-2.0-pro}
- {model: bee-1 + ant-1, pass_rate_2: 80, edit_format: architect}
"""


@pytest.fixture
def server():
    pages = {"/swe.json": SWE, "/page.html": b"<html>", "/empty": swe_bench().encode()}
    pages["/odd"] = swe_bench(entry(101, "a")).encode()
    seen = []

    def answer(request):
        seen.append(request)
        return (200, pages[request.path], {}) if request.path in pages else (404, b"", {})

    with serving(answer) as url:
        yield url, seen


def test_each_model_s_best_single_attempt_is_read_from_a_url_or_a_file(server, tmp_path):
    ranking = read_ranking("swe-bench-verified", f"{server[0]}/swe.json?key=secret")
    assert ranking.scores == {"bee-1": 30, "claude-opus-9": 70}
    assert (ranking.source, ranking.sha256) == (f"{server[0]}/swe.json", hashlib.sha256(SWE).hexdigest())
    (file := tmp_path / "board.yml").write_bytes(AIDER.replace("\n", "\r\n").encode("utf-8-sig"))
    ranking = read_ranking("aider-polyglot", str(file))
    assert (ranking.source, ranking.scores) == ("board.yml", {"ant-2-0-pro": 20, "bee-1": 50.5})


def test_what_is_no_ranking_is_refused(server, tmp_path, monkeypatch):
    causes = {"none": "answered 404", "page.html": "is not SWE", "empty": "ranks no", "odd": "no percentage"}
    for path, cause in causes.items():
        with pytest.raises(RefusedError, match=cause):
            read_ranking("swe-bench-verified", f"{server[0]}/{path}")
    with pytest.raises(RefusedError, match="is not Aider"):
        read_ranking("aider-polyglot", f"{server[0]}/swe.json")
    with pytest.raises(RefusedError, match="cannot be read"):
        read_ranking("aider-polyglot", str(tmp_path / "none"))
    (tmp_path / "long.yml").write_text("#" * (2**20 + 1))
    with pytest.raises(RefusedError, match="is larger than 1 MiB"):
        read_ranking("aider-polyglot", str(tmp_path / "long.yml"))
    form, entries, _ = RANKINGS["swe-bench-verified"]
    monkeypatch.setitem(RANKINGS, "swe-bench-verified", (form, entries, 10))
    with pytest.raises(RefusedError, match="is larger than"):
        read_ranking("swe-bench-verified", f"{server[0]}/swe.json")


@pytest.mark.system
def test_a_refresh_applies_only_once_merged_and_synced(request, server, tmp_path, home):
    url, seen = server
    command = ("memory", "weights", "refresh", "--swe-bench", f"{url}/swe.json")

    def state(*more):
        code, said = run(*command, "--json", *more)
        assert code == 0, said
        return json.loads(said)["state"]

    def weight():
        assert run("policy", "sync")[0] == 0
        return pinned_weights(connect().workspace).weights.start("claude-opus-9-20300101")

    with site_of("gitea", request, tmp_path) as site:
        template = template_files()[WEIGHTS_PATH].decode()
        site.commit("main", {WEIGHTS_PATH: template})
        site.configure(home, reviewers=["reviewer"])
        assert re.search(r"claude-opus-9 +0.25 -> 1.50", run(*command, "--dry-run")[1])
        assert site.writes == []
        assert (state(), state()) == ("opened", "already_open")
        (pull,) = site.pulls()
        assert "| `bee-1` | 0.25 | 0.50 |" in pull["body"]
        assert [each["login"] for each in pull["requested_reviewers"]] == ["reviewer"]
        assert site.read(pull["head"]["ref"], WEIGHTS_PATH).startswith(template)
        assert weight() == 0.25
        site.merge(1)
        assert (weight(), state()) == (1.5, "unchanged")
    assert not any("authorization" in each.headers for each in seen)


def test_declined_scores_are_not_proposed_again_and_a_broken_file_is_not_replaced(request, tmp_path, home):
    (file := tmp_path / "board.yml").write_text(AIDER)

    def refresh():
        return refresh_weights(connect(), {"aider-polyglot": str(file)})

    with site_of("github", request, tmp_path) as site:
        site.commit("main", {"README.md": "Rules\n"})
        site.configure(home)
        assert refresh().state == "opened"
        site.close(1)
        assert (refresh().state, len(site.pulls())) == ("declined", 1)
        site.commit("main", {WEIGHTS_PATH: "[families]\nant = 1\n"})
        with pytest.raises(RefusedError, match=r"models.toml:2"):
            refresh()


def test_the_template_knows_the_usual_families():
    weights = parse_weights(template_files()[WEIGHTS_PATH].decode(), WEIGHTS_PATH)
    models = [
        "claude-sonnet-4-5-20250929",
        "us.anthropic.claude-opus-4-v1:0",
        "openai/gpt-5.1-codex",
        "o3",
        "x",
    ]
    assert [weights.family(each) for each in models] == ["claude", "claude", "gpt", "gpt", ""]
