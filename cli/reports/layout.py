"""Labelled text and tables, as every report lays them out."""

from collections.abc import Collection, Mapping
from textwrap import wrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness_policy.text import printable
from policy_engine.levels import Level

LEVEL_STYLES = {
    Level.NOTIFY: "cyan",
    Level.ADVISE: "green",
    Level.ASK: "blue",
    Level.DENY: "magenta",
    Level.HOLD: "yellow",
    Level.STOP: "red",
}
MARGIN = 10
_WHOLE = ("Source", "Fire", "Event")
_DETAIL_STYLES = {"Call": "cyan", "Failing": "red"}
_SPARKS = "·▁▂▃▄▅▆▇█"
_GLUE = "\0"
"""Stands for a space at which a line should not break. `printable` leaves no such character."""


def labelled(out: Console, label: str | Text, *parts: str, margin: int = MARGIN, style: str = "") -> None:
    """Text that hangs beside a label. Several parts are joined by commas, and each is kept on one line.

    A word is never cut, however long, so that ids can be copied.
    """
    width = max(out.width - margin, 20)
    texts = [printable(part) for part in parts]
    if len(texts) > 1:
        texts = [text.replace(" ", _GLUE) if len(text) < width else text for text in texts]
    head = Text(label, "bold") if isinstance(label, str) else label
    for line in wrap(", ".join(texts), width, break_long_words=False, break_on_hyphens=False):
        gap = " " * (margin - len(head))
        out.print(Text.assemble(head, gap, (line.replace(_GLUE, " "), style)), soft_wrap=True)
        head = Text()


def print_details(out: Console, lines: Mapping[str, str], indent: int = 0) -> None:
    """A fire's details, by label. A transcript's path is never folded, so that it can be opened."""
    for label, text in lines.items():
        head = Text(" " * indent + label, "dim" if indent else "bold")
        if label in _WHOLE:
            out.print(Text.assemble(head, " " * (MARGIN - len(label)), printable(text)), soft_wrap=True)
        else:
            labelled(out, head, text, margin=indent + MARGIN, style=_DETAIL_STYLES.get(label, "dim"))


def plain_table(*headings: str) -> Table:
    """These columns fold what is too wide for them."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def sparkline(counts: Collection[int]) -> str:
    tallest = max([*counts, 1])
    return "".join(_SPARKS[-(-count * (len(_SPARKS) - 1) // tallest)] for count in counts)
