"""A backtest in Markdown, within the size that forges take for a pull request or a comment."""

import re
import textwrap
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from backtest import wording
from backtest.reports.charts import grid_lines
from backtest.results import Backtest, Fire, RuleBacktest
from harness_policy.text import clipped, counted, printable

INVISIBLE = "\N{ZERO WIDTH SPACE}"
_MARKUP = re.compile(r"[\\`*_\[\]|~$#!=+]|^-")
_REFERENCE_START = re.compile(r"[@#]|[!:](?=\S)|\bgh(?=-\d)|\bwww(?=\.)", re.IGNORECASE)
_ACTIVE_IN_COMMITS = re.compile(
    r"(?<!\w)@(?=\w)|\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?)"
    r"(?=[:\s]+\S{0,300}?(?:[#!]|gh-|/issues/|/pulls?/)\d)",
    re.IGNORECASE,
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def prose(text: str) -> str:
    """Running text, safe anywhere. A forge acts on an escaped `@name` or `#1` too, so those are split."""
    split = _REFERENCE_START.sub(rf"\g<0>{INVISIBLE}", printable(text).strip())
    return _MARKUP.sub(r"\\\g<0>", split).translate(_ENTITIES)


def code(text: str, most: int = 200) -> str:
    """A code span, for use outside tables."""
    text = _inert(clipped(printable(text), most))
    if not text.strip():
        return ""
    ticks = _longer_than_any_run(text, 1)
    padding = " " if text[0] in "` " or text[-1] in "` \\" else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def cell(text: str, most: int = 120) -> str:
    """A code span for a table cell, where even inside backticks a bare `|` ends the cell."""
    return code(text, most).replace("\\|", f"\\{INVISIBLE}|").replace("|", "\\|")


def fenced(text: str, language: str = "", most: int = 4500) -> str:
    body = _inert(clipped("\n".join(printable(line.expandtabs(4)) for line in _lines(text)), most))
    fence = _longer_than_any_run(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def wrapped(text: str) -> str:
    """Forges do not wrap the lines of a fence."""
    return "\n".join(textwrap.fill(line, 100) for line in _lines(text.strip()))


def changed_to(before: str, after: str) -> str:
    """Every line of both texts, marked as in a diff."""
    old, new, lines = _lines(before), _lines(after), []
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        lines += [f"{' ' if change == 'equal' else '-'} {line}" for line in old[old_start:old_end]]
        if change != "equal":
            lines += [f"+ {line}" for line in new[new_start:new_end]]
    return "\n".join(lines)


def _lines(text: str) -> list[str]:
    return re.split(r"\r?\n", text)


def _inert(text: str) -> str:
    """A squash merge copies the body into a commit message, where backticks protect nothing."""
    return _ACTIVE_IN_COMMITS.sub(rf"\g<0>{INVISIBLE}", text)


def _longer_than_any_run(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


MAX_CHARACTERS = 60_000
MAX_LISTED_FIRES = 200
_MOST_BARS = 31
_MOST_LABELS = 8
_MOST_SWEEPS = 8
_LOWEST_TOP = 10
"""Mermaid marks a shorter axis in fractions of a fire."""


@dataclass(frozen=True)
class _Bars:
    unit: str
    labels: list[str]
    counts: list[int]
    top: int


def render_markdown(result: Backtest, max_characters: int = MAX_CHARACTERS) -> str:
    return render_within("backtest.md.j2", result, max_characters)


def render_template(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def render_within(template: str, result: Backtest, max_characters: int, **values: object) -> str:
    """To stay under `max_characters` it lists fewer fires, then fewer rules, and says what is left out."""
    ranked = sorted(result.rules, key=wording.prominence, reverse=True)
    lists, bars = [_fire_lists(rule) for rule in ranked], _bars(result)
    most_fires, most_rules = MAX_LISTED_FIRES, max(len(ranked), len(result.disabled))
    while True:
        text = render_template(
            template,
            **values,
            result=result,
            rules=ranked[:most_rules],
            disabled=result.disabled[:most_rules],
            listed=_listed(lists[:most_rules], most_fires),
            bars=bars,
        )
        if len(text) < max_characters or most_rules == 0:
            return text
        if most_fires > (20 if most_rules > 1 else 0):
            most_fires = most_fires * 3 // 4
        else:
            most_rules = most_rules * 3 // 4


def _bars(result: Backtest) -> _Bars:
    fires = [fire for rule in result.rules for fire in rule.fires]
    days_per_bar, counts = wording.fires_over_time(result, fires, _MOST_BARS)
    step = -(-len(counts) // _MOST_LABELS)
    # Mermaid prints every label, however they overlap, and merges bars whose labels are equal. So most
    # labels are blank, each in its own way.
    labels = [
        INVISIBLE * bar
        if bar % step
        else f"{day:%b} {day.day}" + (f", {day.year}" if days_per_bar > 1 else "")
        for bar, day in enumerate(counts)
    ]
    unit = "day" if days_per_bar == 1 else f"{days_per_bar} days"
    return _Bars(unit, labels, list(counts.values()), max(grid_lines(max(counts.values()))[-1], _LOWEST_TOP))


def _is_silent(rule: RuleBacktest) -> bool:
    """Whether there is nothing to say of the rule but that it did not fire."""
    near_miss = any(point.fires for sweep in rule.sweep or () for point in sweep.points)
    return not (
        rule.fires or rule.unseen or rule.against or rule.eval_errors or wording.warnings(rule) or near_miss
    )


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


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates" / "markdown"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "prose": prose,
    "code": code,
    "cell": cell,
    "fenced": fenced,
    "wrapped": wrapped,
    "changed_to": changed_to,
    "counted": counted,
    "number": "{:,}".format,
    "silent_by_reason": lambda rules: wording.by_silence(filter(_is_silent, rules)),
}
_TEMPLATES.tests["silent"] = _is_silent
_TEMPLATES.globals |= {"say": wording, "most_sweeps": _MOST_SWEEPS}
