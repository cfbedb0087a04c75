"""A backtest as the body of a pull request."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from aggregates.text import counted
from backtest.reports import markdown_text, wording
from backtest.results import Backtest, Fire, RuleBacktest

MAX_CHARACTERS = 60_000
MAX_LISTED_FIRES = 200
_MOST_BARS = 31

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "prose": markdown_text.prose,
    "code": markdown_text.code,
    "cell": markdown_text.cell,
    "fenced": markdown_text.fenced,
    "counted": counted,
    "number": "{:,}".format,
}
_TEMPLATES.globals["say"] = wording


def render_markdown(result: Backtest, max_characters: int = MAX_CHARACTERS) -> str:
    """To stay under `max_characters` it lists fewer fires, then fewer rules, and says what is left out."""
    ranked = sorted(result.rules, key=wording.prominence, reverse=True)
    lists = [_fire_lists(rule) for rule in ranked]
    all_fires = [fire for rule in ranked for fire in rule.fires]
    days_per_bar, bars = wording.fires_over_time(result, all_fires, _MOST_BARS)
    most_fires, most_rules = MAX_LISTED_FIRES, max(len(ranked), len(result.disabled))
    while True:
        text = _TEMPLATES.get_template("backtest.md.j2").render(
            result=result,
            rules=ranked[:most_rules],
            disabled=result.disabled[:most_rules],
            listed=_listed(lists[:most_rules], most_fires),
            total_fires=len(all_fires),
            days_per_bar=days_per_bar,
            bars=bars,
        )
        if len(text) < max_characters or most_rules == 0:
            return text
        if most_fires > 20:
            most_fires = most_fires * 3 // 4
        else:
            most_rules = most_rules * 3 // 4


def _fire_lists(rule: RuleBacktest) -> dict[str, list[Fire]]:
    """By what each calls its fires. A comparison lists the change first."""
    if rule.gained is None or rule.lost is None:
        return {"fire": rule.fires}
    gained = {fire.id for fire in rule.gained}
    kept = [fire for fire in rule.fires if fire.id not in gained]
    return {"gained fire": rule.gained, "lost fire": rule.lost, "kept fire": kept}


def _listed(lists: list[dict[str, list[Fire]]], most_fires: int) -> list[list[tuple[str, list[Fire], int]]]:
    """Each list with how many fires it may show: equal shares, and what a short one leaves goes to others."""
    sizes = sorted(
        (len(fires), index, noun) for index, each in enumerate(lists) for noun, fires in each.items()
    )
    shares = {}
    for done, (size, index, noun) in enumerate(sizes):
        shares[index, noun] = min(size, most_fires // (len(sizes) - done))
        most_fires -= shares[index, noun]
    return [
        [(noun, fires, shares[index, noun]) for noun, fires in each.items()]
        for index, each in enumerate(lists)
    ]
