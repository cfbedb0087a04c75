"""Cells, rows and keys that several pages share."""

from collections.abc import Callable
from datetime import UTC, datetime

from backtest.wording import moment
from cli.console.sheet import Action, Cell, Column, Hop, NodeLink, Page, Row
from cli.reports.layout import LEVEL_STYLES
from harness_policy.errors import UsageError
from harness_policy.nodes import parse_node, run_node

PAGE = 100
"""Rows in one part of a long list."""

STYLES: dict[str, str] = {
    **{level.value: style for level, style in LEVEL_STYLES.items()}, "target_gone": "red",
    "active": "green", "shadow": "#d2a8ff", "suspended": "red", "disabled": "dim", "not_loaded": "yellow",
    "allowed": "green", "useful": "green", "noise": "dim",
    "live": "green", "suspect": "yellow", "pending_promotion": "cyan", "ended": "dim", "retracted": "red",
}  # fmt: skip

_UNITS = ((2 * 86_400, 86_400, "d"), (3600, 3600, "h"), (60, 60, "m"))
LINK_COLUMNS = [Column(), Column(fit="middle"), Column(fit="end"), Column(fit="right")]


def word(name: str | None) -> Cell:
    """A level, mode, verdict or status in its colour."""
    return (name or "").replace("_promotion", "").replace("_", " "), STYLES.get(name or "", "")


def span(seconds: float) -> str:
    whole = max(int(seconds), 0)
    return next((f"{whole // size}{unit}" for least, size, unit in _UNITS if whole >= least), f"{whole}s")


def ago(time: datetime | None) -> Cell:
    return f"{span((datetime.now(UTC) - time).total_seconds())} ago" if time else "", "dim"


def utc(time: datetime | None) -> str:
    return f"{moment(time)} UTC" if time else ""


def short_name(node: str) -> str:
    """A node without its kind and its repo, or any other text as it is."""
    try:
        parsed = parse_node(node)
    except UsageError:
        return node
    last = parsed.parts[-1]
    if parsed.kind in ("run", "session", "dependency"):
        return ("#" if parsed.kind == "run" else "/").join(parsed.parts)
    return {"commit": last[:10], "pull_request": f"#{last}"}.get(parsed.kind, last)


def page_note(offset: int, shown: int, total: int) -> str:
    return f"{offset + 1:,} to {offset + shown:,} of {total:,}" if shown < total else f"{total:,}"


def page_keys(offset: int, total: int, at: Callable[[int], Page]) -> list[Hop]:
    turns = (
        ("left_square_bracket", "newer", offset - PAGE),
        ("right_square_bracket", "older", offset + PAGE),
    )
    return [Hop(key, label, at(to), in_place=True) for key, label, to in turns if 0 <= to < max(total, 1)]


def link_row(node: str, remark: str = "", when: Cell = "", key: str = "") -> Row:
    kind = node.partition(":")[0].replace("_", " ")
    cells: list[Cell] = [(kind, "dim"), short_name(node), (remark, "dim"), when]
    return Row(key or node, cells, [Hop("enter", "hop", NodeLink(node))])


def run_hops(run: str) -> list[Action]:
    if not run:
        return []
    return [Hop("r", "run", NodeLink(run_node(run))), Hop("f", "files", NodeLink(run_node(run), files=True))]
