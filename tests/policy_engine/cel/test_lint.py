import pytest

from policy_engine.cel.program import compile_expression
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from tests.policy_engine.cel.case_files import blocks, diagnosis
from tests.support import rule_text

OWN = {"kind": {"run_event"}}
EDGES = 'count({"kind": "graph_event", "edge": "edited", "path": "a", "run": event.run}, duration("1h"))'


@pytest.mark.parametrize("block", blocks("warnings.txt"))
def test_warnings(block):
    assert diagnosis(block.splitlines()[0]) == block


@pytest.mark.parametrize(
    ("source", "needs"),
    [
        ("event.is_error", [OWN]),
        ('event.type != "closed" && !(event.tool == "a")', [OWN]),
        (
            '"closed" == event.type && event.reason in ["a", "b"]',
            [{**OWN, "type": {"closed"}, "reason": {"a", "b"}}],
        ),
        ('event.tool == "a" || event.tool == "b" && event.run == "r"', [{**OWN, "tool": {"a", "b"}}]),
        ('event.tool in ["a", event.run]', [OWN]),
        (f"{EDGES} >= 1", [OWN, {"kind": {"graph_event"}, "edge": {"edited"}}]),
        (f"0 < {EDGES}", [OWN, {"kind": {"graph_event"}, "edge": {"edited"}}]),
        (f"{EDGES} == 0", [OWN]),
        (f"{EDGES} < 3", [OWN]),
        (f"{EDGES} > 3 || event.is_error", [OWN]),
        ('exists({"type": "mark"}, duration("1h"))', [OWN, {**OWN, "type": {"mark"}}]),
        ('!exists({"type": "mark"}, duration("1h"))', [OWN]),
    ],
)
def test_needs(source, needs):
    assert list(compile_expression(source, "run_event").needs) == needs


HOUR = 'duration("1h")'


@pytest.mark.parametrize(
    ("on", "level", "when", "said"),
    [
        ("run_event", "notify", 'event.type == "attempt" && "terraform" in event.programs', "no such flag"),
        ("run_event", "notify", 'event.type == "attempt" && "code-edit" in event.flags', "no such flag"),
        ("run_event", "notify", 'event.is_error || event.type == "attempt"', "no such flag"),
        ("run_event", "stop", 'event.type == "attempt" && "push" in event.flags', None),
        ("run_event", "stop", 'event.type == "tool" && "push" in event.flags', "after the call has run"),
        ("run_event", "stop", '"terraform" in event.programs', "after the call has run"),
        ("run_event", "notify", '"terraform" in event.programs', None),
        ("run_event", "stop", '"push" in event.flags', None),
        ("run_event", "stop", 'event.tool == "Bash" && event.is_error', None),
        ("run_event", "stop", f'count({{"type": "tool", "tool": event.tool}}, {HOUR}) > 9', None),
        ("call", "stop", '"terraform" in event.programs', None),
        ("call", "deny", f'count({{"type": "attempt"}}, {HOUR}) > 5', 'write "kind": "call"'),
        ("call", "deny", f'count({{"type": "attempt", "flag": "push"}}, {HOUR}) > 5', None),
        ("call", "deny", f'count({{"tool": "Task"}}, {HOUR}) > 5', 'add "kind": "call"'),
        ("call", "deny", f'count({{"kind": "call", "tool": "Task"}}, {HOUR}) > 5', None),
        ("call", "deny", 'event.type == "tool"', 'event.type is always "attempt"'),
        ("call", "deny", '"call" == event.type', 'event.type is always "attempt"'),
        ("call", "deny", 'event.type == "attempt" && event.kind == "call"', None),
        ("call", "deny", 'event.result == "failed"', "it has not run yet"),
        ("turn_end", "deny", 'event.type in ["turn_end"]', 'event.type is always "mark"'),
    ],
)
def test_what_lint_says_of_judging_calls(on, level, when, said):
    file = load_rule(RuleText(path="r.toml", text=rule_text(when, on=on, level=level)))
    assert [said in each.message for each in (*file.errors, *file.warnings)] == [True] * bool(said)
