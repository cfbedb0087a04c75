"""What `/metrics` serves. Labels hold rule names and fixed words only."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache

from prometheus_client import CollectorRegistry, Counter, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from harness_policy.store.sql import Database, scalar
from harness_policy.times import SECOND
from policy_engine.live.actions import count_retrying
from policy_engine.live.engine import Outcome
from policy_service.runtime.writer import Writer


class Metrics(Collector):
    """The Prometheus metrics of one service. Its counters start with it."""

    def __init__(self, writer: Writer, reading: Callable[[], AbstractContextManager[Database]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._writer, self._reading, self._registry = writer, reading, CollectorRegistry()
        self._evaluations = Counter(
            "harness_policy_evaluations",
            "Live evaluations of a rule on a row or a tick.",
            ["rule", "result"],
            registry=self._registry,
        )
        self._evaluations_of = cache(self._evaluations.labels)  # Each write counts for every rule.
        self._fires = Counter(
            "harness_policy_fires",
            "Live fires, by effective level.",
            ["rule", "mode", "level"],
            registry=self._registry,
        )
        self._registry.register(self)
        writer.listeners.append(self._count)

    def text(self) -> str:
        """In Prometheus's text format. It does not wait for the writer, so it answers while that is stuck."""
        return generate_latest(self._registry).decode()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        running = self._writer.running
        with self._reading() as db:
            held = [hold.rule for hold in self._writer.holds(db)]
            rows = scalar(db, "SELECT count(*) FROM journal WHERE kind <> 'call'")
            failing = dict.fromkeys(("notify", "stop", "release"), 0) | count_retrying(db)
        holds = {each.rule.name: held.count(each.rule.name) for each in running if each.restrains}
        yield _by("rule", "harness_policy_holds", "Standing holds.", holds)
        yield _by("kind", "harness_policy_failing_actions", "Actions that await another attempt.", failing)
        yield GaugeMetricFamily("harness_policy_journal_rows", "Rows in the journal.", rows)
        yield GaugeMetricFamily(
            "harness_policy_suspended_rules", "Rules whose query failed.", len(self._writer.suspended)
        )
        yield GaugeMetricFamily(
            "harness_policy_evaluator_lag_seconds",
            "How far the evaluator is behind the clock.",
            self._writer.lag() / SECOND,
        )

    def _count(self, outcome: Outcome) -> None:
        for labels, number in outcome.results.items():
            self._evaluations_of(*labels).inc(number)
        for fire in outcome.fires:
            self._fires.labels(fire.rule, fire.mode, fire.level).inc()


def _by(label: str, name: str, description: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
