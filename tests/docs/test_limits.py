import re

import pytest

from aggregates import journal, schema
from backtest import run
from backtest.evidence import verify
from backtest.reports import html, markdown, proposal
from backtest.testing import capture, cases, files
from cli import hook
from fleet_memory import wrapper
from fleet_memory.calls.shell.parsing import grammar as shell_grammar
from fleet_memory.calls.shell.parsing import syntax
from fleet_memory.facts import anchor, fact, recording, support, trust
from fleet_memory.ingest import lines
from fleet_memory.ingest.native import queries
from harness_policy import toml
from harness_policy.errors import RefusedError
from harness_policy.store import database
from harness_policy.times import SECOND
from policy_engine.cel.checker import aggregate_calls, cost
from policy_engine.cel.parser import grammar
from policy_engine.live.actions import MOST_AN_HOUR
from policy_engine.rules import source
from policy_engine.rules.load import load_rule
from policy_service.api import events, one_shots, runs
from policy_service.config import access, loading, remotes
from policy_service.config.tables import MOST_URLS
from policy_service.features import explain
from policy_service.features.ask import MAX_QUESTION
from policy_service.features.hooks import install
from policy_service.features.hooks.verdict import WINDOW_SECONDS
from policy_service.features.proposals import intake as proposing
from policy_service.processes import probe
from policy_service.rpc.connect import connect
from policy_service.rpc.schema import procedures
from policy_service.rpc.server import calls, listen
from policy_service.runtime import actions, notify, stops
from policy_service.runtime.hook_queue import MAX_QUEUED
from policy_service.workflows import harness_notify, rankings, supervisor
from policy_service.workflows.forges import rest
from policy_service.workflows.graph_sync import history
from tests.docs.pages import ROOT
from tools.benchmarks.serving.rules import rule_text

UNITS = {"KiB": 2**10, "MiB": 2**20, "MB": 10**6, "minute": 60, "day": 86_400}

CONSTANTS = {
    "A rule file": [source.MAX_RULE_BYTES],
    "`when`": [grammar.MAX_LENGTH],
    "Nesting in `when`": [grammar.MAX_DEPTH],
    "Aggregates in `when`": [aggregate_calls.MAX_AGGREGATES],
    "[Cost](../rules/rule-files.md#cost) of `when`": [cost.MAX_COST],
    "A string or list that `when` computes": [cost.MAX_VALUE_BYTES],
    "Rules in one folder or policy repo": [source.MAX_FOLDER_RULES],
    "A test file": [files.MAX_TEST_BYTES, cases.MAX_CASES, cases.MAX_EVENTS],
    "The length of a case": [cases.MAX_LENGTH / SECOND],
    "Events in a captured case": [capture.MAX_CAPTURED_EVENTS],
    "An evidence packet": [verify.MAX_PACKET_BYTES],
    "A file that a packet names": [verify.MAX_ARTIFACT_BYTES],
    "A line of events": [queries.MAX_EVENT_BYTES],
    "A string in an event": [schema.MAX_STRING_BYTES],
    "A list in an event": [schema.MAX_LIST_LENGTH],
    "An event's time ahead of the clock": [journal.MAX_CLOCK_SKEW / SECOND],
    "A line of a transcript": [lines.MAX_LINE_BYTES],
    "A shell command": [
        syntax._MAX_PIECES,
        syntax._MAX_CHARACTERS,
        syntax._MAX_PUNCTUATION,
        syntax.MAX_DEPTH,
    ],
    "A call's `commands`": [schema.MAX_LIST_LENGTH, schema.MAX_STRING_BYTES],
    "A shell command with its here-documents": [syntax._MAX_WITH_HEREDOCS, shell_grammar._MAX_HEREDOCS],
    "A harness's name": [runs.MAX_NAME_BYTES],
    "A hook's input": [hook._MAX_INPUT_BYTES],
    "A call's wait for its windows, as behind a long unread transcript": [WINDOW_SECONDS],
    "Calls that wait for a failing store": [MAX_QUEUED],
    "A hook's wait for the service": [hook.DEADLINE_SECONDS, hook.DEADLINE_SECONDS + hook.START_SECONDS],
    "A command's wait for a silent service": [probe.SILENCE_SECONDS],
    "An agent's settings file": [install.MAX_BYTES],
    "A message to `hook harness-notify`": [harness_notify.MAX_MESSAGE_BYTES],
    "Proposals": [proposing.MAX_PER_RUN, proposing.MAX_WAITING],
    "A proposal's rationale": [proposing.MAX_RATIONALE],
    "A proposal's evidence": [proposing.MAX_EVIDENCE],
    "A question to `ask`": [MAX_QUESTION],
    "Its answer": [one_shots.MAX_ANSWER],
    "A one-shot's `stdout` or `stderr`": [supervisor._MOST_OUTPUT_BYTES],
    "A fact's value": [fact.MAX_VALUE],
    "A fact's subject": [fact.MAX_SUBJECT_BYTES],
    "A fact's support": [anchor.MAX_ANCHORS, trust.MAX_EVIDENCE],
    "What one run records": [recording.MAX_FACTS_PER_RUN, recording.MAX_VOTES_PER_RUN],
    "An item in a tool's answer": [wrapper.MAX_ITEM_BYTES],
    "A tool's answer": [wrapper.MAX_ITEMS, wrapper.MAX_BYTES],
    "A file whose lines are anchored": [history.MAX_TEXT_BYTES],
    "A ranking of models": [rankings.MAX_RANKING_BYTES, rankings.MAX_YAML_BYTES],
    "The weights file": [support.MAX_WEIGHTS_BYTES],
    "`policy.toml`": [loading.MAX_CONFIG_BYTES],
    "Notification URLs": [MOST_URLS],
    "A request": [procedures.MAX_REQUEST_BYTES],
    "A request for a backtest, review or other replay": [procedures.MAX_HEAVY_REQUEST_BYTES],
    "Replays at once": [calls.MAX_HEAVY_RUNNING, calls.MAX_HEAVY_WAITING],
    "A replay's wait for its turn": [calls._HEAVY_WAIT_SECONDS],
    "Calls at once": [calls.MAX_CALLS],
    "Lines in one `Send`": [events.MAX_SENT_LINES],
    "TCP connections": [listen.MAX_TCP_CONNECTIONS],
    "A TCP connection with no request under way": [listen.MAX_IDLE_SECONDS],
    "The socket's path": [listen.MAX_SOCKET_PATH_BYTES],
    "A token file": [access._MAX_FILE_BYTES],
    "Notifications, stops or releases under way": [actions._MOST_AT_ONCE],
    "Notifications of one rule": [MOST_AN_HOUR],
    "A stop or release command": [stops._COMMAND_SECONDS],
    "A notification's `message` or `cause`": [notify._LONGEST_TEXT],
    "DuckDB's memory": [int(database.MEMORY_LIMIT.removesuffix("MB")) * UNITS["MB"]],
    "A command's wait for the store, with no service": [database.LOCK_WAIT_SECONDS],
    "New pull requests for mined rules in a week": [
        remotes.PolicyRepoConfig.model_fields["max_proposals_per_week"].default
    ],
    "A wait for a forge's rate limit": [rest._LONGEST_WAIT],
    "Pages of one list from a forge": [rest._MAX_PAGES],
    "Fires in one backtest, of all its rules": [run.MAX_FIRES],
    "A Markdown report": [markdown.MAX_LISTED_FIRES, markdown._MOST_SWEEPS, markdown.MAX_CHARACTERS],
    "A pull request's body": [proposal.MAX_BODY_CHARACTERS],
    "An HTML report": [html.MAX_LISTED_FIRES, html.MAX_BYTES],
    "Rows under an aggregate in an HTML report": [html.MAX_COUNTED_ROWS],
    "A message or value in an HTML report": [html._MOST_CHARACTERS],
    "Rows under an aggregate in `rules explain --all`": [explain.MAX_LISTED_ROWS],
}

