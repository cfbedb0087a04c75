"""A backtest as an HTML page."""

from backtest.reports.html import render_html
from backtest.results import Backtest
from cli.reports.commands import Commands
from policy_service.api.groups import Api
from policy_service.api.rules import BacktestRequest


def html_report(api: Api, request: BacktestRequest, commands: Commands) -> tuple[str, Backtest]:
    report = api.rules.report(request)
    return render_html(report.backtest, report.explanations, commands.explain), report.backtest
