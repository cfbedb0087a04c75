"""Reports for tests to read."""

from backtest.reports.html import render_html
from cli.reports.backtest import Commands
from policy_service.api.events import IngestRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tests.support import event, write_events, write_rule

HOSTILE = [
    "<script>window.ran=1</script>",
    "</script><img src=x onerror=window.ran=1>",
    '" onfocus="window.ran=1" autofocus x="',
    "'></title></svg></style><!--{{7*7}}&amp;",
]
REPEATS = 'event.action == "edit" && count({"run": event.run, "action": "edit"}, duration("1h")) >= 2'


def report_of(folder, events, **request):
    api = connect(home=Home.at(folder))
    if events:
        api.events.ingest(IngestRequest(paths=[str(write_events(folder / "events.jsonl", events))]))
    asked = BacktestRequest(since="all", **request)
    report = api.rules.report(asked)
    page = render_html(report.backtest, report.explanations, Commands.after(asked, None).explain)
    return page, report.backtest


def hostile_report(folder):
    """`repeats` fires once for each hostile text, which is in every field, and `reads` once."""
    text = " ".join(HOSTILE)
    when = f"{REPEATS} && event.tool != '</pre><script>window.ran=1</script>'"
    write_rule(folder / "rules", when, "repeats", message="Edited {{path}} again", description=text)
    write_rule(folder / "rules", 'event.action == "read"', "reads", message="Read {{path}}")
    events = [event(0, action="read", paths=["plain.txt"], repo="acme/api")]
    for number, each in enumerate(HOSTILE, 1):
        names = dict.fromkeys(("run", "harness", "repo", "branch"), each)
        events += [
            event(number * 60 + step, action="edit", id=f"{each}{step}", tool=each, paths=[each], **names)
            for step in range(2)
        ]
        events.append(event(number * 60 + 30, "closed", outcome=each, **names))
    return report_of(folder, events, names=["repeats", "reads"])[0]
