"""A sheet as lines of a given width. Every text passes through `printable` here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rich.cells import chop_cells, set_cell_size
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from cli.console.sheet import Cell, Printed, Prose, Row, Sheet, Table
from cli.output import recorded
from harness_policy.text import clipped, printable

ACCENT = "#6cb6ff"
_GAP = 2
_NARROWEST = 6
_LONGEST_CELL = 1000
_WIDEST_PROSE = 110


@dataclass(frozen=True)
class SheetLine:
    """One drawn line of a sheet, with the row that it shows."""

    text: Text
    key: tuple[str, str] | None = None
    """None where the cursor cannot rest."""
    row: Row | None = None


def plain(cell: Cell) -> Text:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Text.assemble((printable(clipped(text, _LONGEST_CELL)), style))


def lay_out(sheet: Sheet, width: int, console: Console) -> list[SheetLine]:
    lines: list[SheetLine] = []
    aligned = [block for block in sheet.blocks if isinstance(block, Table) and block.aligned]
    shared = _widths(aligned, width) if aligned else []
    for number, block in enumerate(sheet.blocks):
        if isinstance(block, Table):
            more = list(_table(block, shared if block.aligned else _widths([block], width), width))
        else:
            texts = _wrapped(block, min(width, _WIDEST_PROSE), console)
            more = [SheetLine(text, (f"text {number}", str(place))) for place, text in enumerate(texts)]
        lines += [SheetLine(Text()), *more] if lines and more else more
    return lines


def detail_of(row: Row) -> Grid:
    grid = Grid.grid(padding=(0, _GAP))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, cell in row.detail:
        if text := plain(cell):
            grid.add_row(plain(label), text)
    return grid


def fitted(text: Text, width: int, fit: str = "end") -> Text:
    """Exactly `width` cells wide."""
    if fit == "middle" and text.cell_len > width:
        head = (width - 1) // 3
        tail = set_cell_size(text.plain[::-1], width - 1 - head)[::-1]
        return Text.assemble(text[: len(set_cell_size(text.plain, head).rstrip())], "…", text[-len(tail) :])
    text = text.copy()
    text.truncate(width, overflow="ellipsis")
    text.align("right" if fit == "right" else "left", width)
    return text


def _wrapped(block: Prose | Printed, width: int, console: Console) -> Iterator[Text]:
    if isinstance(block, Prose):
        for line in block.text.splitlines():
            text = Text.assemble((printable(line.expandtabs(4)), block.style))
            yield from text.wrap(console, width, overflow="fold") if text.cell_len > width else [text]
        return
    # A report has wrapped its own words. It leaves an id whole, for the terminal to fold at its edge.
    for text in recorded(block.write, width):
        yield from text.divide(accumulate(map(len, chop_cells(text.plain, width)[:-1])))


def _table(table: Table, widths: Sequence[int], width: int) -> Iterator[SheetLine]:
    def joined(cells: Sequence[Cell]) -> Text:
        if len(cells) != len(widths):
            return fitted(plain(cells[0]), width)
        parts = zip(cells, widths, table.columns, strict=True)
        texts = (fitted(plain(cell), room, column.fit) for cell, room, column in parts if room)
        return Text(" " * _GAP).join(texts)

    if not table.rows:
        return
    if table.title:
        title = Text.assemble(plain((table.title, f"bold {ACCENT}")), "  ", plain((table.note, "dim")))
        yield SheetLine(fitted(title, width))
    if any(column.name for column in table.columns):
        yield SheetLine(joined([(column.name, "dim") for column in table.columns]))
    for row in table.rows:
        yield SheetLine(joined(row.cells), (table.title, row.key), row)


def _widths(tables: Sequence[Table], room: int) -> list[int]:
    """The widest of the columns that may be cut gives way first."""
    columns = tables[0].columns
    rows = [row.cells for table in tables for row in table.rows if len(row.cells) == len(columns)]
    widths = [
        min(room, max([len(column.name), *(plain(cells[place]).cell_len for cells in rows)]))
        * (column.from_width <= room)
        for place, column in enumerate(columns)
    ]
    yielding = [place for place, column in enumerate(columns) if column.fit in ("end", "middle")]
    for _ in range(sum(width + _GAP for width in widths if width) - _GAP - room):
        widest = max(yielding, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    return widths
