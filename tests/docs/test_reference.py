import json
import re
import subprocess
import sys

import pytest

from aggregates.reference import events_reference
from aggregates.schema import ENTRY_KEYS, FIELDS, TYPES
from policy_engine.cel.errors import CelError
from policy_engine.cel.program import compile_expression
from tests.docs.pages import ROOT


def test_the_page_is_what_the_schema_gives():
    command = [sys.executable, "-m", "aggregates.reference"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    fresh = (ROOT / "docs/reference/events.md").read_text(encoding="utf-8") == printed
    assert fresh, (
        "the page is stale; run: .venv/bin/python -m aggregates.reference > docs/reference/events.md"
    )


def is_a_selector_key(key, kind):
    is_bool = key in FIELDS and FIELDS[key].type == "bool"
    selector = json.dumps({"kind": kind, key: is_bool or kind})
    try:
        compile_expression(f'exists({selector}, duration("1h"))', kind)
    except CelError:
        return False
    return True


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "tick"])
def test_the_listed_selector_keys_are_those_that_compile(kind):
    [listed] = re.findall(
        rf"^\| `{kind}` \| (.*) \|$", events_reference().partition("## Selector")[2], re.MULTILINE
    )
    accepted = {key for key in [*FIELDS, *ENTRY_KEYS] if is_a_selector_key(key, kind)}
    assert set(re.findall(r"`(\w+)`", listed)) == accepted
