"""Everything that a service does, at once and for a long time: does it stay the same size, and stay right?"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from statistics import median
from threading import Event
from typing import Self

import psutil

from harness_policy.store.database import open_store
from harness_policy.store.sql import Database
from policy_service.api.rules import BacktestRequest
from tools.benchmarks.bench import Bench, BenchmarkError, Row
from tools.benchmarks.serving import load
from tools.benchmarks.serving.agents import REFUSING_RULE, Agents
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.rules import rule_text, write_rules

_MB = 10**6


@dataclass(frozen=True)
class ResourceUsage:
    """What a service holds of the machine at one moment."""

    resident_mb: float
    open_files: int
    threads: int
    store_mb: float

    @classmethod
    def of(cls, served: Served) -> Self:
        assert served.process
        process, store = psutil.Process(served.process.pid), served.home.store
        return cls(
            process.memory_info().rss / _MB,
            process.num_fds(),
            process.num_threads(),
            (_size(store) + _size(store.with_name(f"{store.name}.wal"))) / _MB,
        )


def early_and_late(samples: Sequence[float]) -> tuple[float, float]:
    """The medians of the second quarter and of the last. The first is warm-up."""
    quarter = len(samples) // 4
    return median(samples[quarter : 2 * quarter]), median(samples[-quarter:])


def _size(file: Path) -> int:
    """A checkpoint removes the write-ahead log."""
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


_SECONDS = 1200
_FEWEST_SECONDS = 20
_SAMPLES = 240
_EVENTS_A_SECOND = 5
_LINES_A_SECOND = 5
_OWN_RULES = 9
_MOST_GROWTH = 0.1
_MOST_MORE_HANDLES = 8


def measure(bench: Bench) -> Iterator[Row]:
    seconds = max(round(_SECONDS * bench.scale), _FEWEST_SECONDS)
    home = bench.with_recent_month(max(min(bench.usual_events // 10, 150_000), 1000))
    write_rules(home.rules_folder, _OWN_RULES)
    agents = Agents(home.state_folder)
    home.config_file.write_text(
        f"[memory.rules]\nenforce = ['{REFUSING_RULE}']\n[sources]\nfollow = ['{agents.folder}']\n"
    )
    with Served(home.state_folder) as served:
        done, samples = _soak(served.start(), agents, seconds)
        agents.finish()
        time.sleep(10)  # For the followers, which look twice a second.
        check = served.api.live.verify()
        if code := served.stop():
            raise BenchmarkError(f"the service exited with {code}:\n{served.log[-2000:]}")
    _check_log(served.log)
    with open_store(home.store, write=False) as db:
        calls = _stored_calls(db, agents.calls)
    yield from flatness(samples)
    clean = check.ok and not check.unverified and check.fires > 0
    yield Row(
        f"Soak of {seconds} s: rules verify",
        ", ".join(f"{number:,} {what}" for what, number in done.items()),
        f"{check.rows:,} live rows, {check.fires:,} fires",
        f"{len(check.differences)} differences, {len(check.unverified)} versions unverified",
        "none",
        clean,
    )
    yield calls
    times, late = agents.hook_seconds, agents.late_hooks
    spread = f"median {median(times) * 1000:.0f} ms, slowest {max(times) * 1000:.0f} ms"
    yield Row("Soak: hook calls", f"{len(times):,} made", spread, f"{late} unanswered", "none", not late)


def _stored_calls(db: Database, calls: dict[str, bool]) -> Row:
    """`calls` is as `Agents.calls`. A hook's report and the transcript's line are one start."""

    def ids(query: str) -> list[str]:
        return sorted(each for (each,) in db.execute(query).fetchall())

    own, starts = "SELECT id FROM journal WHERE origin = 'transcript'", sorted(f"attempt:{c}" for c in calls)
    refused = sorted(f"attempt:{call}" for call, is_refused in calls.items() if is_refused)
    checks = {
        "results differ": ids(f"{own} AND type = 'tool'") == sorted(calls),
        "starts differ": ids(f"{own} AND type IN ('call', 'attempt')") == starts,
        "refusals differ": ids("SELECT event_id FROM fires WHERE action = 'deny'") == refused,
    }
    faults = [fault for fault, is_sound in checks.items() if not is_sound]
    sound = "one start and one result each"
    made = f"{len(calls):,} hooked and followed", f"{len(refused):,} refused"
    return Row("Soak: tool calls", *made, "; ".join(faults) or sound, sound, not faults)


def _soak(served: Served, agents: Agents, seconds: int) -> tuple[dict[str, int], list[ResourceUsage]]:
    """Gives how much of each kind of work was done. The first fault ends all of them."""
    api, ended, samples = served.api, Event(), list[ResourceUsage]()
    events = load.traffic(served.home.state_folder, seconds * _EVENTS_A_SECOND)

    def every(pause: float, step: Callable[[int], object]) -> int:
        started = time.monotonic()
        for number in count():
            if ended.wait(started + number * pause - time.monotonic()):
                break
            step(number)
        return number

    def send() -> int:
        sent = load.send_steadily(api, takewhile(lambda _: not ended.is_set(), events), _EVENTS_A_SECOND)
        if refusals := [each.refusal for each in sent if each.refusal]:
            raise BenchmarkError(f"{len(refusals):,} events were refused: {refusals[0]}")
        return len(sent)

    def reload(number: int) -> None:
        when = f'event.is_error && count({{"run": event.run}}, duration("{number + 10}m")) >= 5'
        (served.home.rules_folder / "changing.toml").write_text(rule_text("changing", when, target="run"))
        if faulty := api.admin.reload().faulty:
            raise BenchmarkError(f"these rules did not load: {faulty}")

    def sample(number: int) -> None:
        samples.append(ResourceUsage.of(served))
        if number % (_SAMPLES // 20) == 0:
            print(f"  {number * seconds // _SAMPLES} s: {samples[-1]}", file=sys.stderr)

    with ThreadPoolExecutor(5) as threads:
        work = {
            "events": threads.submit(send),
            "lines": threads.submit(every, 1 / _LINES_A_SECOND, agents.write_line),
            "reloads": threads.submit(every, 20, reload),
            "backtests": threads.submit(every, 30, lambda _: api.rules.backtest(BacktestRequest())),
            "samples": threads.submit(every, seconds / _SAMPLES, sample),
        }
        try:
            wait(work.values(), seconds, FIRST_EXCEPTION)
        finally:
            ended.set()
    return {what: each.result() for what, each in work.items()}, samples


def _check_log(log: str) -> None:
    """A job that fails is logged and tried again, so no caller would notice."""
    if faults := [line for line in log.splitlines() if json.loads(line)["severity"] in ("error", "critical")]:
        raise BenchmarkError(f"the service logged {len(faults)} errors, the first: {faults[0]}")


def flatness(samples: list[ResourceUsage]) -> Iterator[Row]:
    resident = [each.resident_mb for each in samples]
    early, late = early_and_late(resident)
    yield Row(
        "Soak: resident memory",
        f"{late:.0f} MB in the last quarter, peak {max(resident):.0f} MB",
        f"{early:.0f} MB in the second; the store went from {samples[0].store_mb:.0f} "
        f"to {samples[-1].store_mb:.0f} MB",
        f"{late / early - 1:+.1%}",
        f"at most {_MOST_GROWTH:+.0%}",
        late <= early * (1 + _MOST_GROWTH),
    )
    for what in ("open_files", "threads"):
        early, late = early_and_late([getattr(each, what) for each in samples])
        yield Row(
            f"Soak: {what.replace('_', ' ')}",
            f"{late:.0f} in the last quarter",
            f"{early:.0f} in the second",
            f"{late - early:+.0f}",
            f"at most +{_MOST_MORE_HANDLES}",
            late - early <= _MOST_MORE_HANDLES,
        )
