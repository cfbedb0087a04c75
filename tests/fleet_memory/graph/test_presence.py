from random import Random

import pytest

from fleet_memory.graph.presence import who_is_here
from harness_policy.times import SECOND, to_datetime
from policy_service.api.graph import WhoRequest
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.fleet_memory.graph.fleet import REPO, act, api_at, edit, send
from tests.policy_service.runtime.following import follow
from tests.support import START


@pytest.mark.slow
def test_who_sees_a_collision_come_and_go_with_no_service(home):
    send(
        api_at(home),
        edit(0, "fixer#1", "src/app.py"),
        edit(1, "fixer#1", "src2/other.py"),
        edit(60, "nightly#7", "src/app.py"),
        act(61, "reader#1", repo="x/y/secret", branch="main"),
        act(62, "done#1"),
        act(63, "done#1", "closed"),
    )

    def who(seconds, **request):
        found = api_at(home, seconds).graph.who(WhoRequest(**request))
        return [each.run for each in found.runs], [(each.name, each.runs) for each in found.collisions]

    both = ["fixer#1", "nightly#7"]
    assert who(70) == ([*both, "reader#1"], [("src/app.py", both)])
    assert who(70, path="./src/") == who(70, repos=[REPO]) == (both, [("src/app.py", both)])
    assert who(70, repos=["x/y/secret"]) == (["reader#1"], [])
    assert who(600, path="src") == (["nightly#7"], [])
    assert who(2 * 86400) == ([], [])

    board = api_at(home, 70).graph.board()
    assert (board.repos, board.harnesses) == ([REPO, "x/y/secret"], ["fixer", "nightly", "reader"])
    assert [(cell.harness, cell.branch, cell.file, cell.colliding) for cell in board.cells] == [
        ("fixer", "", "src/app.py", True),
        ("nightly", "", "src/app.py", True),
        ("reader", "main", "", False),
    ]


@pytest.mark.slow
def test_who_agrees_with_the_collision_events_at_any_moment(home):
    random, events = Random(3), []
    for number in range(40):
        run, start = f"{random.choice('abc')}#{number}", random.randrange(9000)
        own = {"unsupervised": number % 2 == 0, "branch": random.choice(["main", "x", "y"])}
        times = sorted(start + random.randrange(900) for _ in range(4))
        events += [edit(time, run, random.choice(["p", "q"]), **own) for time in times]
        events.append(act(times[-1] + random.randrange(1, 900), run, "closed", **own))
    api = send(api_at(home, 20000), *events)
    found = 0
    with api.workspace.reading() as db:
        for now in range(START, START + 11000 * SECOND, 271 * SECOND):
            expected = db.execute(
                """SELECT "to" FROM journal WHERE type ^@ 'collision' AND at_us <= ? GROUP BY 1
                   HAVING arg_max(type, at_us) = 'collision_started' ORDER BY 1""",
                [now],
            ).fetchall()
            assert [(each.node,) for each in who_is_here(db, now).collisions] == expected
            found += len(expected)
    assert found > 40


def test_with_no_service_who_reads_the_followed_transcripts(home, tmp_path):
    (home / "policy.toml").write_text(follow(tmp_path))
    api = api_at(home, 60)
    assert api.graph.who(WhoRequest()).runs == []
    for name in ("one", "two"):
        ClaudeCode(name, start=to_datetime(START)).prompt().edit("app.py").write(tmp_path / f"{name}.jsonl")
    [collision] = api.graph.who(WhoRequest()).collisions
    assert (collision.name, len(collision.runs)) == ("app.py", 2)
