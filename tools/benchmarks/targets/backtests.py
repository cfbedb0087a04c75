"""Backtests of a usual month: against the row-by-row baseline, and against one another."""

import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from harness_policy.store.database import open_store
from harness_policy.text import counted
from policy_service.config.home import Home
from tools.benchmarks.baseline import BaselineReplay, Verdict, replay, verdicts_of
from tools.benchmarks.bench import HARNESS, ROOT, Bench, BenchmarkError, Row, Timing

STARTER_RULES = sorted((ROOT / "starter_pack" / "rules").glob("*.toml"))
EVERY_ROW_RULE = Path(__file__).with_name("every-row.toml")
_FEW_EVENTS = 2_000


def starter_pack(bench: Bench) -> Iterator[Row]:
    """The starter pack over a usual month, against the baseline."""
    yield against_baseline(bench, "Starter pack", 100)


def every_row(bench: Bench) -> Iterator[Row]:
    """A rule with no cheap condition to narrow its candidates, against the baseline."""
    yield against_baseline(bench, "Every row a candidate", 40, EVERY_ROW_RULE)


def small(bench: Bench) -> Iterator[Row]:
    """Backtests of so few events that start-up and planning are all of their time."""
    for what, rules, most in (("One rule", [EVERY_ROW_RULE], 0.5), ("Starter pack", [], 1)):
        seconds = time_backtest(bench, _FEW_EVENTS, *rules).seconds
        yield Row(
            f"{what}, {_FEW_EVENTS:,} events", "", "", f"{seconds:.2f} s", f"under {most} s", seconds < most
        )


def samples(bench: Bench) -> Iterator[Row]:
    """The starter pack over real transcripts, which must give the baseline's fires."""
    if not bench.samples.is_dir():
        print(f"  skipped: {bench.samples} is absent; give real transcripts with --samples", file=sys.stderr)
        return
    home = bench.new_home()
    bench.time(HARNESS, "ingest", bench.samples, home=home)
    product = bench.time(HARNESS, "rules", "backtest", "--since", "all", "--json", home=home, repeats=3)
    agreed, baseline = compare_with_baseline(product, home, STARTER_RULES)
    times = f"{product.seconds:.2f} s", f"baseline {baseline:.2f} s, without its start-up"
    yield Row(f"Starter pack, real transcripts: {agreed}", *times, "the same fires", "the same fires", True)


def sweep(bench: Bench) -> Iterator[Row]:
    """A backtest with --sweep, against the same one without."""
    home, _ = bench.ingested(bench.usual_events)
    for what, rules in (("every row a candidate", [EVERY_ROW_RULE]), ("starter pack", [])):
        command = (str(HARNESS), "rules", "backtest", *map(str, rules), "--since", "all", "--json")
        plain = bench.time(*command, home=home, repeats=3)
        swept = bench.time(*command, "--sweep", home=home, repeats=3)
        without, with_sweep = (json.loads(timing.output)["rules"] for timing in (plain, swept))
        for fire in (fire for rule in without + with_sweep for fire in rule["fires"]):
            del fire["details"]  # Each report has them for the fires that it shows.
        if [rule["fires"] for rule in without] != [rule["fires"] for rule in with_sweep]:
            raise BenchmarkError("--sweep changed the fires")
        thresholds = sum(len(rule["sweep"]) for rule in with_sweep)
        title = f"Sweep, {what}: five values for each of {thresholds} thresholds"
        yield Row.of_ratio(title, swept.seconds, "one backtest", plain.seconds, most=2)


def mining(bench: Bench) -> Iterator[Row]:
    """Mining a usual month, against a backtest of the starter pack."""
    home, _ = bench.ingested(bench.usual_events)
    backtest = time_backtest(bench, bench.usual_events)
    mining = bench.time(HARNESS, "rules", "mine", "--since", "all", "--json", home=home)
    rules = json.loads(mining.output)
    # A fraction of the month may have too few bad endings.
    if bench.scale >= 1 and not any(rule["stored"] for rule in rules):
        raise BenchmarkError("mining stored no rule, though runs in trouble show it early")
    what = f"Mining: {counted(len(rules), 'rule')} found and stored"
    yield Row.of_ratio(what, mining.seconds, "starter-pack backtest", backtest.seconds, most=30)


def volume(bench: Bench) -> Iterator[Row]:
    """The starter pack over ten times the events in the same 30 days."""
    events = 10 * bench.usual_events
    usual = time_backtest(bench, bench.usual_events)
    tenfold = time_backtest(bench, events)
    what = f"Starter pack, {events:,} events"
    yield Row.of_ratio(what, tenfold.seconds, "a tenth of them", usual.seconds, most=11)
    _, ingest = bench.ingested(events)
    for what, timing in (("backtest", tenfold), ("ingest", ingest)):
        peak = timing.peak_bytes / 1e9
        yield Row(
            f"Memory of their {what}",
            f"{timing.seconds:.2f} s",
            "",
            f"{peak:.2f} GB resident",
            "under 2",
            peak < 2,
        )


def time_backtest(bench: Bench, events: int, *rules: Path) -> Timing:
    """With no `rules`, the starter pack."""
    home, _ = bench.ingested(events)
    return bench.time(HARNESS, "rules", "backtest", *rules, "--since", "all", "--json", home=home, repeats=3)


def against_baseline(bench: Bench, what: str, factor: int, *rules: Path) -> Row:
    product = time_backtest(bench, bench.usual_events, *rules)
    home, _ = bench.ingested(bench.usual_events)
    agreed, baseline = compare_with_baseline(product, home, rules or STARTER_RULES)
    ratio = baseline / product.seconds
    return Row(
        f"{what}: {agreed}",
        f"{product.seconds:.2f} s",
        f"baseline {baseline:.2f} s",
        f"{ratio:.1f} times faster",
        f"at least {factor}",
        ratio >= factor,
    )


def compare_with_baseline(product: Timing, home: Home, rules: Sequence[Path]) -> tuple[str, float]:
    """What both found, in words, and the baseline's seconds. Raises if they differ."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        baseline = pool.submit(_replay_store, home.store, rules).result()
    backtest = json.loads(product.output)
    fires = count_agreed_fires(verdicts_of(backtest), baseline.verdicts)
    return f"{backtest['rows']:,} rows, the same {fires:,} fires", baseline.seconds


def count_agreed_fires(product: dict[str, Verdict], baseline: dict[str, Verdict]) -> int:
    if differing := sorted(name for name in product | baseline if product.get(name) != baseline.get(name)):
        raise BenchmarkError(f"the product and the baseline disagree on {', '.join(differing)}")
    if not (fires := sum(len(verdict.fires) for verdict in product.values())):
        raise BenchmarkError("nothing fired, so the agreement shows nothing; use a larger --scale")
    return fires


def _replay_store(store: Path, rules: Sequence[Path]) -> BaselineReplay:
    with open_store(store, write=False) as journal:
        return replay(journal, rules)
