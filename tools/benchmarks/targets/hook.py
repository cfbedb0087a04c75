"""Hook calls, through the installed line and a running service with 50 rules and a month of events."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

from policy_service.api.events import IngestRequest
from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row
from tools.benchmarks.corpus.folders import write_corpus
from tools.benchmarks.serving.hooked import HookedSession, install_hook, time_process
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.rules import rule_text, write_rules
from tools.benchmarks.targets.live import STARTERS, backtesting, repeating

_RULES = 50
_TRANSCRIPT_BYTES = 200 * 10**6
"""Of those in the store, and again of those that are ingested meanwhile."""
_CALLS = 51
_SESSIONS, _CALLS_OF_EACH, _PAUSE_SECONDS = 8, 25, 1.0
_AT_ONCE = 100
_LOG_SECONDS = 60

_FORBIDDEN = (
    "terraform apply", "gh pr merge", "kubectl delete", "npm install", "docker compose down -v",
    "prisma migrate reset", "helm uninstall", "aws s3 rm",
)  # fmt: skip
_GUARDS = {f"no-{command.split()[0]}": f'invokes("{command}")' for command in _FORBIDDEN} | {
    "no-drop-table": 'event.commands.exists(c, c.matches("(?i)drop +table"))',
    # Only its query can tell that it is false, so no shortcut spares a commit the window.
    "commit-after-work": """invokes("git commit")
        && !exists({"run": event.run, "type": "tool", "result": "ok"}, duration("2h"))""",
}
_PLAIN, _WINDOWED, _REFUSED = ("pytest -q", ""), ("git commit -m x", ""), ("terraform apply", "no-terraform")
_USUAL_MIX = (*[_PLAIN] * 4, _WINDOWED, *[_PLAIN] * 4, _REFUSED)


def measure(bench: Bench) -> Iterator[Row]:
    home = bench.with_recent_month(bench.usual_events)
    size = round(_TRANSCRIPT_BYTES * bench.scale)
    stored, later = (
        bench.generated(f"transcripts-{size}-{seed}", partial(write_corpus, size=size, seed=seed))
        for seed in (1, 2)
    )
    bench.time(HARNESS, "ingest", stored, home=home)
    yield from measure_on(home, later, min(bench.scale, 1))


def measure_on(home: Home, to_ingest: Path, scale: float) -> list[Row]:
    folder = home.state_folder / "transcripts"
    _configure(home, folder)
    hook, environment = install_hook(home.state_folder, "claude-code")
    sessions = [HookedSession(number, folder, hook, environment) for number in range(_AT_ONCE)]

    def bare() -> float:
        return time_process([sys.executable, "-c", "pass"], "", environment)[0]

    with Served(home.state_folder) as served:
        api = served.start().api
        if (running := api.admin.reload().rules) != _RULES:
            raise BenchmarkError(f"the service runs {running} rules, not {_RULES}")
        for session in sessions[:_SESSIONS] * 2:
            session.call(*_PLAIN)
        calls, each = max(round(_CALLS * scale), 5), max(round(_CALLS_OF_EACH * scale), 2)
        rows = [
            _alone("A hook call that no rule objects to", partial(sessions[0].call, *_PLAIN), bare, calls, 3),
            _alone("One that reads a window", partial(sessions[0].call, *_WINDOWED), bare, calls, 4),
            _alone("One that is refused", partial(sessions[0].call, *_REFUSED), bare, calls, 4),
        ]
        idle, working = median(bare() for _ in range(calls)), sessions[:_SESSIONS]
        ingest = partial(api.events.ingest, IngestRequest(paths=[str(to_ingest)]))
        rows.append(_at_work("during backtests", backtesting(api), working, each, idle))
        rows.append(_at_work("during an ingest", repeating(ingest, pause_seconds=1), working, each, idle))
        rows.append(_at_once(api, sessions))
        if not (check := api.live.verify()).ok or check.unverified:
            raise BenchmarkError(
                f"the live fires are not those of a replay: {check.model_dump_json()[:2000]}"
            )
        if skipped := served.log.count("windowed rules skipped"):
            raise BenchmarkError(f"{skipped} calls were answered without their windows")
    return rows


def _configure(home: Home, followed: Path) -> None:
    write_rules(home.rules_folder, _RULES - len(STARTERS) - len(_GUARDS))
    for name, when in _GUARDS.items():
        text = rule_text(name, when, on="call", level="deny", target="run")
        (home.rules_folder / f"{name}.toml").write_text(text)
    followed.mkdir(exist_ok=True)
    enforce = json.dumps([*_GUARDS, "destructive-command"])
    follow = json.dumps([str(followed)])
    home.config_file.write_text(f"[sources]\nfollow = {follow}\n[memory.rules]\nenforce = {enforce}\n")


def _alone(what: str, hook: Callable[[], float], bare: Callable[[], float], calls: int, most: int) -> Row:
    """In turns, so that both meet the same load. The pause stands for the tool and the model."""
    pairs = []
    for _ in range(calls):
        time.sleep(_PAUSE_SECONDS / 4)
        pairs.append((bare(), hook()))
    python, usual = map(median, zip(*pairs, strict=True))
    return _row(what, f"median {usual * 1000:.0f} ms", usual, python, most)


def _at_work(
    when: str, load: AbstractContextManager[None], sessions: list[HookedSession], calls: int, python: float
) -> Row:
    """`python` is the time without the load."""

    def work(number: int) -> list[float]:
        time.sleep(_PAUSE_SECONDS * number / len(sessions))
        times = []
        for call in islice(cycle(_USUAL_MIX), number, number + calls):
            times.append(sessions[number].call(*call))
            time.sleep(_PAUSE_SECONDS)
        return times

    with load, ThreadPoolExecutor(len(sessions)) as threads:
        times = [each for own in threads.map(work, range(len(sessions))) for each in own]
    p99 = quantiles(times, n=100, method="inclusive")[98]
    measured = (
        f"p99 {p99 * 1000:.0f} ms, median {median(times) * 1000:.0f} ms, slowest {max(times) * 1000:.0f} ms"
    )
    return _row(f"Any hook call of {len(sessions)} sessions, {when}", measured, p99, python, 15)


def _at_once(api: Api, sessions: list[HookedSession]) -> Row:
    """Each call must be refused, and most are their session's first."""
    request = FiresRequest(rule=_REFUSED[1], limit=len(sessions))
    before = api.live.fires(request).total
    with ThreadPoolExecutor(len(sessions)) as threads:
        times = list(threads.map(lambda session: session.call(*_REFUSED), sessions))
    # A refusal need not wait for its write, which may still be behind what the ingest left to derive.
    answered = time.monotonic()
    while (fires := api.live.fires(request)).total - before < len(sessions):
        if time.monotonic() > answered + _LOG_SECONDS:
            break
        time.sleep(_PAUSE_SECONDS / 4)
    lag = time.monotonic() - answered
    logged = min(fires.total - before, sum(fire.action == "deny" for fire in fires.fires))
    return Row(
        f"{len(sessions)} hooks at once",
        f"slowest {max(times) * 1000:.0f} ms",
        "",
        f"{len(times)} refused, {logged} logged {lag:.1f} s later",
        "all",
        logged == len(sessions),
    )


def _row(what: str, measured: str, seconds: float, python: float, most: int) -> Row:
    against, ratio = f"python -c pass {python * 1000:.0f} ms", seconds / python
    return Row(what, measured, against, f"{ratio:.1f} times the time", f"at most {most} times", ratio <= most)
