"""How long an event waits until it and its fires are committed, on a busy service with a month stored."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from statistics import quantiles
from threading import Event

from policy_service.api.groups import Api
from policy_service.api.rules import BacktestRequest
from policy_service.features.fires import FiresRequest
from starter_pack import RULES_FOLDER
from tools.benchmarks.bench import Bench, BenchmarkError, Row
from tools.benchmarks.serving import load
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.rules import write_rules

STARTERS = [path.stem for path in RULES_FOLDER.glob("*.toml")]
_RULES = 50
_SECONDS = 30
"""Of each phase. Together they take in a tick."""
_TARGET_MS, _TARGET_DURING_BACKTESTS_MS = 60, 120


def measure(bench: Bench) -> Iterator[Row]:
    home = bench.with_recent_month(bench.usual_events)
    write_rules(home.rules_folder, _RULES - len(STARTERS))
    half = load.RATE * max(round(_SECONDS * min(bench.scale, 1)), 2)
    events = load.traffic(home.state_folder, 2 * half)
    with Served(home.state_folder) as served:
        api = served.start().api
        if (running := api.admin.reload().rules) != _RULES:
            raise BenchmarkError(f"the service runs {running} rules, not {_RULES}")
        alone = _phase(api, f"Live, {_RULES} rules, {load.RATE} events a second", events[:half], _TARGET_MS)
        with backtesting(api):
            beside = _phase(api, "The same during backtests", events[half:], _TARGET_DURING_BACKTESTS_MS)
        counted = sum(event["type"] != "call" for event in events)  # A replay counts no plain starts.
        if not (check := api.live.verify()).ok or check.unverified or check.rows < counted:
            raise BenchmarkError(
                f"the live fires are not those of a replay: {check.model_dump_json()[:2000]}"
            )
    yield from (alone, beside)


def _phase(api: Api, what: str, events: list[load.Event], most_ms: int) -> Row:
    before = api.live.fires(FiresRequest(limit=1)).total
    sent = load.send_steadily(api, events)
    if refusals := [each.refusal for each in sent if each.refusal]:
        raise BenchmarkError(f"{len(refusals):,} events were refused: {refusals[0]}")
    if not (fires := api.live.fires(FiresRequest(limit=1)).total - before):
        raise BenchmarkError("no rule fired")
    times = [each.seconds * 1000 for each in sent]
    percentiles = quantiles(times, n=100, method="inclusive")
    return Row(
        what,
        f"median {percentiles[49]:.0f} ms, slowest {max(times):.0f} ms",
        f"{len(sent):,} events, {fires:,} fires",
        f"p99 {percentiles[98]:.0f} ms",
        f"at most {most_ms} ms",
        percentiles[98] <= most_ms,
    )


def backtesting(api: Api) -> AbstractContextManager[None]:
    """The service backtests the starter pack over the month, again and again until the block ends."""
    return repeating(lambda: api.rules.backtest(BacktestRequest(names=STARTERS)))


@contextmanager
def repeating(work: Callable[[], object], pause_seconds: float = 0) -> Iterator[None]:
    ended = Event()

    def repeat() -> None:
        while not ended.is_set():
            work()
            ended.wait(pause_seconds)

    with ThreadPoolExecutor(1) as thread:
        repeats = thread.submit(repeat)
        try:
            yield
        finally:
            ended.set()
    repeats.result()
