"""A page that is open: what it last showed, and where its cursor is."""

from dataclasses import dataclass, field

from rich.text import Text

from cli.console.layout import SheetLine
from cli.console.sheet import Action, Page, Row, Sheet


@dataclass(eq=False)
class OpenPage:
    """An open page, with what it last showed and where its cursor is."""

    page: Page
    sheet: Sheet | None = None
    error: str = ""
    """Of the latest load. The sheet of an earlier one stays."""
    began: float = 0
    due: float = 0
    """When its latest load began and its next one should, on the monotonic clock."""
    lines: list[SheetLine] = field(default_factory=list)
    cursor: int = 0
    top: int = 0
    """The first line in view."""
    gone: range = range(0)
    """The lines kept for the cursor's item once it is no more: its own, and any vanished headings."""

    @property
    def row(self) -> Row | None:
        return self.lines[self.cursor].row if self.lines else None

    @property
    def actions(self) -> dict[str, Action]:
        found = {action.key: action for action in (self.row.actions if self.row else ())}
        for action in self.sheet.actions if self.sheet else ():
            found.setdefault(action.key, action)
        return found

    def show(self, lines: list[SheetLine], height: int) -> None:
        """The cursor stays on its item. One that has gone stays too, struck out, until the cursor leaves.

        Otherwise a key that was meant for it would act on whatever had moved into its place.
        """
        old = self.lines[self.cursor] if self.lines else None
        had_item, was_at = bool(old and (old.row or self.gone)), self.cursor
        same = (place for place, line in enumerate(lines) if old and old.key and line.key == old.key)
        found, self.gone = next(same, None), range(0)
        if found is not None:
            self.cursor = found
        elif old and old.key and had_item and any(line.row for line in lines):
            struck = SheetLine(Text.assemble((old.text.plain, "dim strike")), old.key)
            at, kept = self._place_among(lines, old.key[0], struck)
            lines[at:at] = kept
            self.cursor, self.gone = at + kept.index(struck), range(at, at + len(kept))
        else:
            first = (place for place, line in enumerate(lines[:height]) if line.row)
            self.cursor = next(first, next((place for place, line in enumerate(lines) if line.key), 0))
        self.lines = lines
        if self.top:
            self.top += self.cursor - was_at
        self.scroll(height)

    def move(self, distance: int, height: int) -> None:
        """To the nearest line that takes the cursor, at least `distance` away if there is one."""
        stops = [place for place, line in enumerate(self.lines) if line.key]
        ahead = [
            place for place in stops[:: 1 if distance > 0 else -1] if (place - self.cursor) * distance > 0
        ]
        if ahead:
            if abs(distance) > 1:
                self.top += distance
            self.go(next((at for at in ahead if abs(at - self.cursor) >= abs(distance)), ahead[-1]), height)

    def next_section(self, height: int) -> None:
        """To the first row of the next table, or round to the first."""
        starts: dict[str, int] = {}
        for place, line in enumerate(self.lines):
            if line.key and line.row:
                starts.setdefault(line.key[0], place)
        if starts:
            self.go(next((at for at in starts.values() if at > self.cursor), min(starts.values())), height)

    def next_with(self, key: str, height: int) -> None:
        """To the next row if that takes this key too."""
        for place, line in enumerate(self.lines[self.cursor + 1 :], self.cursor + 1):
            if line.row:
                if any(action.key == key for action in line.row.actions):
                    self.go(place, height)
                return

    def go(self, place: int, height: int) -> None:
        if self.gone and place != self.cursor:
            del self.lines[self.gone.start : self.gone.stop]
            place, self.gone = place - len(self.gone) * (place > self.cursor), range(0)
        self.cursor = place
        self.scroll(height)

    def scroll(self, height: int) -> None:
        """Bring the cursor into view, with the headings above it."""
        first = _after_key(self.lines, self.cursor)
        self.top = max(0, min(self.top, first, len(self.lines) - height), self.cursor - max(height, 1) + 1)

    def _place_among(
        self, lines: list[SheetLine], table: str, struck: SheetLine
    ) -> tuple[int, list[SheetLine]]:
        """Where to insert what, so that `struck` stands in its own table, before what followed it."""
        places = {line.key: place for place, line in enumerate(lines) if line.key}
        later = [line.key for line in self.lines[self.cursor + 1 :] if line.key]
        if own := [place for key, place in places.items() if key[0] == table]:
            kept = (places[key] for key in later if key[0] == table and key in places)
            return next(kept, own[-1] + 1), [struck]
        first = next(at for at, line in enumerate(self.lines) if line.key and line.key[0] == table)
        headings = [line for line in self.lines[_after_key(self.lines, first) : first] if line.text]
        following = {key[0] for key in later}
        successor = next((place for key, place in places.items() if key[0] in following), None)
        at = len(lines) if successor is None else _after_key(lines, successor)
        return at, [SheetLine(Text()), *headings, struck] if at else [*headings, struck, SheetLine(Text())]


def _after_key(lines: list[SheetLine], place: int) -> int:
    """Where the headings and blank lines above `place` begin."""
    while place and not lines[place - 1].key:
        place -= 1
    return place