# These have no constant, so a rule is loaded at each and past it.
RULE_KEYS = {
    "A rule's name": lambda size: {"name": "n" * size},
    "`description`": lambda size: {"description": "d" * size},
    "`message`": lambda size: {"message": "m" * size},
    "A window": lambda seconds: {"when": f'exists({{"run": event.run}}, duration("{seconds}s"))'},
    "`cooldown`": lambda seconds: {"cooldown": f"{seconds}s"},
}
TOML = "In any TOML file"


@pytest.fixture(scope="module")
def stated():
    """The numbers of each row, in bytes or seconds where they have such a unit."""
    page = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8")
    return {
        what: [
            int(digits.replace(",", "")) * UNITS.get(unit, 1)
            for digits, unit in re.findall(rf"(\d[\d,]*)(?: ({'|'.join(UNITS)}))?", limit)
        ]
        for what, limit in re.findall(r"^\| (.*?) \| (\d.*?) \|", page, re.MULTILINE)
    }


def test_the_page_gives_the_code_s_constants(stated):
    assert {what: stated[what] for what in stated.keys() - {*RULE_KEYS, TOML}} == CONSTANTS


@pytest.mark.parametrize("what", RULE_KEYS)
def test_a_rule_loads_at_a_limit_and_not_past_it(stated, what):
    def loads(size):
        keys = {"name": "a", "when": "event.is_error", "target": "run"} | RULE_KEYS[what](size)
        return bool(load_rule(source.RuleText(path=f"{keys['name']}.toml", text=rule_text(**keys))).rule)

    *least, most = stated[what]
    assert all(map(loads, stated[what]))
    assert not any(map(loads, [*(each - 1 for each in least), most + 1]))


def test_toml_is_read_at_the_limits_and_not_past_them(stated):
    parts, digits = stated[TOML]
    text = f"{'.'.join('a' * parts)} = {'1' * digits}"
    assert toml.parse_toml(text)
    for longer in (f"a.{text}", f"{text}1"):
        with pytest.raises(toml.TomlError):
            toml.parse_toml(longer)


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_last_line_counts_with_or_without_its_newline(end):
    most = "\n" * (events.MAX_SENT_LINES - 1) + " " + end
    assert connect().events.send(events.SendRequest(lines=most)).rejected == 0
    with pytest.raises(RefusedError, match="at most 10,000 lines"):
        connect().events.send(events.SendRequest(lines="\n" + most))
