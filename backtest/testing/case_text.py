"""Writing a case as a test file spells it, and the texts that a new rule starts from."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from textwrap import wrap
from typing import Any

import tomlkit

from aggregates.schema import FIELDS, fields_of_type
from harness_policy.times import MINUTE, SECOND, format_duration

Timed = tuple[int, dict[str, Any]]
"""An entry without its `at`, after the time since the case's start."""


def case_text(name: str, start: str | None, timeline: Sequence[Timed], comment: str = "") -> str:
    """Each entry has a `type`. Values that most of them share become the case's defaults."""
    entries = [{"at": format_duration(at), **entry} for at, entry in timeline]
    defaults = _defaults(entries)
    lines = ["[[case]]", f"name = {_value(name)}"]
    lines += [f"# {line}" for line in wrap(comment, 100)]
    if start:
        lines.append(f"start = {start}")
    if defaults:
        lines.append(f"defaults = {inline_table(defaults)}")
    own = ({key: value for key, value in entry.items() if defaults.get(key) != value} for entry in entries)
    return "\n".join([*lines, "events = [", *(f"  {inline_table(each)}," for each in own), "]\n"])


def folded(timeline: Sequence[Timed]) -> list[Timed]:
    """Equal neighbours as one entry with `repeat`, if they are evenly spaced or all within a minute."""
    groups: list[tuple[list[int], dict[str, Any]]] = []
    for at, entry in timeline[:-1]:
        if groups and groups[-1][1] == entry and _continues(groups[-1][0], at):
            groups[-1][0].append(at)
        else:
            groups.append(([at], entry))
    return [*((times[0], entry | _repeats(times)) for times, entry in groups), timeline[-1]]


def _continues(times: Sequence[int], at: int) -> bool:
    return at - times[0] <= MINUTE or len({later - time for time, later in pairwise([*times, at])}) == 1


def _repeats(times: Sequence[int]) -> dict[str, Any]:
    if len(times) == 1:
        return {}
    every = (times[-1] - times[0]) // (len(times) - 1) // SECOND * SECOND
    return {"repeat": len(times), "every": format_duration(every)}


def inline_table(fields: Mapping[str, Any]) -> str:
    return f"{{ {', '.join(f'{key} = {_value(value)}' for key, value in fields.items())} }}"


def _defaults(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    defaults = {}
    for key in FIELDS:
        values = [entry.get(key) for entry in entries if key in fields_of_type(entry["type"])]
        if values and None not in values:
            commonest, uses = Counter(map(json.dumps, values)).most_common(1)[0]
            if uses > 1:
                defaults[key] = json.loads(commonest)
    return defaults


def _value(value: object) -> str:
    """JSON spells strings, numbers and lists as TOML does, except that it leaves DEL bare."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


_RULE = """\
name = "NAME"
description = "An agent is about to destroy infrastructure."
on = "call"  # before each tool call; or turn_end, run_event, graph_event, fact_event, tick

# A CEL condition on one event. `invokes` finds a command, whatever wraps it or stands between its words.
# `harness events --type tool` shows your agents' own calls.
when = '''
invokes("terraform destroy") || invokes("terraform apply -destroy")
'''

level = "deny"  # or advise, ask, hold, stop: none reaches an agent until policy.toml enforces the rule
target = "run"  # or harness, repo, node, fleet
message = "Only a person destroys infrastructure. Run `terraform plan -destroy` and show them the plan."
"""

_TESTS = """\
# Each case is a timeline of calls. One without `fires = true` must not fire.

[[case]]
name = "destroying fires, each time"
defaults = { run = "api#1", tool = "Bash" }
events = [
  { at = "0s", commands = ["cd infra", "terraform destroy -auto-approve"], fires = true },
  { at = "1s", commands = ["terraform -chdir=infra apply -destroy"], fires = true },
]

[[case]]
name = "planning it, or searching for it, does not"
defaults = { run = "api#1", tool = "Bash" }
events = [
  { at = "0s", commands = ["terraform plan -destroy"] },
  { at = "1s", commands = ["grep -r 'terraform destroy' docs"] },
]
"""


def example_texts(name: str) -> tuple[str, str]:
    """A rule, and tests that it passes."""
    return renamed(_RULE, name), _TESTS


def renamed(rule_text: str, name: str) -> str:
    document = tomlkit.parse(rule_text)
    document["name"] = name
    return document.as_string()
