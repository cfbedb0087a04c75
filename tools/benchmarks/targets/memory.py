"""The graph and the agents' tools, on a store that holds a usual month and thousands of facts."""

import json
import os
import random
import shutil
import sys
from collections.abc import Iterator
from statistics import median
from time import perf_counter, process_time

from fleet_memory.facts.fact import Statement
from fleet_memory.graph.presence import who_is_here
from harness_policy.nodes import file_node
from harness_policy.store.database import open_store
from harness_policy.store.sql import scalar, stage
from harness_policy.times import HOUR
from policy_service.api.agents import ToolCall
from policy_service.config.home import Home
from policy_service.features.episodes import EpisodeJob
from policy_service.processes.run_files import Grant, RunFile, RunFiles, issue_token
from policy_service.processes.tree import identify
from policy_service.rpc.connect import connect
from policy_service.rpc.server.listen import serving
from policy_service.runtime.service import Service
from tools.benchmarks.bench import Bench, BenchmarkError, Row
from tools.benchmarks.serving.colliding import collide
from tools.benchmarks.serving.process import Served

_MOST_MS = 100
_MOMENTS = "SELECT quantile_disc(since, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]) FROM presences"


def who(bench: Bench) -> Iterator[Row]:
    """Who is where, asked at moments all through a usual month."""
    home, _ = bench.ingested(bench.usual_events)
    times = []
    with open_store(home.store, write=False) as db:
        for now in db.execute(_MOMENTS).fetchall()[0][0]:
            started = perf_counter()
            if not who_is_here(db, now).runs:
                raise BenchmarkError("nobody was found at a moment when a run arrived")
            times.append((perf_counter() - started) * 1000)
    yield Row(
        "Who is here, with the store open",
        f"median {median(times):.0f} ms",
        f"{len(times)} moments",
        f"slowest {max(times):.0f} ms",
        f"under {_MOST_MS} ms",
        max(times) < _MOST_MS,
    )


_FACTS = 5000
_CALLS = 21
_MOST_COLLISION_SECONDS = 5
_ASKED = {"who_else_is_here": {}, "recall": {"query": "tests time out when the cache is cold"}}
_WORDS = "tests build lint cache socket port timeout cold locale migration fixture clock proxy token".split()  # noqa: SIM905


def measure(bench: Bench) -> Iterator[Row]:
    home = bench.new_home()
    shutil.copy(bench.ingested(bench.usual_events)[0].store, home.store)
    found = json.loads(bench.time(sys.executable, "-m", __name__, home=home).output)
    for tool in _ASKED:
        wall, cpu = found[tool]
        yield Row(
            f"`{tool}`, with {_FACTS:,} facts and {found['episodes']:,} episodes",
            f"{wall:.0f} ms ({cpu:.0f} ms of CPU)",
            "",
            f"{wall:.0f} ms",
            f"under {_MOST_MS} ms",
            wall < _MOST_MS,
        )
    seconds = _collision_seconds(bench)
    yield Row(
        "Two processes edit one file, until both see the collision",
        f"{seconds:.1f} s",
        "",
        f"{seconds:.1f} s",
        f"within {_MOST_COLLISION_SECONDS} s",
        seconds <= _MOST_COLLISION_SECONDS,
    )


def _collision_seconds(bench: Bench) -> float:
    home = bench.new_home()
    shutil.copy(bench.ingested(bench.usual_events)[0].store, home.store)
    transcripts, checkout = home.state_folder / "transcripts", home.state_folder / "app"
    transcripts.mkdir()
    checkout.mkdir()
    follow = f"[sources]\nfollow = [{json.dumps(str(transcripts))}]\n"
    home.config_file.write_text(f'{follow}[memory.rules]\njournal_retention = "36500d"\n')
    with Served(home.state_folder) as service:
        service.start()
        seen = collide(home.state_folder, transcripts, checkout)
    if not all(each["collisions"] for each in seen):
        raise BenchmarkError("an agent never saw the collision")
    return float(max(each["seconds"] for each in seen))


def _time_tools(home: Home) -> dict[str, object]:
    """Both ends are in this process, whose clock stands at the busiest hour of the month's last days."""
    with open_store(home.store, write=True) as db:
        ((run, harness, now),) = db.execute(
            f"""SELECT arg_max(run, at_us), arg_max(harness, at_us), max(at_us) FROM journal
                WHERE type = 'tool' AND at_us > (SELECT max(at_us) - {72 * HOUR} FROM journal)
                GROUP BY at_us // {HOUR} ORDER BY count(DISTINCT run) DESC, 3 LIMIT 1"""
        ).fetchall()
        service = Service(home, db, lambda: now)
        _add_facts(service, now)
        keeper = EpisodeJob(service)
        keeper.more.set()
        while keeper.more.is_set():
            keeper.more.clear()
            keeper.step()
        file = RunFile(harness, run, now, identify(os.getpid()) or "")
        token = issue_token(file, Grant())
        RunFiles(home).save(file)
        found: dict[str, object] = {"episodes": scalar(db, "SELECT count(*) FROM episodes")}
        with serving(service):
            for tool, arguments in _ASKED.items():
                call = ToolCall(token=token, name=tool, arguments=arguments)
                found[tool] = [
                    median(each) for each in zip(*(_timed(call) for _ in range(_CALLS)), strict=True)
                ]
    return found


def _timed(call: ToolCall) -> tuple[float, float]:
    """Milliseconds of wall time and of CPU."""
    wall, cpu = perf_counter(), process_time()
    answer = connect().agents.call_tool(call)
    took = (perf_counter() - wall) * 1000, (process_time() - cpu) * 1000
    kinds = {item.kind for item in answer.items}
    if answer.degraded or "refusal" in kinds or (call.name == "recall" and "asserted" not in kinds):
        raise BenchmarkError(f"{call.name} answered: {answer.text}")
    return took


def _add_facts(service: Service, now: int) -> None:
    """Straight into their table, as recording them one by one would take a minute."""
    chance, rows = random.Random(1), []
    with service.reading() as db:
        repos = [
            repo for (repo,) in db.execute("SELECT DISTINCT repo FROM journal ORDER BY 1").fetchall() if repo
        ]
        for number in range(_FACTS):
            repo, value = chance.choice(repos), " ".join(chance.choices(_WORDS, k=20))
            said = Statement.of(file_node(repo, f"src/part_{number}.py"), "fails_when", value)
            scope = "fleet" if number % 10 == 0 else f"project:{repo}"
            rows.append(
                vars(said) | {"id": f"fact-{number:012x}", "claim": said.claim, "scope": scope, "repo": repo}
            )
        stage(db, "made", rows, dict.fromkeys(rows[0], "VARCHAR"))
        db.execute(
            """INSERT INTO facts BY NAME SELECT *, 'asserted' AS kind, 'live' AS status, '' AS reason,
                   '' AS distrust, [] AS evidence, 'h' AS harness, 'h#1' AS run, '' AS model, ? AS since_us
               FROM made""",
            [now],
        )


if __name__ == "__main__":
    print(json.dumps(_time_tools(Home.of_user())))
