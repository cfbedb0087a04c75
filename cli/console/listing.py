"""The widget that draws a place's lines and moves its cursor."""

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from cli.console.layout import ACCENT, SheetLine, lay_out
from cli.console.place import OpenPage
from cli.console.sheet import Prose, Sheet, empty

_CURSOR = Style(bgcolor="#264466")
_MARGINS = 3
_FAR = 10**9


class Listing(Widget, can_focus=True):
    """The widget that draws a page's lines and moves its cursor."""

    BINDINGS = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("home", f"move(-{_FAR})"),
        Binding("end", f"move({_FAR})"),
        Binding("tab", "next_section"),
    ]

    class Changed(Message):
        """Other lines are in view, or the cursor is on another."""

    def __init__(self, place: OpenPage) -> None:
        super().__init__()
        self.place = place

    def show(self, place: OpenPage) -> None:
        self.place = place
        if self.size.width > _MARGINS:
            lines = lay_out(_sheet_of(place), self.size.width - _MARGINS, self.app.console)
            if not place.sheet:  # So that the cursor starts afresh on what is loaded.
                lines = [SheetLine(line.text) for line in lines]
            place.show(lines, self.size.height)
        self.redraw()

    def redraw(self) -> None:
        self.refresh()
        self.post_message(self.Changed())

    def action_move(self, distance: int) -> None:
        self.place.move(distance, self.size.height)
        self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - 1, 1))

    def action_next_section(self) -> None:
        self.place.next_section(self.size.height)
        self.redraw()

    def on_resize(self) -> None:
        self.show(self.place)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def on_click(self, click: events.Click) -> None:
        place, at = self.place, self.place.top + click.y
        if at < len(place.lines) and place.lines[at].key:
            place.go(at, self.size.height)
            self.redraw()

    def render_line(self, y: int) -> Strip:
        place, (width, height) = self.place, self.size
        at, style = place.top + y, self.rich_style
        text = Text()
        if at < len(place.lines):
            line = place.lines[at]
            marked = at == place.cursor and (line.row or place.gone or len(place.lines) > height)
            text = Text.assemble(("▌" if marked else " ", ACCENT), line.text)
            if marked and line.row:
                style += _CURSOR
        body = Strip(text.render(self.app.console)).adjust_cell_length(width - 1)
        bar = Strip(Text.assemble((self._scrollbar(y), "dim")).render(self.app.console))
        return Strip.join([body.apply_style(style), bar.apply_style(self.rich_style)])

    def _scrollbar(self, y: int) -> str:
        total, height = len(self.place.lines), self.size.height
        if total <= height:
            return " "
        length = max(1, height * height // total)
        start = round(self.place.top * (height - length) / (total - height))
        return "┃" if start <= y < start + length else " "


def _sheet_of(place: OpenPage) -> Sheet:
    if place.sheet:
        return place.sheet
    if place.error:
        return empty("This could not be loaded.", place.error, "ctrl+r tries again.")
    return Sheet([Prose(place.page.waiting, "dim")])
