"""The starter rules, backtested on a synthetic fleet."""

import json
import tempfile
from pathlib import Path
from typing import Literal

from backtest.explain.results import Explanation
from backtest.results import Backtest
from cli.demo.synthetic.fleet import END, Incident, write_fleet
from harness_policy.models import Model
from policy_service.api.events import IngestRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect

_EVENTS = 20_000
_HARNESSES = 10
_DAYS = 7
_SEED = 1
_ENFORCED = ["restart-into-same-failure", "commit-on-red"]


class Demo(Model):
    """The result of `harness demo`."""

    synthetic: Literal[True] = True
    events: int
    harnesses: int
    days: int
    enforced: list[str]
    """The rules that the scratch policy.toml lists under `enforce`."""
    incidents: list[Incident]
    backtest: Backtest


def run_demo() -> tuple[Demo, list[Explanation]]:
    """Also gives the explanations for the HTML report."""
    with tempfile.TemporaryDirectory(prefix="harness-policy-demo-") as folder:
        home = Home.at(Path(folder))
        home.config_file.write_text(f"[memory.rules]\nenforce = {json.dumps(_ENFORCED)}\n", encoding="utf-8")
        history = Path(folder) / "fleet.jsonl"
        incidents = write_fleet(
            history, events=_EVENTS, harnesses=_HARNESSES, days=_DAYS, end=END, seed=_SEED
        )
        api = connect(home=home)
        ingested = api.events.ingest(IngestRequest(paths=[str(history)]))
        report = api.rules.report(BacktestRequest(since="all"))
        demo = Demo(
            events=ingested.admitted,
            harnesses=_HARNESSES,
            days=_DAYS,
            enforced=_ENFORCED,
            incidents=incidents,
            backtest=report.backtest,
        )
        return demo, report.explanations
