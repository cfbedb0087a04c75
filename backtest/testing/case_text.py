"""Writing a case as a test file spells it."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from aggregates.schema import FIELDS, fields_of_type


def case_text(name: str, start: str | None, entries: Sequence[Mapping[str, Any]]) -> str:
    """Each entry has `at` and `type`. Values that most of them share become the case's defaults."""
    defaults = _defaults(entries)
    lines = ["[[case]]", f"name = {_value(name)}"]
    if start:
        lines.append(f"start = {start}")
    if defaults:
        lines.append(f"defaults = {inline_table(defaults)}")
    own = ({key: value for key, value in entry.items() if defaults.get(key) != value} for entry in entries)
    return "\n".join([*lines, "events = [", *(f"  {inline_table(each)}," for each in own), "]\n"])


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
