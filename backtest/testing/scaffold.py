"""The texts that a new rule and its tests start from."""

import tomlkit

_RULE = """\
name = "NAME"
description = "A run's checks have failed 3 times in 10 minutes."
on = "run_event"  # or graph_event, fact_event, tick

# A CEL condition on one event. `count` looks back from it, and includes it.
# `harness events --json` shows the fields of your own events.
when = '''
event.type == "tool" && event.action == "verify" && event.result == "failed"
&& count({"run": event.run, "action": "verify", "result": "failed"}, duration("10m")) >= 3
'''

level = "notify"  # or annotate; hold and stop only notify until policy.toml enforces the rule
target = "run"    # or harness, node, fleet
cooldown = "1h"   # after a fire, the rule is quiet this long for the same target
message = "{{run}} has failed {{count}} checks in 10 minutes."
"""

_TESTS = """\
# Each case is a timeline of its own. An event without `fires = true` must not fire.

[[case]]
name = "the third failure in 10 minutes fires"
defaults = { type = "tool", run = "api#1", action = "verify", result = "failed" }
events = [
  { at = "0s" },
  { at = "5m" },
  { at = "9m59s", fires = true },
]

[[case]]
name = "a failure that is 10 minutes old no longer counts"
defaults = { type = "tool", run = "api#1", action = "verify", result = "failed" }
events = [
  { at = "0s" },
  { at = "5m" },
  { at = "10m" },
]
"""


def example_texts(name: str) -> tuple[str, str]:
    """A rule, and tests that it passes."""
    return renamed(_RULE, name), _TESTS


def renamed(rule_text: str, name: str) -> str:
    document = tomlkit.parse(rule_text)
    document["name"] = name
    return document.as_string()
