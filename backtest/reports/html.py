"""A backtest as one HTML file that loads nothing."""

import json
from base64 import b64encode
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import chain, islice, zip_longest
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from aggregates.schema import ENTRY_KEYS
from backtest import wording
from backtest.explain.results import AggregateReading, Explanation
from backtest.moments import moments_of
from backtest.reports import charts
from backtest.results import Backtest, Fire, RuleBacktest
from harness_policy.text import clipped, counted, printable
from policy_engine.levels import Level

MAX_LISTED_FIRES = 500
MAX_COUNTED_ROWS = 10
"""For each aggregate of each listed fire."""
MAX_BYTES = 5_000_000

_MOST_CHARACTERS = 300
_ROW_FIELDS = ("type", "run", "tool", "result", "mark", "outcome", "edge", "path", "flags")
_FOLDER = Path(__file__).parent / "templates" / "html"


def listed_fires(result: Backtest) -> list[tuple[RuleBacktest, Fire]]:
    """The rules take turns, each with its latest fire, so that a noisy one crowds out no other."""
    queues = [[(rule, fire) for fire in reversed(rule.fires[-MAX_LISTED_FIRES:])] for rule in result.rules]
    return list(islice(filter(None, chain.from_iterable(zip_longest(*queues))), MAX_LISTED_FIRES))


def render_html(
    result: Backtest,
    explanations: Sequence[Explanation],
    explain_command: Callable[[RuleBacktest, Fire], str] | None = None,
    synthetic: bool = False,
) -> str:
    """`explanations` are those of `listed_fires`. To stay under `MAX_BYTES` it lists fewer of them."""
    style, script = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    context = {
        "result": result,
        "explain_command": explain_command,
        "synthetic": synthetic,
        "moments": moments_of(result),
        "rules": sorted(result.rules, key=wording.prominence, reverse=True),
        "fires": [fire for rule in result.rules for fire in rule.fires],
        "per_day": sum(wording.fires_per_day(result, rule) for rule in result.rules),
        "gained": {fire.id for rule in result.rules for fire in rule.gained or ()},
        "timeline": charts.Timeline.of(result),
        "explanations": {(each.rule, each.hash, each.fire_id): each for each in explanations},
        "style": Markup(style),
        "script": Markup(script),
        "policy": f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'",
    }
    listed, template = listed_fires(result), _templates().get_template("page.html.j2")
    while True:
        newest_first = sorted(listed, key=lambda each: (each[1].at, each[1].seq), reverse=True)
        text = template.render(context, listed=newest_first)
        size = len(text.encode())
        if size <= MAX_BYTES or not listed:
            return text
        listed = listed[: int(len(listed) * 0.9 * MAX_BYTES / size)]


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "counted": counted,
        "number": "{:,}".format,
        "percent": "{:.2%}".format,
        "short": lambda text: clipped(printable(text), _MOST_CHARACTERS),
        "spelt": lambda value: "error" if value is None else json.dumps(value, ensure_ascii=False),
        "row_fields": _row_fields,
    }
    templates.globals |= {"say": wording, "grid_lines": charts.grid_lines, "levels": list(Level)}
    return templates


def _visible(value: object) -> object:
    """Escaping leaves the characters that hide or reorder text, so those are spelt out."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _digest(inline: str) -> str:
    """The policy's name for the page's own style or script. Nothing else may run."""
    return f"'sha256-{b64encode(sha256(inline.encode()).digest()).decode()}'"


def _row_fields(reading: AggregateReading) -> list[str]:
    """The columns for an aggregate's rows: what it aggregates, then what its selector leaves open."""
    own = [ENTRY_KEYS.get(reading.field, reading.field)] if reading.field else []
    rows = [row for row in (*reading.rows, reading.reset_row) if row]
    fixed = {name for name, value in reading.selector.items() if reading.reset.get(name, value) == value}
    others = [name for name in _ROW_FIELDS if name not in fixed and any(name in row.event for row in rows)]
    return list(dict.fromkeys([*own, *others]))
