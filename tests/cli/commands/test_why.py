import json

import pytest
from rich.cells import cell_len

from cli.reports.why import branch_lines, story_lines
from harness_policy.errors import RefusedError
from harness_policy.times import DAY
from policy_service.api.graph import WhyBranchRequest, WhyRequest
from tests.docs.examples import run
from tests.fleet_memory.graph.fleet import REPO, act, api_at, edit, send, verify
from tests.policy_service.runtime.running import Clock, running
from tests.support import START, write_rule

STORY = """\
h#7
Where    forge.example/acme/api@fix
Began    2026-03-02 00:00 UTC by cron, lasted 1m, 1,200 tokens, $0.45
Ended    failed (exit 2) at 2026-03-02 00:01
Did      5 calls, 3 failed
         3 verify, 2 edit
Edited   app.py x2
Checks   3 failed
         the last failed at 00:00 (pytest); 1 code edit since
Notable  3 identical calls in a row (pytest)
Collided app.py with other#1
Fired    no-failing (hold)
           no-failing fired
           {fire_id}
         same-file-collision (annotate)
Held     now, by no-failing
Last     pytest (failed) → pytest (failed) → pytest (failed) → Edit app.py
Before   2026-03-01 22:06  #6  0 calls, failed the same way
         2026-03-01 22:05  #5  0 calls, success, no check
         2026-03-01 22:04  #4  0 calls, success, no check
         2026-03-01 22:03  #3  0 calls, success, no check
         2026-03-01 22:02  #2  0 calls, success, no check"""


@pytest.mark.slow
def test_a_stopped_runs_story(home):
    write_rule(home / "rules", 'event.outcome == "failed"', "no-failing", level="hold", target="harness")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['no-failing']\nshadow_period = '0s'")
    failure = {"outcome": "failed", "exit_code": 2, "cause_digest": "c"}
    with running(home, Clock(START + 120 * 10**6)) as live:
        for number in range(1, 7):
            ending = failure if number == 6 else {"outcome": "success"}
            send(live.api, act(number * 60 - 7200, f"h#{number}", "closed", **ending))
        send(
            live.api,
            act(0, "h#7", "opened", trigger="cron", branch="fix"),
            edit(1, "other#1"),
            edit(2, "h#7", branch="fix"),
            *(verify(second, "h#7", "failed", digest="d", branch="fix") for second in (3, 4, 5)),
            edit(6, "h#7", branch="fix"),
            act(60, "h#7", "closed", branch="fix", tokens=1200, cost_cents=45, **failure),
        )
        live.service.tick_and_derive()
        story = live.api.graph.why_run(WhyRequest(name="h"))
        assert story == live.api.graph.why_run(WhyRequest(name="run:h#7"))
    assert "\n".join(story_lines(story)) == STORY.format(fire_id=story.fired[0].fire_id)


@pytest.mark.slow
def test_a_persons_session_tells_how_it_was_left_and_which_program_checked(home):
    def mark(seconds, name, what):
        return act(seconds, name, "mark", mark=what)

    programs = ["git", "git checkout", "env", "go", "go test", "tail"]
    events = [
        *(mark(1, name, "user-message") for name in ("done#1", "cut#1")),
        *(edit(2, "done#1", path) for path in ("a/x.go", "b/x.go", "b/y.go")),
        act(3, "done#1", action="verify", result="ok", programs=programs, branch="main"),
        mark(4, "done#1", "turn-end"),
        act(5, "cut#1", tool="Write", result="denied"),
        *(act(1805, name, "closed") for name in ("done#1", "cut#1")),
    ]
    api = send(api_at(home), *({"unsupervised": True, "branch": "fix"} | each for each in events))
    done, cut = ("\n".join(story_lines(api.graph.why_run(WhyRequest(name=name)))) for name in ("done", "cut"))
    assert f"Where    {REPO}@fix\n         also main\n" in done
    assert "Ended    finished its turn at 2026-03-02 00:00, and was left idle\n" in done
    assert "Edited   a/x.go, b/x.go, y.go\n" in done
    assert "the last passed at 00:00 (go test)\n" in done
    assert "Ended    went silent in mid-turn at 2026-03-02 00:00\n" in cut
    assert "Last     prompt → Write (denied)\n" in cut


