"""A rule that stops, and an outbox to carry that out."""

from pathlib import Path

import starter_pack
from policy_service.runtime.actions import Outbox
from tests.served import eventually
from tests.support import write_rule

_STARTERS = Path(starter_pack.__file__).with_name("rules")
_WHEN = 'event.tool == "bad" && count({"harness": event.harness, "tool": "bad"}, duration("2m")) >= 1'


def enforce(home, level="stop", more="", target="harness"):
    """The rule `r` fires on a call of the tool `bad`. Its hold ends about three minutes later."""
    write_rule(home / "rules", _WHEN, level=level, target=target, cooldown="1m")
    write_rule(home / "rules", 'event.tool == "worse"', "other", level="hold", target="harness")
    starters = [path.stem for path in _STARTERS.glob("*.toml")]
    (home / "policy.toml").write_text(
        f"[memory.rules]\nenforce = ['r', 'other']\ndisable = {starters}\n{more}"
    )


def drain(outbox: Outbox):
    def is_idle():
        outbox.step()
        return not outbox.busy

    eventually(is_idle)


def actions(live, kind):
    return live.rows(f"SELECT state, detail FROM actions WHERE kind = '{kind}' ORDER BY created_us")
