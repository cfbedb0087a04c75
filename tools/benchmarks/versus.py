"""A backtest by the product and by the baseline, over the same store."""

import json
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from harness_policy.store.database import open_store
from tools.benchmarks.baseline.replay import Replay, Verdict, replay, verdicts_of
from tools.benchmarks.bench import HARNESS, ROOT, Bench, BenchmarkError, Row, Timing

STARTER_RULES = sorted((ROOT / "starter_pack" / "rules").glob("*.toml"))


def time_backtest(bench: Bench, events: int, *rules: Path) -> Timing:
    """With no `rules`, the starter pack."""
    home, _ = bench.ingested(events)
    return bench.time(HARNESS, "rules", "backtest", *rules, "--since", "all", "--json", home=home, repeats=3)


def against_baseline(bench: Bench, what: str, factor: int, *rules: Path) -> Row:
    product = time_backtest(bench, bench.usual_events, *rules)
    home, _ = bench.ingested(bench.usual_events)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        baseline = pool.submit(_replay_store, home.store, rules or STARTER_RULES).result()
    backtest = json.loads(product.output)
    fires = count_agreed_fires(verdicts_of(backtest), baseline.verdicts)
    ratio = baseline.seconds / product.seconds
    return Row(
        f"{what}: {backtest['rows']:,} rows, the same {fires:,} fires",
        f"{product.seconds:.2f} s",
        f"baseline {baseline.seconds:.2f} s",
        f"{ratio:.1f} times faster",
        f"at least {factor}",
        ratio >= factor,
    )


def count_agreed_fires(product: dict[str, Verdict], baseline: dict[str, Verdict]) -> int:
    if differing := sorted(name for name in product | baseline if product.get(name) != baseline.get(name)):
        raise BenchmarkError(f"the product and the baseline disagree on {', '.join(differing)}")
    if not (fires := sum(len(verdict.fires) for verdict in product.values())):
        raise BenchmarkError("nothing fired, so the agreement shows nothing; use a larger --scale")
    return fires


def _replay_store(store: Path, rules: Sequence[Path]) -> Replay:
    with open_store(store, write=False) as journal:
        return replay(journal, rules)