@pytest.mark.slow
def test_a_branch_tells_what_came_after_its_last_green_run(home):
    on = {"branch": "fix@2"}
    send(
        api_at(home),
        *(edit(1, "a#1", "before.py", **on), verify(2, "a#1", **on), edit(3, "a#1", "after.py", **on)),
        *(verify(4, "b#1", **on), act(5, "b#1", "closed", outcome="timed_out")),
        *(edit(6, "c#1", **on), act(7, "c#1", flags=["commit"], **on), verify(8, "c#1", "failed", **on)),
        *(edit(9, "d#1", "elsewhere.py", branch="main"), verify(10, "d#1", branch="main")),
    )
    code, printed = run("why", "--branch", f"{REPO}@fix@2")
    assert (code, printed.splitlines()[1:]) == (
        0,
        [
            "Green    a#1",
            "         2026-03-02 00:00 UTC, open, last check passed",
            "Since    2 other runs, 2 files edited, 1 commit, 0 pushes",
            "Runs     c#1  open, last check failed",
            "         b#1  timed_out",
            "Edited   after.py",
            "         app.py",
        ],
    )
    with pytest.raises(RefusedError, match=f'did you mean "{REPO}@main"'):
        api_at(home).graph.why_branch(WhyBranchRequest(branch="api@main"))


@pytest.mark.slow
def test_long_wide_and_hostile_names_still_fit_one_screen(home):
    name = "漢\x1b[2J\n" * 30
    events = [
        edit(
            number, f"{name}#{number // 12}", f"{name}{number}", branch=name + "ab"[number % 2], trigger=name
        )
        for number in range(120)
    ]
    api = send(api_at(home), *events, edit(120, "other#1", f"{name}119"))
    story = api.graph.why_run(WhyRequest(name=name))
    for lines in (
        story_lines(story),
        branch_lines(api.graph.why_branch(WhyBranchRequest(branch=f"{REPO}@{name}a"))),
    ):
        assert 10 < len(lines) < 24
        assert all(line.isprintable() and cell_len(line) <= 80 for line in lines)


def test_a_run_that_is_not_there_is_told_where_to_look(home):
    (home / "policy.toml").write_text("[memory.rules]\njournal_retention = '45d'")
    with running(home, Clock(START + 50 * DAY)) as live:
        send(live.api, edit(1, "old#1"), edit(49 * 86400, "fixer#1"))
        live.service.prune()
        for name, remedy in [("fixr", 'did you mean "fixer"'), ("old#1", "graph neighbors 'run:old#1'")]:
            with pytest.raises(RefusedError, match=remedy):
                live.api.graph.why_run(WhyRequest(name=name))


@pytest.mark.slow
def test_the_graph_commands_print_and_exit_as_documented(home):
    api = send(api_at(home), edit(1), edit(2, "g#1"))
    assert (
        "1 more: --edge edited --offset 1"
        in run("graph", "neighbors", f"file:{REPO}:app.py", "--limit", "1")[1]
    )
    code, printed = run("graph", "rebuild", "--check", "--json")
    assert (code, json.loads(printed)["digest"]) == (0, api.graph.check().digest)
    with api.workspace.writing() as db:
        db.execute("DELETE FROM journal WHERE type = 'edge_added' AND run = 'g#1'")
    code, printed = run("graph", "rebuild", "--check")
    assert (code, printed.splitlines()[0][:23]) == (1, "missing: run:g#1 edited")
    assert run("graph", "rebuild")[1].endswith("Repaired 1 edge.\n")
