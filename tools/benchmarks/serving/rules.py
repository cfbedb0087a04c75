"""The rules that the service runs under load."""

import json
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

_WEEKLY = """event.type == "tool"
    && distinct("path", {"harness": event.harness, "action": "edit"}, duration("168h")) >= 200"""

# When, on what, the target, and the lowest threshold. Each further copy of a form raises that by half of it.
_FORMS = (
    ('count({"harness": event.harness, "is_error": true}, duration("1h"))', "run_event", "harness", 15),
    ('sum("tokens", {"run": event.run}, duration("6h"))', "run_event", "run", 200_000),
    (
        'event.action == "edit" && distinct("path", {"run": event.run, "action": "edit"}, duration("30m"))',
        *("run_event", "run", 12),
    ),
    (
        """event.is_error
            && count({"run": event.run, "digest": event.digest, "is_error": true}, duration("1h"))""",
        *("run_event", "run", 5),
    ),
    (
        'event.type == "closed" && sum("cost_cents", {"harness": event.harness}, duration("24h"))',
        *("run_event", "harness", 2000),
    ),
    (
        """event.action == "verify" && count_since({"run": event.run, "action": "verify", "is_error": true},
            {"run": event.run, "action": "verify", "result": "ok"}, duration("2h"))""",
        *("run_event", "run", 6),
    ),
    (
        """event.edge == "edited" && distinct("harness",
            {"edge": "edited", "repo": event.repo, "path": event.path}, duration("1h"))""",
        *("graph_event", "node", 4),
    ),
    ('count({"kind": "run_event", "outcome": "failed"}, duration("1h"))', "tick", "fleet", 10),
)


def rule_text(name: str, when: str, **keys: str) -> str:
    usual = {"description": "A synthetic rule.", "on": "run_event", "level": "notify", "message": "{{rule}}"}
    keys = {"name": name, "when": when, **usual, **keys}
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def write_rules(folder: Path, number: int) -> None:
    """One is a 7-day `distinct` that every tool call is a candidate for."""
    folder.mkdir(exist_ok=True)
    for name, text in islice(_rules(), number):
        (folder / f"{name}.toml").write_text(text)


def _rules() -> Iterator[tuple[str, str]]:
    yield "weekly", rule_text("weekly", _WEEKLY, target="harness")
    for copy in count():
        for form, (value, on, target, lowest) in enumerate(_FORMS):
            name, when = f"form{form}-{copy}", f"{value} >= {lowest + copy * lowest // 2}"
            yield name, rule_text(name, when, on=on, target=target)
