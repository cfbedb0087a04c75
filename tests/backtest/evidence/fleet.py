"""A small synthetic fleet whose every name is unusual, and a rule's evidence over it."""

from aggregates.journal import Span
from backtest.evidence.build import rule_evidence
from backtest.run import run_backtest
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from harness_policy.times import HOUR, MINUTE
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from tests.support import START, row, rule_text

SPAN = Span(START, START + 5 * HOUR)
WHEN = 'event.is_error && count({"run": event.run, "is_error": true}, duration("1h")) >= 2'
MESSAGE = "{{run}} of {{harness}} remains red at {{path}} in {{repo}} on {{branch}}, {{count}} times"
RULE = rule_text(WHEN, message=MESSAGE, level="hold", cooldown="30m")
SECRETS = ("zebra", "quokka", "wombat", "narwhal", "ocelot", "lemur", "ibex")


def failure(minute, run=1, **fields):
    names = {
        "id": f"lemur-{minute}-{run}",
        "harness": "claude-code/quokka",
        "run": f"claude-code/quokka#ibex{run}",
        "session": f"ibex{run}",
        "repo": "github.com/zebra/wombat",
        "branch": "feat/narwhal",
        "paths": ["src/ocelot/pay roll.py"],
    }
    return row(START + minute * MINUTE, **(names | {"is_error": True} | fields))


ROWS = [failure(-30), failure(10), failure(20), failure(45), failure(100, 2), failure(110, 2)]


def entry(text):
    return Entry("file", load_rule(RuleText(path="r.toml", text=text)), silenced=False)


def evidence_of(db, rule=RULE, tests=None, span=SPAN, enforce=(), **options):
    texts = RuleAndTests(
        rule=RuleText(path="/home/someone/rules/r.toml", text=rule),
        tests=RuleText(path="/home/someone/tests/r.toml", text=tests) if tests else None,
    )
    backtest = run_backtest(db, [entry(rule)], span, enforce)
    options = {"actor": "operator", "policy_commit": "a" * 40, "config_hash": "b" * 64} | options
    return rule_evidence(db, texts, run_tests([texts]).rules[0], backtest, **options)


def cases(fires):
    return f"""[[case]]
name = "the second failure"
defaults = {{ type = "tool", run = "h#1", result = "failed" }}
events = [{{ at = "0s" }}, {{ at = "1m", fires = {str(fires).lower()} }}]
"""


def write_files(folder, evidence):
    """Returns the packet's path."""
    for path, text in evidence.files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    return folder / evidence.packet_path
